server:
  address: 127.0.0.1
  port: ${PORT:8080}

spring:
  cache:
    type: redis
    redis.time-to-live: 60s
  data.redis.url: ${REDIS_URL}
  jackson:
    property-naming-strategy: SNAKE_CASE
    deserialization.accept-float-as-int: false

cacheguard:
  prefix: "shop:"
  defaults:
    background-refresh: true
  caches:
    products:
      guard: product-ids
