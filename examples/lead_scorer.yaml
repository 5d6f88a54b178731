# Scores each row of a file, asks a person which of the best to pursue, and drafts the mail. Only two agents call a model.
#   handoff run examples/lead_scorer.yaml "We sell route planning for fleets."
name: lead_scorer
models:
  default: {model: "mistral:mistral-large-latest", max_output_tokens: 500}
limits: {cost: 2}
vars:
  file: {default: leads.csv}
skills:
  leads: {file: leads}
agents:
  pipeline:
    kind: orchestrator
    steps:
      - {name: table, tool: leads_read, args: {path: "{{ vars.file }}"}}
      - {name: scores, agent: each_lead}
      - name: choice
        tool: ask_user
        args:
          question: |-
            Which lead should we write to?
            {%- for lead in (scores.output | sort(attribute="score", reverse=true))[:3] %}
            {{ loop.index }}. {{ lead.company }} ({{ lead.score }}): {{ lead.reason }}
            {%- endfor %}
      - name: mail
        agent: writer
        input: |
          Our offer: {{ input }}
          The best leads, in order: {{ (scores.output | sort(attribute="score", reverse=true))[:3] | tojson }}
          The choice: {{ choice.output }}
  each_lead:
    kind: map
    over: '{{ table.output | fromcsv("company", "staff", "notes") }}'
    agent: scorer
    input: "Our offer: {{ input }}\nThe lead: {{ item | tojson }}"
    max_items: 200
    concurrency: 10
  scorer:
    instructions: Score from 0 to 100 how likely this lead is to buy, and give your reason in one sentence.
    output_schema:
      type: object
      properties: {company: {type: string}, score: {type: integer, minimum: 0, maximum: 100}, reason: {type: string}}
      required: [company, score, reason]
  writer:
    instructions: Write a first mail of three sentences to the lead that was chosen.
