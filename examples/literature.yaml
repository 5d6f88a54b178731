# A short literature review. Only the first agent has a tool, and its sources travel with its findings.
name: literature
models:
  default: mistral:mistral-large-latest
limits: {cost: 1}
agents:
  searcher:
    instructions: Find scholarly papers on the topic. For each give the claim, the method and the address.
    tools: [web_search]
    guards: [require_tool_call]
    then: synthesizer
  synthesizer:
    instructions: Compare the papers. Say where they agree, where they conflict, and what none of them covers.
    then: writer
  writer:
    instructions: Write the review for a journal's reader, and cite each paper by its address.
