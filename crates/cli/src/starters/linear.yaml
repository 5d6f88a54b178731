# A chain. Each `then` is a fixed edge, and each agent sees the whole conversation so far.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: linear
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  audience:
    instructions: Say in one sentence who would buy this product.
    then: writer
  writer:
    instructions: Write an advertisement of two sentences for this product and its buyers.
