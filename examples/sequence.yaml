# A sequence. Each child sees the request and the output before it, and takes its model from the parent.
name: sequence
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.25}
agents:
  pipeline:
    kind: sequential
    model: default
    children: [researcher, reviewer, refiner]
  researcher:
    inherits: [model]
    instructions: Draft an answer from the facts that you know.
  reviewer:
    inherits: [model]
    instructions: Repeat the draft, then list its gaps and doubtful claims.
  refiner:
    inherits: [model]
    instructions: Write the final answer, with every point of the review dealt with.
