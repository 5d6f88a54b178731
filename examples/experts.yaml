# A chain of experts. Each sees the task and all earlier contributions, and a default synthesizer integrates them.
name: experts
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.50}
agents:
  contract_review:
    kind: experts
    experts:
      - name: counsel
        specialty: contract law
        system_prompt: You are a contract lawyer. In two sentences, name the main legal problem with the clause.
      - name: engineer
        specialty: running online services
        system_prompt: You run online services. In two sentences, say whether the clause can be met in practice.
      - name: underwriter
        specialty: commercial risk
        system_prompt: You assess commercial risk. In two sentences, say what the clause could cost.
