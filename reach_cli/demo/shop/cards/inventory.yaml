# The shop fills in each ${NAME} once its servers have their ports.
name: inventory.query
display_name: Stock on hand
env: demo
owner: warehouse-team
description: Units of one SKU that are in stock and can be sold now.
examples:
  - is AB12345678 in stock?
  - how many units do we have left in the warehouse?
  - 华东仓这批货还剩多少
  - 查一下这个商品的库存
not_for: [forecasting demand]
effect: read
input_schema:
  type: object
  properties:
    sku: {type: string, description: "The product's code, such as AB12345678."}
  required: [sku]
  additionalProperties: false
entrypoints: # tried in order
  - id: primary
    http: {url: "${PRIMARY}/stock/{sku}"}
    credential: warehouse
    timeout: 1.5s
  - id: replica
    http: {url: "${REPLICA}/stock/{sku}"}
    credential: warehouse
freshness: {field: data.as_of, max_age: 30m}
result:
  select: "{sku: data.sku, stock: data.stock}"
  note: stock is the sellable count; 0 means sold out
probe: {every: 30s, arguments: {sku: PROBE001}, expect: "result.data.stock >= 0"}
fallback_message: Stock levels are unavailable; please ask again in a few minutes.
---
# A reference to a secret. Only the executor reads the file, and sends it only to these origins.
kind: Credential
name: warehouse
env: demo
bearer: {file: "${TOKEN_FILE}"}
origins: ["${PRIMARY}", "${REPLICA}"]
cards: ["inventory.*"]
