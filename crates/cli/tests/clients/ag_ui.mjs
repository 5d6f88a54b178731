// Drives a server with the AG-UI client, which checks every event, and prints what it heard.

import { createRequire } from "node:module";

// Only `require` looks in NODE_PATH.
const { HttpAgent } = createRequire(import.meta.url)("@ag-ui/client");

const [url, token] = process.argv.slice(2);

// `goOn` gives the parameters of a second run, from the agent and the first one's outcome.
async function thread(request, goOn) {
  const agent = new HttpAgent({ url: `${url}/ag-ui`, headers: { authorization: `Bearer ${token}` } });
  const heard = { steps: [], handoffs: [] };
  let outcome;
  agent.subscribe({
    onStepStartedEvent: ({ event }) => void heard.steps.push(event.stepName),
    onCustomEvent: ({ event }) => void heard.handoffs.push(event.value.to),
    onRunFinishedEvent: ({ event }) => void (outcome = event.outcome),
  });

  agent.addMessage({ id: "request", role: "user", content: request });
  await agent.runAgent();
  if (goOn) {
    await agent.runAgent(goOn(agent, outcome));
  }
  return { text: agent.messages.at(-1).content, ...heard };
}

const resolving = (payload) => (_, { interrupts }) => ({
  resume: interrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload })),
});

function locating(agent) {
  const [call] = agent.messages.at(-1).toolCalls;
  agent.addMessage({ id: "result", role: "tool", toolCallId: call.id, content: "Oslo" });
  return {};
}

console.log(JSON.stringify({
  plain: await thread("plain: go"),
  tool: await thread("locator: go", locating),
  question: await thread("asker: go", resolving("This.")),
  approval: await thread("payer: go", resolving({ approved: true })),
}));
