# Plans its searches, makes them all at once, writes a report and verifies that against the findings.
#   handoff run examples/researcher.yaml "How are grid batteries recycled?"
name: researcher
models:
  default: {model: "mistral:mistral-large-latest", max_output_tokens: 2000}
limits: {cost: 3, time: 10m}
agents:
  research:
    kind: orchestrator
    steps:
      - {name: plan, agent: planner}
      - {name: findings, agent: searches}
      - name: report
        agent: writer
        input: |
          The question: {{ input }}
          {% for search in plan.output.searches %}
          On "{{ search }}": {{ findings.output[loop.index0] or "This search failed." }}
          {% endfor %}
      - name: verdict
        agent: verifier
        input: "The report: {{ report.output }}\n\nThe findings: {{ findings.output | tojson }}"
    output: |-
      {{ report.output }}
      {%- for claim in verdict.output.unsupported %}
      Not supported by the findings: {{ claim }}
      {%- endfor %}
  planner:
    instructions_template_file: prompts/planner.md
    output_schema:
      type: object
      properties: {searches: {type: array, items: {type: string, minLength: 1}, minItems: 1, maxItems: 20}}
      required: [searches]
  searches:
    kind: map
    over: "{{ plan.output.searches }}"
    agent: searcher
    input: "Search for: {{ item }}"
    max_items: 20
    concurrency: 5
    on_error: continue
  searcher:
    instructions: Search once, and sum up what you find in three sentences, with the address of each source.
    tools: [web_search]
    guards: [require_tool_call]
  writer:
    instructions_file: prompts/writer.md
  verifier:
    instructions: Verify the report. List each of its claims that the findings do not support.
    output_schema:
      type: object
      properties: {unsupported: {type: array, items: {type: string}}}
      required: [unsupported]
