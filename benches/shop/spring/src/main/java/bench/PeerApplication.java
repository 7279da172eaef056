package bench;

import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.type.TypeFactory;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.spring.cache.CacheConfig;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.BatchStrategies;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.Jackson2JsonRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import shop.DatabaseConfiguration;
import shop.Product;
import shop.ProductTable;

/** The shop on another cache. Both lock their loads, cache missing rows, and evict after the commit. */
@SpringBootApplication
@EnableCaching
@Import({DatabaseConfiguration.class, ProductTable.class})
public class PeerApplication {
  private static final Duration LIFETIME = Duration.ofSeconds(60);

  public static void main(String[] arguments) {
    SpringApplication.run(PeerApplication.class, arguments);
  }

  /** The writer has one lock for a whole cache, and polls it. Its default of 50 ms between polls is far slower. */
  @Bean
  @Profile("spring-data-redis")
  CacheManager springDataRedis(RedisConnectionFactory factory) {
    TypeFactory types = TypeFactory.defaultInstance();
    return RedisCacheManager.builder(RedisCacheWriter.lockingRedisCacheWriter(
            factory, Duration.ofMillis(2), TtlFunction.just(Duration.ofSeconds(3)), BatchStrategies.scan(1000)))
        .withCacheConfiguration("products", json(types.constructType(Product.class)))
        .withCacheConfiguration("pages", json(types.constructCollectionType(List.class, Product.class)))
        .transactionAware().build();
  }

  private static RedisCacheConfiguration json(JavaType type) {
    return RedisCacheConfiguration.defaultCacheConfig().entryTtl(LIFETIME)
        .serializeValuesWith(SerializationPair.fromSerializer(new Jackson2JsonRedisSerializer<>(type)));
  }

  @Bean(destroyMethod = "shutdown")
  @Profile("redisson")
  RedissonClient redissonClient(@Value("${REDIS_URL}") String url) {
    Config config = new Config();
    config.useSingleServer().setAddress(url);
    return Redisson.create(config);
  }

  @Bean
  @Profile("redisson")
  CacheManager redisson(RedissonClient client) {
    CacheConfig lifetime = new CacheConfig(LIFETIME.toMillis(), 0);
    var manager = new RedissonSpringCacheManager(client, Map.of("products", lifetime, "pages", lifetime));
    manager.setTransactionAware(true);
    return manager;
  }
}
