# A hybrid with real tools. A request enters where it needs to, and flows towards the writer.
name: research
models:
  default: mistral:mistral-large-latest
limits: {depth: 3, cost: 2}
agents:
  router:
    instructions: Pass each request to the first colleague whose work it needs.
    must_handoff: true
    handoffs: [research, analyst, writer]
  research:
    description: Looks up facts that the request does not contain.
    instructions: Look the facts up, note their sources, and hand them on.
    tools: [web_search]
    handoffs: [analyst]
  analyst:
    description: Calculates from figures that are already at hand.
    instructions: Run the numbers in code, state the result, and hand it on.
    tools: [code_interpreter]
    handoffs: [writer]
  writer:
    description: Turns finished findings into a report.
