import js from "@eslint/js";

const globals = { Buffer: "readonly", console: "readonly", process: "readonly" };

const ofBrowsers = [
  ...["document", "history", "location", "performance", "fetch", "matchMedia", "setTimeout", "clearTimeout"],
  ...["DOMParser", "Element", "FormData", "URL", "URLSearchParams"],
];

export default [
  js.configs.recommended,
  { languageOptions: { globals } },
  { files: ["**/assets/*.js"], languageOptions: { globals: Object.fromEntries(ofBrowsers.map((name) => [name, "readonly"])) } },
];
