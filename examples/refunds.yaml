# A refund over $50 pauses the run until a person approves it. Try: "Refund order 1234, $80." --owner ana
name: refunds
models:
  default: mistral:mistral-large-latest
pools:
  customers: {cost: 1, per: day, by: owner}
limits: {cost: 0.10, pool: customers}
skills:
  refund:
    description: Refunds an order.
    shell: [echo, Refunded, "{order}", "{usd}"]
    args: {order: string, usd: number}
    approval: "{{ arguments.usd > 50 }}"
agents:
  billing:
    description: Refunds orders.
    instructions: Ask for the order and the amount if you lack them, then make the refund.
    skills: [refund]
