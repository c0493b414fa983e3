name: weather.current
display_name: Weather now
env: demo
owner: delivery-team
description: The current weather and temperature in a city.
examples:
  - what is the weather like in Beijing?
  - is it raining in Shanghai right now?
  - 北京今天天气怎么样
  - 外面现在多少度
effect: read
input_schema:
  type: object
  properties:
    city: {enum: [Beijing, Shanghai, Shenzhen]}
  required: [city]
  additionalProperties: false
entrypoints:
  - http: {url: "${WEATHER}/weather"}
freshness: {field: observed_at, max_age: 1h}
# Far more often than the default of 30s, so that the demo has little to wait for.
probe: {every: 1s, arguments: {city: Beijing}, expect: "result.celsius > -60"}
fallback_message: I have no current weather data; please ask again later.
