# A star. The router's model chooses a specialist by its description, and one of them has a tool.
name: star
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.25}
agents:
  router:
    instructions: Send each request to the specialist that fits it.
    must_handoff: true
    handoffs: [mathematician, writer, explainer]
  mathematician:
    description: Sums, percentages, interest and unit conversions.
    instructions: Work out every figure with the calculator, then give the result in one sentence.
    tools: [calculator]
  writer:
    description: Drafts and rewrites letters, posts and other prose.
  explainer:
    description: Explains how things work and what words mean.
