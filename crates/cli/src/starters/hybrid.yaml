# Triage chooses a desk by its description, and both desks lead on to one writer.
# It runs with no key. For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: hybrid
models:
  default: {model: "local:HuggingFaceTB/SmolLM2-360M-Instruct", max_output_tokens: 512}
limits: {cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  triage:
    router: embedding
    must_handoff: true
    handoffs: [billing, tech, general]
    when_unsure: general
  billing:
    description: Charges, invoices, refunds and payment methods.
    instructions: Say in one sentence what the billing team should check.
    then: writer
  tech:
    description: Errors, crashes, outages, logging in and set-up.
    instructions: Say in one sentence what the customer can try.
    then: writer
  general:
    description: Anything that is for none of the other desks.
    instructions: Say that you can help with billing and technical problems, and ask which the customer has. Reply in two sentences.
  writer:
    instructions: Write a kind reply to the customer, in two sentences.
