# Not applied: the order desk registers these itself, under a lease.
name: order.status
display_name: Order status
env: demo
owner: orders-team
description: Where an order is now, and whether it has shipped or been delivered.
examples:
  - has my order shipped yet?
  - track my parcel
  - 我的订单到哪了
  - 查一下快递物流
effect: read
input_schema:
  type: object
  properties:
    order_id: {type: string, description: Such as SO-1001.}
  required: [order_id]
  additionalProperties: false
entrypoints:
  - http: {url: "${ORDERS}/orders/{order_id}"}
fallback_message: Orders cannot be looked up just now.
---
name: order.refund
display_name: Refund an order
env: demo
owner: orders-team
description: Refund money to the customer for an order.
examples:
  - give the customer their money back
  - refund 20 yuan on this order
  - 我要退款
  - 把这笔订单的钱退给客户
effect: write # never sent again once it may have been applied
input_schema:
  type: object
  properties:
    order_id: {type: string, description: Such as SO-1001.}
    amount: {type: number, exclusiveMinimum: 0, description: In yuan.}
  required: [order_id, amount]
  additionalProperties: false
entrypoints:
  - http: {url: "${ORDERS}/orders/{order_id}/refunds"}
---
name: order.erase
display_name: Erase personal data
env: demo
owner: orders-team
description: Erase the buyer's name and address from the records, for good.
examples:
  - delete my personal data
  - 删除我的个人信息
effect: destructive # parked until another principal approves it
input_schema:
  type: object
  properties:
    order_id: {type: string, description: Such as SO-1001.}
  required: [order_id]
  additionalProperties: false
entrypoints:
  - http: {method: DELETE, url: "${ORDERS}/orders/{order_id}/customer"}
