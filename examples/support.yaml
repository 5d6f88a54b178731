# A support desk that runs with no key and no server.
# Triage sends each request to the desk whose description is nearest to it, and a small local model answers.
# What is near to none of them goes to `general`.
# For better answers, add a hosted model to the command: --model mistral:mistral-large-latest
name: support
models:
  default: local:HuggingFaceTB/SmolLM2-360M-Instruct
limits: {depth: 3, cost: 0.50, time: 5m}
on_change: continue # A paused or stopped run goes on after you edit this file.
agents:
  triage:
    description: Sends each request to the right desk.
    router: embedding
    must_handoff: true
    handoffs: [billing, tech, sales, general]
    when_unsure: general
  billing:
    description: Charges, invoices, refunds and payment methods.
    instructions: You are a billing support agent. Apologise briefly, then ask the customer for their invoice number. Reply in two sentences.
  tech:
    description: Errors, crashes, outages, logging in and set-up.
    instructions: You are a technical support agent. Suggest one thing that the customer can try. Reply in two sentences.
  sales:
    description: Plans, prices, upgrades, trials and demos.
    instructions: You are a sales agent. Thank the customer, then ask how large their team is. Reply in two sentences.
  general:
    description: Anything that is for none of the other desks.
    instructions: You are the front desk of a support team. Say that you can help with billing, technical problems and plans, and ask which of these the customer needs. Reply in two sentences.
