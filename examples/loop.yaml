# A loop. The writer revises until the critic approves, and the answer is the writer's last draft.
name: loop
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.50}
agents:
  polish:
    kind: loop
    children: [writer, critic]
    until: "{{ critic.output | trim is startingwith 'APPROVED' }}"
    max_iterations: 4
    output: "{{ writer.output }}"
  writer:
    instructions: Write what is asked for. If there is a critique, revise your draft to meet it. Reply with the text alone.
  critic:
    instructions: If the draft is ready, reply APPROVED. Otherwise name its two worst faults.
