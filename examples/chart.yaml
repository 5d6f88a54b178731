# From a question to a chart. The files that one agent's code writes are there for the next, and are saved at the end.
# Mistral hosts both tools. On a model that hosts neither, set SEARXNG_URL and install bubblewrap and matplotlib.
name: chart
models:
  default: mistral:mistral-large-latest
limits: {cost: 2}
agents:
  collector:
    instructions: Search for the figures that the request needs, and list them with their sources.
    tools: [web_search]
    guards: [require_tool_call]
    then: transformer
  transformer:
    instructions: Tidy the figures, and write them to data.csv with a header row.
    tools: [code_interpreter]
    guards: [require_tool_call]
    then: {to: visualizer, context: last}
  visualizer:
    instructions: Draw data.csv with matplotlib, save it as chart.png, and say in a sentence what it shows.
    tools: [code_interpreter]
    guards: [require_tool_call]
