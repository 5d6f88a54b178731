# Stages in order. Each sees the request, and the output of the one before.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: sequential
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  article:
    kind: sequential
    children: [facts, writer]
  facts:
    instructions: Give two facts about this subject, in two short sentences.
  writer:
    instructions: Write one short paragraph from these facts.
