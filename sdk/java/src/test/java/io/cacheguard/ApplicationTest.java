package io.cacheguard;

import static org.assertj.core.api.Assertions.assertThat;

import io.cacheguard.StockApplication.Products;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.jdbc.core.simple.JdbcClient;

/** Gives each test the stock application, an empty Redis, and product 1 at the price of 10. */
@Timeout(300)
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class ApplicationTest {
  static final Runnable NOTHING = () -> {};

  final ConfigurableApplicationContext app;
  final Products products;
  final JdbcClient db;
  final StringRedisTemplate redis;

  ApplicationTest(String... properties) {
    app = StockApplication.start(List.of(), properties);
    products = app.getBean(Products.class);
    db = app.getBean(JdbcClient.class);
    redis = app.getBean(StringRedisTemplate.class);
  }

  @BeforeEach
  void reset() {
    db.sql("""
        DROP TABLE IF EXISTS product; DROP SEQUENCE IF EXISTS queries; CREATE SEQUENCE queries;
        CREATE TABLE product (id bigint PRIMARY KEY, price bigint); INSERT INTO product VALUES (1, 10)""").update();
    redis.execute((RedisCallback<Object>) connection -> connection.execute("FLUSHALL"));
  }

  @AfterAll
  void stop() {
    app.close();
  }

  long price() {
    return products.find(1, NOTHING).orElseThrow().price();
  }

  void assertQueries(long count) {
    assertThat(db.sql("SELECT last_value * is_called::int FROM queries").query(Long.class).single()).isEqualTo(count);
  }

  /** Runs a Lua expression, in which {@code call} is {@code redis.call}. */
  String lua(String expression) {
    return redis.execute(
        RedisScript.of("local call = redis.call; return tostring(" + expression + ")", String.class), List.of());
  }
}
