package io.cacheguard;

import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.context.annotation.Bean;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Lets Spring Boot or the application build its stock Redis cache as ever, and then takes its place. */
@AutoConfiguration(afterName = {
    "org.springframework.boot.autoconfigure.data.redis.RedisAutoConfiguration",
    "org.springframework.boot.data.redis.autoconfigure.DataRedisAutoConfiguration"})
@ConditionalOnBean(RedisConnectionFactory.class)
@ConditionalOnProperty(name = "cacheguard.enabled", matchIfMissing = true)
@EnableConfigurationProperties(CacheguardProperties.class)
public class CacheguardAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  Cacheguard cacheguard(
      RedisConnectionFactory factory, CacheguardProperties properties, ObjectProvider<CacheManager> managers) {
    return new Cacheguard(factory, properties,
        () -> managers.orderedStream().filter(CacheguardCacheManager.class::isInstance).findFirst().orElse(null));
  }

  @Bean
  static Replacer cacheguardReplacer(BeanFactory beans) {
    return new Replacer(beans);
  }

  /** It is ordered first, because other post-processors make Spring build the interceptor early. */
  record Replacer(BeanFactory beans) implements BeanPostProcessor, PriorityOrdered {
    @Override
    public int getOrder() {
      return LOWEST_PRECEDENCE;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
      if (bean.getClass() == CacheInterceptor.class) {
        return new TypedCacheInterceptor((CacheInterceptor) bean, beans);
      }
      if (bean instanceof RedisCacheManager stock) {
        CacheManager ours = CacheguardCacheManager.replacing(stock, beans.getBean(Cacheguard.class));
        if (ours != null) {
          return ours;
        }
        LogFactory.getLog(CacheguardAutoConfiguration.class).warn("The cache manager '" + name
            + "' stays as it is: it is a subclass, has its own writer, or uses another connection factory");
      }
      return bean;
    }
  }
}
