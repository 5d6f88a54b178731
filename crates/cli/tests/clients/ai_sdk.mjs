// Drives a server with Vercel's AI SDK, given only an address and a key, and prints what it heard.

import { createRequire } from "node:module";

// Only `require` looks in NODE_PATH.
const require = createRequire(import.meta.url);
const { createOpenAI } = require("@ai-sdk/openai");
const { Output, generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const [url, apiKey] = process.argv.slice(2);
const model = createOpenAI({ baseURL: `${url}/v1`, apiKey })("team");
const locate = tool({ description: "Finds the user.", inputSchema: z.object({}), execute: async () => "Oslo" });
const withTool = { model, prompt: "locator: go", tools: { locate }, stopWhen: stepCountIs(3) };

async function streamed(settings) {
  const result = streamText({ ...settings, onError: ({ error }) => Promise.reject(error) });
  return (await Array.fromAsync(result.textStream)).join("");
}

const request = { role: "user", content: "asker: go" };
const asked = await generateText({ model, messages: [request] });
const answer = [request, ...asked.response.messages, { role: "user", content: "This." }];
const output = Output.object({ schema: z.object({ city: z.string() }) });

console.log(JSON.stringify({
  plain: (await generateText({ model, prompt: "plain: go" })).text,
  streamed: await streamed({ model, prompt: "plain: go" }),
  typed: (await generateText({ model, prompt: "plain: go", output })).output.city,
  tool: (await generateText(withTool)).text,
  streamed_tool: await streamed(withTool),
  answered: (await generateText({ model, messages: answer })).text,
}));
