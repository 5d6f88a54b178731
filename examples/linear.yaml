# A linear chain. Each `then` is taken when the agent has answered, and costs no extra call.
name: linear
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.25}
agents:
  researcher:
    instructions: List the five facts that matter most for the request. Mark any that you are unsure of.
    then: analyst
  analyst:
    instructions: Say what follows from those facts, and what they leave open.
    then: {to: writer, context: last}
  writer:
    instructions: Turn the analysis into a briefing of one paragraph.
