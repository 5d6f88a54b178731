# A chat chain that runs with no key. The local model cannot call `sign_off`, so `done` ends each phase.
name: short_chain
models:
  default: local:HuggingFaceTB/SmolLM2-360M-Instruct
agents:
  project:
    kind: chat_chain
    phases:
      - {name: requirements, instructor: owner, assistant: analyst, output: spec, done: "{{ analyst.output | length > 20 }}", max_turns: 2}
      - {name: coding, instructor: analyst, assistant: programmer, input: spec, output: code, done: "{{ 'def ' in programmer.output }}", max_turns: 3}
  owner: {instructions: "Say in one sentence what the program must do."}
  analyst: {instructions: "Say in one sentence what goes in and what comes out."}
  programmer: {instructions: "Reply with a short Python function and nothing else."}
