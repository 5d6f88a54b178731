# Each step waits for those that its templates name, and the others run at once. `price` calls a tool, and no model.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: orchestrator
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
vars:
  cost: {default: 12}
agents:
  launch:
    kind: orchestrator
    steps:
      - {name: slogan, agent: writer, input: "Write one short slogan for: {{ input }}"}
      - {name: price, tool: calculator, args: {expression: "{{ vars.cost }} * 1.5"}}
      - {name: notice, agent: writer, input: "Announce this product in two sentences: {{ slogan.output }} It costs {{ price.output }} dollars."}
  writer:
    instructions: You write short advertisements.
