name: return.eligibility
env: demo
owner: returns-team
description: Whether an order may still be returned, and which item it was.
effect: read
entrypoints:
  - http: {url: "${OFFICE}/returns/{order_id}"}
---
name: inventory.restock
env: demo
owner: warehouse-team
description: Put a returned item back on the shelf.
effect: write
entrypoints:
  - http: {url: "${OFFICE}/restocks"}
---
name: sms.consent
env: demo
owner: returns-team
description: Whether the buyer of an order agreed to get text messages.
effect: read
entrypoints:
  - http: {url: "${OFFICE}/consents/{order_id}"}
---
name: sms.send
env: demo
owner: returns-team
description: Send a text message to the buyer of an order.
effect: write
requires:
  - {call: sms.consent, args: "{order_id: args.order_id}", expect: result.agreed}
entrypoints:
  - http: {url: "${OFFICE}/messages"}
---
name: sales.today
env: demo
owner: finance-team
description: The revenue of the shop so far today.
effect: read
freshness: {max_age: 24h}
retry: {retries: 1}
entrypoints:
  - {id: live, http: {url: "${OFFICE}/sales"}}
  - {id: nightly-export, sheet: {path: "${EXPORT}", match: [shop]}}
---
kind: Policy
name: big-refund
env: demo
capabilities: [order.refund]
when: args.amount > 500
then: approve
---
kind: Workflow
name: return.goods
env: demo
owner: returns-team
description: Take back the goods of an order, from the refund to the restock.
examples: [the customer wants to return this item, 我要退货]
effect: write
input_schema:
  type: object
  properties:
    order_id: {type: string, description: Such as SO-1002.}
  required: [order_id]
steps:
  - {id: order, call: order.status}
  - {id: eligibility, call: return.eligibility} # refuses an order that cannot be returned
  - id: refund
    call: order.refund
    args: "{order_id: args.order_id, amount: steps.order.paid}"
    keep: true
  - {id: restock, call: inventory.restock, args: "{sku: steps.eligibility.sku}", keep: true}
  - {id: notify, call: sms.send, optional: true}
result: {select: "{refunded: steps.refund.refunded, notified: steps.notify.sent}"}
---
kind: Workflow
name: report.daily
env: demo
owner: finance-team
description: The daily report of revenue and stock, with the temperature at the shop.
examples: [how did the shop do today?, 生成今天的日报]
effect: read
steps:
  - {id: sales, call: sales.today, args: "{shop: 'main'}"}
  - {id: stock, call: inventory.query, args: "{sku: 'AB12345678'}", parallel: true}
  - {id: weather, call: weather.current, args: "{city: 'Beijing'}", parallel: true}
result:
  select: >-
    {revenue: merge({value: to_number(steps.sales.rows[0].revenue)}, sources.sales),
     stock: merge({value: steps.stock.stock}, sources.stock),
     celsius: merge({value: steps.weather.celsius}, sources.weather)}
