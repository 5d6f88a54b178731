# Two views at once, of which neither sees the other, and then one conclusion.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: parallel
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  panel:
    kind: parallel
    children: [optimist, sceptic]
    then: chair
  optimist:
    instructions: Give the best reason why this plan will work, in one sentence.
  sceptic:
    instructions: Give the best reason why this plan will fail, in one sentence.
  chair:
    instructions: Weigh both views, and give your advice in two sentences.
