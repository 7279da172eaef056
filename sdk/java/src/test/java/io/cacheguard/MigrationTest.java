package io.cacheguard;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.cacheguard.StockApplication.Product;
import io.cacheguard.StockApplication.Products;
import java.io.ObjectInputStream;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.springframework.cache.CacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.StringRedisSerializer;

/** What an application had set up for the stock cache still holds. {@code app} is the one before the move. */
class MigrationTest extends ApplicationTest {
  private static final AtomicBoolean DESERIALIZED = new AtomicBoolean();

  MigrationTest() {
    super("cacheguard.enabled=false");
  }

  static class Tripwire implements Serializable {
    private static final long serialVersionUID = 1;

    private void readObject(ObjectInputStream in) {
      DESERIALIZED.set(true);
    }
  }

  static class OwnManager {
    @Bean
    RedisCacheManager cacheManager(RedisConnectionFactory factory) {
      var text = RedisCacheConfiguration.defaultCacheConfig().entryTtl(Duration.ofHours(5))
          .serializeValuesWith(SerializationPair.fromSerializer(new ProductAsText()));
      return RedisCacheManager.builder(factory).transactionAware().withCacheConfiguration("products", text).build();
    }
  }

  static class TenantKeys {
    static String tenant;

    @Bean
    RedisCacheConfiguration configuration() {
      return RedisCacheConfiguration.defaultCacheConfig()
          .serializeValuesWith(SerializationPair.fromSerializer(new ProductAsText()))
          .serializeKeysWith(SerializationPair.fromSerializer(new StringRedisSerializer() {
            @Override
            public byte[] serialize(String key) {
              return super.serialize(tenant + ":" + key);
            }
          }));
    }
  }

  static class ProductAsText implements RedisSerializer<Product> {
    @Override
    public byte[] serialize(Product product) {
      return RedisSerializer.string().serialize(product.id() + "@" + product.price());
    }

    @Override
    public Product deserialize(byte[] bytes) {
      String[] parts = RedisSerializer.string().deserialize(bytes).split("@");
      return new Product(Long.parseLong(parts[0]), Long.parseLong(parts[1]));
    }
  }

  @Test
  void whatJavaSerializationLeftIsReloadedUnread() {
    price();
    products.find(2, NOTHING);
    app.getBean(CacheManager.class).getCache("products").put(3L, new Tripwire());
    try (var moved = StockApplication.start(List.of())) {
      Products after = moved.getBean(Products.class);
      for (int round = 0; round < 2; round++) {
        assertThat(after.find(1, NOTHING)).contains(new Product(1, 10));
        assertThat(after.findPlain(2, NOTHING)).isNull();
        assertThat(after.find(3, NOTHING)).isEmpty();
      }
      assertQueries(2 + 3);
      assertThat(DESERIALIZED).isFalse();
      assertThat(lua("call('CACHE.GET', 'products::1')[3]")).as("no lifetime, as before").isEqualTo("-1");
    }
  }

  @Test
  void theStockPropertiesApply() {
    try (var moved = StockApplication.start(List.of(), "spring.cache.type=redis", "spring.cache.cache-names=products",
        "spring.cache.redis.time-to-live=100m", "spring.cache.redis.key-prefix=shop:",
        "spring.cache.redis.cache-null-values=false", "spring.cache.redis.enable-statistics=true")) {
      RedisCacheManager manager = moved.getBean(RedisCacheManager.class);
      assertThat(manager.getCacheNames()).containsExactly("products");
      for (long id : List.of(1, 1, 2, 2)) {
        moved.getBean(Products.class).find(id, NOTHING);
      }
      assertQueries(3);
      assertThat(redis.keys("*")).containsExactly("shop:products::1");
      assertThat(redis.getExpire("shop:products::1")).isBetween(80 * 60L, 100 * 60L);
      var statistics = ((RedisCache) manager.getCache("products")).getStatistics();
      assertThat(List.of(statistics.getHits(), statistics.getMisses())).containsExactly(1L, 3L);
    }
  }

  @Test
  void anApplicationsOwnManagerKeepsItsSerializerAndItsValues() {
    redis.opsForValue().set("products::1", "1@10");
    try (var moved = StockApplication.start(List.of(OwnManager.class))) {
      Products after = moved.getBean(Products.class);
      assertThat(after.find(1, NOTHING)).contains(new Product(1, 10));
      assertQueries(0);
      after.setAllPrices(20);
      assertThat(after.find(1, NOTHING)).contains(new Product(1, 20));
      assertThat(lua("call('CACHE.GET', 'products::1')[2]")).isEqualTo("1@20");
      assertThat(redis.getExpire("products::1")).isBetween(4 * 3600L, 5 * 3600L);
    }
  }

  @Test
  void aKeySerializerKeepsTenantsApart() {
    redis.opsForValue().set("a:products::1", "1@1");
    redis.opsForValue().set("b:products::1", "1@2");
    try (var moved = StockApplication.start(List.of(TenantKeys.class))) {
      Products after = moved.getBean(Products.class);
      long price = 0;
      for (String tenant : List.of("a", "b")) {
        TenantKeys.tenant = tenant;
        assertThat(after.find(1, NOTHING)).contains(new Product(1, ++price));
        after.setAllPrices(20);
        assertThat(after.find(1, NOTHING)).contains(new Product(1, 20));
      }
    }
  }

  @Test
  void javaSerializationIsKeptIfAskedFor() {
    price();
    try (var moved = StockApplication.start(List.of(), "cacheguard.caches.products.java-serialization=true")) {
      assertThat(moved.getBean(Products.class).find(1, NOTHING)).contains(new Product(1, 10));
      assertQueries(1);
    }
  }

  @Test
  void aBadSettingStopsTheStart() {
    assertThatThrownBy(() -> StockApplication.start(List.of(), "cacheguard.defaults.stale=-1s"))
        .hasStackTraceContaining("must not be negative");
    assertThatThrownBy(() -> StockApplication.start(List.of(), "cacheguard.defaults.ttl=1s"))
        .hasStackTraceContaining("cacheguard.defaults.ttl");
  }
}
