# Two tiers of model in a step graph. The cheap tier sorts and skims at once, and the dear one runs only when needed.
name: tiers
models:
  default: mistral:mistral-large-latest
  fast: {model: "mistral:mistral-small-latest", max_output_tokens: 512, fallback: default}
limits: {cost: 0.10}
agents:
  ticket:
    kind: orchestrator
    model: fast
    steps:
      - {name: sort, agent: sorter}
      - {name: gist, agent: skimmer}
      - name: quick
        agent: clerk
        when: "{{ not sort.output.hard }}"
      - name: careful
        agent: specialist
        when: "{{ sort.output.hard }}"
        input: "{{ input }}\n\nIn short: {{ gist.output }}"
  sorter:
    inherits: [model]
    instructions: Decide whether the request needs an expert.
    output_schema: {type: object, properties: {hard: {type: boolean}}, required: [hard]}
  skimmer:
    inherits: [model]
    instructions: Restate the request in one sentence.
  clerk:
    inherits: [model]
    instructions: Answer briefly.
  specialist:
    instructions: Answer thoroughly.
