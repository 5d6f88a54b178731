# Writes code until a real test command passes. Try: "Make the tests pass."
# The tests run the model's code with your rights, so use a container for anything but a toy.
name: until-tests-pass
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.50}
skills:
  project: {file: kata, write: true}
  tests_pass:
    description: Runs the project's tests.
    shell: [python3, -B, -m, unittest]
    cwd: kata
    timeout: 30s
    repeatable: true
agents:
  coding:
    kind: loop
    children: [coder]
    skills: [project]
    until: '{{ skill("tests_pass").ok }}'
    max_iterations: 5
  coder:
    inherits: [skills]
    guards: [require_tool_call]
    instructions_template: |
      You maintain a Python project. Change the code, never the tests, and then say what you changed.
      The tests now give: {{ skill("tests_pass").output }}
