# One agent for each item of a list, all under one budget. Here the list is the request, split at its commas.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: map
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  each:
    kind: map
    over: "{{ input | split(',') | map('trim') | select | list }}"
    agent: explainer
    input: "What is {{ item }}?"
    max_items: 10
    output: "{{ output | join('\\n\\n') }}"
  explainer:
    instructions: Answer in one sentence.
