# An agent with the tools of an MCP server. First: pip install mcp-server-time
name: clock
models:
  default: mistral:mistral-large-latest
mcp_servers:
  time: {command: mcp-server-time, args: [--local-timezone, UTC]}
agents:
  clock:
    instructions: Answer questions about time zones with your tools.
    tools: [time]
