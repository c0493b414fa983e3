kind: Principal
name: shop-agent
description: The support agent, which finds and calls.
allow: ["inventory.*", "order.*", "report.*", "return.*", "sales.*", "sms.*", "weather.*"]
envs: [demo]
---
kind: Principal
name: shop-order-desk
description: The process that registers the order cards.
roles: [provider]
allow: ["order.*"]
envs: [demo]
