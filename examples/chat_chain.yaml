# A chat chain. In each phase two agents talk until the instructor signs off, and only that artefact moves on.
name: chat_chain
models:
  default: mistral:mistral-large-latest
limits: {cost: 1.00}
agents:
  project:
    kind: chat_chain
    phases:
      - {name: requirements, instructor: owner, assistant: analyst, output: spec, max_turns: 4}
      - {name: design, instructor: analyst, assistant: architect, input: spec, output: plan, max_turns: 4}
      - {name: coding, instructor: architect, assistant: programmer, input: plan, output: code, max_turns: 4}
      - {name: testing, instructor: programmer, assistant: tester, input: [spec, code], output: tests, max_turns: 4}
    output: "{{ code.output }}\n\n{{ tests.output }}"
  owner: {instructions: "You own the product, and keep its scope small."}
  analyst: {instructions: "You turn wishes into numbered requirements that can be tested."}
  architect: {instructions: "You design the simplest program that meets the requirements."}
  programmer: {instructions: "You write clear Python."}
  tester: {instructions: "You write pytest tests, one for each requirement."}
