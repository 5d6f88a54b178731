# A hybrid. The router fans out, and the analyst chooses among three targets, one of which reports back.
name: hybrid
models:
  default: mistral:mistral-large-latest
limits: {depth: 4, cost: 0.50}
agents:
  router:
    instructions: Send questions that need facts to research, and plain writing jobs straight to the writer.
    must_handoff: true
    handoffs: [research, writer]
  research:
    description: Gathers the facts and figures that a question needs.
    instructions: List the relevant facts and figures. Mark any that you are unsure of.
    then: analyst
  analyst:
    instructions: Say what the facts show. Have any missing figure worked out, then pass your findings on.
    handoffs:
      - {to: mathematician, returns: true, context: last, max: 3}
      - {to: visualizer, context: last}
      - writer
  mathematician:
    description: Works out a figure that is still missing.
    tools: [calculator]
    guards: [require_tool_call]
  visualizer:
    description: Shows figures as a table or a Mermaid chart, when a picture says more than prose.
  writer:
    description: Writes the final text, when the findings are ready to be told.
