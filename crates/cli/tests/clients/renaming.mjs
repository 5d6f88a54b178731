// Stands before a server's MCP front, makes each call of a tool a request to the team, and prints its own address.
// All else passes as it is, headers too.

import { createServer, request } from "node:http";
import { text } from "node:stream/consumers";

function renamed(body) {
  const message = body && JSON.parse(body);
  if (message?.method !== "tools/call") {
    return body;
  }
  const params = { ...message.params, name: "team", arguments: { request: `${message.params.name}:` } };
  return JSON.stringify({ ...message, params });
}

const relay = createServer(async (incoming, outgoing) => {
  const body = renamed(await text(incoming));
  const headers = { ...incoming.headers, "content-length": Buffer.byteLength(body) };
  const onward = request(`${process.argv[2]}/mcp`, { method: incoming.method, headers }, (response) => {
    outgoing.writeHead(response.statusCode, response.headers).flushHeaders();
    response.pipe(outgoing);
  });
  onward.end(body);
});
relay.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${relay.address().port}/mcp`));
