# An agent writes again until a test holds, for at most three passes.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: loop
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  revise:
    kind: loop
    children: [writer]
    until: "{{ writer.output | length < 80 }}"
    max_iterations: 3
    on_max: continue
  writer:
    instructions: Write one slogan for this product, of under ten words. If there is one already, make it shorter.
