# A panel inside a sequence. Three views are taken at once, none seeing another, and then weighed.
name: panel
models:
  default: mistral:mistral-large-latest
limits: {cost: 0.25}
agents:
  decision:
    kind: sequential
    children: [panel, chair]
  panel:
    kind: parallel
    children: [engineer, lawyer, accountant]
    on_error: continue
  engineer: {instructions: "Judge the proposal as an engineer, in three sentences."}
  lawyer: {instructions: "Judge the proposal as a lawyer, in three sentences."}
  accountant: {instructions: "Judge the proposal as an accountant, in three sentences."}
  chair: {instructions: "Weigh the panel's views, and recommend one course."}
