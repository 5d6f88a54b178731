// Every page works without this. It keeps a page up to date, and sends a form without losing what was typed.

const content = document.getElementById("content");
const [notice, fault, offline] = ["notice", "fault", "offline"].map((id) => document.getElementById(id));

// A click so soon after a decision has appeared or moved may have been meant for the one that was there before.
const SETTLE_MS = 700;
const NOTICE_MS = 6000;
// A page that is slow to make is asked for less often.
const REST_FACTOR = 5;
// A drawing that would be smaller than this scrolls instead.
const LEAST_SCALE = 0.75;

const movedAt = new WeakMap();
const sending = new WeakSet();
const centredOn = new WeakMap();
let noticeTimer;
let shownHtml;
let refreshes = 0;

const parse = (html) => new DOMParser().parseFromString(html, "text/html");
// A form's fields hide its own properties of the same names.
const keyOf = (node) => (node instanceof Element ? node.getAttribute("id") : null);
const kindOf = (node) => (node instanceof Element ? `${node.nodeName} ${node.getAttribute("action")}` : node.nodeName);

// Makes a node like a fresh one. Whatever stays keeps its focus, its scrolling and what was typed or opened in it.
function patch(node, fresh) {
  if (!(node instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "style" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patchChildren(node, [...fresh.childNodes]);
}

function patchChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }

  let next = parent.firstChild;
  for (const fresh of wanted) {
    const match = keyOf(fresh) ? keyed.get(keyOf(fresh)) : likeFrom(next, fresh);
    if (match?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, next);
      continue;
    }
    while (next && next !== match && !keyOf(next)) next = drop(next);
    if (next === match) next = match.nextSibling;
    else parent.insertBefore(match, next);
    patch(match, fresh);
  }
  while (next) next = drop(next);
}

// The first node of the same kind, up to the next that has a key. Text matches only where it stands.
function likeFrom(start, fresh) {
  for (let node = start; node && !keyOf(node); node = node.nextSibling) {
    if (kindOf(node) === kindOf(fresh)) return node;
    if (!(fresh instanceof Element)) break;
  }
  return null;
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// Keeps each drawing legible, and turns it to the end of its path whenever that is another.
function frameDrawings() {
  for (const canvas of document.querySelectorAll(".canvas")) {
    const drawing = canvas.querySelector("svg");
    drawing.style.minWidth = `${LEAST_SCALE * drawing.getAttribute("width")}px`;

    const node = drawing.querySelector(".last") ?? drawing.querySelector(".entry");
    if (!node || centredOn.get(canvas) === node.textContent) continue;
    centredOn.set(canvas, node.textContent);
    const [inner, outer] = [node, canvas].map((part) => part.getBoundingClientRect());
    canvas.scrollBy(
      inner.x + inner.width / 2 - (outer.x + outer.width / 2),
      inner.y + inner.height / 2 - (outer.y + outer.height / 2),
    );
  }
}

function topsOfDecisions() {
  const forms = [...document.querySelectorAll("form.decision")];
  return new Map(forms.map((form) => [form, form.getBoundingClientRect().top]));
}

function noteMoves(before) {
  for (const [form, top] of topsOfDecisions()) {
    if (!before.has(form) || Math.abs(before.get(form) - top) > 4) movedAt.set(form, performance.now());
  }
}

function show(page) {
  const before = topsOfDecisions();
  document.title = page.title;
  for (const id of ["menu", "content"]) patch(document.getElementById(id), page.getElementById(id));
  frameDrawings();
  noteMoves(before);
}

function announce(text) {
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), NOTICE_MS);
}

function reasonIn(html) {
  return parse(html).getElementById("why")?.textContent ?? "The console gave an answer that was not expected.";
}

async function refresh() {
  const turn = ++refreshes;
  try {
    const response = await fetch(location.href);
    const html = await response.text();
    // An answer that a later one has overtaken would turn the page back.
    if (turn !== refreshes) return;
    offline.textContent = response.ok ? "" : `This page is no longer up to date. ${reasonIn(html)}`;
    if (!response.ok || html === shownHtml) return;
    shownHtml = html;
    show(parse(html));
  } catch {
    offline.textContent = "The console does not answer, so this page is no longer up to date.";
  }
}

// The page stands still meanwhile. If the item has gone, the console says so, and no other is decided in its place.
function isAimingAtDecision() {
  return matchMedia("(hover: hover)").matches && document.querySelector(".decision button:hover");
}

async function keepFresh() {
  let took = 0;
  while (content.dataset.refreshMs) {
    const rest = Math.max(Number(content.dataset.refreshMs), REST_FACTOR * took);
    await new Promise((wake) => setTimeout(wake, rest));
    const started = performance.now();
    if (!document.hidden && !isAimingAtDecision()) await refresh();
    took = Math.min(performance.now() - started, 5000);
  }
}

// Where an action leads back to this page, it stays, with all that is typed in its other forms.
async function send(form, button) {
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
  try {
    const response = await fetch(address, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const html = await response.text();
    const next = new URL(response.url);
    if (!response.redirected) {
      fault.textContent = reasonIn(html);
    } else if (next.pathname === location.pathname && next.searchParams.has("done")) {
      await refresh();
      form.reset();
      announce(parse(html).getElementById("notice").textContent);
    } else {
      location.assign(next);
    }
  } catch {
    fault.textContent = "The console did not answer. Look whether it took effect before you try again.";
  }
  sending.delete(form);
  document.body.classList.remove("busy");
}

// The keyboard's clicks have no count. Its focus moves with the form, so they need no such care.
document.addEventListener("click", (event) => {
  const moved = movedAt.get(event.target.closest("button")?.form);
  if (event.detail > 0 && performance.now() - moved < SETTLE_MS) {
    event.preventDefault();
    fault.textContent = "The page has just changed, so nothing was sent. Check that this is the right one, and press again.";
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (sending.has(form)) return;

  notice.textContent = "";
  fault.textContent = "";
  sending.add(form);
  document.body.classList.add("busy");
  send(form, event.submitter);
});

// An edit that is folded away is given up, so that nothing unseen is approved.
document.addEventListener(
  "toggle",
  (event) => {
    if (!event.target.matches("details.edit:not([open])")) return;
    const field = event.target.querySelector("textarea");
    field.value = field.defaultValue;
  },
  { capture: true },
);

// Keeps empty filters out of the address.
document.addEventListener("formdata", (event) => {
  for (const [name, value] of [...event.formData]) {
    if (value === "") event.formData.delete(name);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") fault.textContent = "";
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("#composer textarea")) {
    event.preventDefault();
    event.target.form.querySelector("button").click();
  }
});
fault.addEventListener("click", () => (fault.textContent = ""));

// A notice is for this once, and not for a reload or a link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
  announce(notice.textContent);
}

frameDrawings();
noteMoves(new Map());
keepFresh();
