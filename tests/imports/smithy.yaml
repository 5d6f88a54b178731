version: "1"
project:
  name: press-office
  instruction: You run a press office.
  models:
    openai:
      default: {model: "qwen3:8b", baseUrl: "http://localhost:11434/v1", temperature: 0.2, maxTokens: 900}
    google:
      default: {model: gemini-2.5-flash, apiKeyEnv: PRESS_KEY}
    borrowed:
      guest: {model: any}
tools:
  mcp:
    archive: {url: "localhost:9000/mcp", tools: [search]}
  a2a:
    legal: http://localhost:9001
pipeline:
  orchestrator:
    model: {provider: openai, name: default}
    tools: [archive.search, legal]
    skills:
      shell:
        count:
          command: [wc, "{{ .flag }}", "{{.path}}"]
          workingDir: drafts
          args:
            - {name: path, type: project_file_path, required: true, description: The draft.}
            - {name: flag, type: string, default: "-w", constraints: {enum: ["-w", "-l"]}}
    subagents:
      - name: sorter
        autonomous:
          instruction: Say URGENT or ROUTINE.
          inherits: [model]
          memory: {retain: true}
      - name: fact-panel
        parallel:
          instruction: Merge the findings.
          inherits: [model]
          subagents:
            - name: dates
              autonomous: {instruction: Check the dates., inherits: [model, tools], skills: {guards: [requireToolCall]}, maxIterations: 5}
            - name: names
              autonomous:
                instruction: Check the names.
                model: {provider: google, name: default}
                skills:
                  web: {enabled: true, urls: ["https://example.com"]}
                  file: {workingDir: drafts, read: {enabled: true}, write: {enabled: true, paths: ["*.md"]}}
          output: '{{ prompt (printf "Dates: %s Names: %s" .dates.output .names.output) }}'
      - name: polish
        loop:
          instruction: Polishes a release.
          maxIterations: 3
          until: '{{ contains (upper .critic.output) "APPROVED" }}'
          output: "{{ .writer.output }}"
          subagents:
            - {name: writer, autonomous: {instruction: Write the release., inherits: [model]}}
            - {name: critic, autonomous: {instruction: Approve it or say why not., inherits: [model]}}
    steps:
      - {name: sort, run: '{{ agent "sorter" }}'}
      - {name: past, run: '{{ tool "archive.search" (dict "query" .input "limit" 3) }}'}
      - {name: brief, run: "Request: {{ .input }}. Earlier: {{ .past.output }}"}
      - {name: facts, run: '{{ if ne .sort.output "URGENT" }}{{ agent "fact-panel" .brief.output }}{{ end }}'}
      - {name: release, run: '{{ agent "polish" (coalesce .facts.output .brief.output) }}'}
      - {name: alarm, run: '{{ if not .release.output }}{{ exit_error "empty" }}{{ end }}'}
    output: "{{ .release.output | trim }}"
