package io.cacheguard;

import java.util.Collection;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;

/** Takes the place of a stock manager, and asks it how each cache is configured. */
final class CacheguardCacheManager extends RedisCacheManager {
  private final Cacheguard cacheguard;
  private final RedisCacheManager stock;
  private final CacheStatisticsCollector statistics;

  private CacheguardCacheManager(
      Cacheguard cacheguard, RedisCacheManager stock, RedisCacheWriter writer, CacheStatisticsCollector statistics) {
    super(writer, RedisCacheConfiguration.defaultCacheConfig());
    this.cacheguard = cacheguard;
    this.stock = stock;
    this.statistics = statistics;
    initializeCaches();
  }

  /** Null if the manager is a subclass, has a writer of its own, or uses another Redis. */
  static CacheguardCacheManager replacing(RedisCacheManager stock, Cacheguard cacheguard) {
    // Neither the writer nor its parts have a public getter.
    var writer = (RedisCacheWriter) new DirectFieldAccessor(stock).getPropertyValue("cacheWriter");
    if (stock.getClass() != RedisCacheManager.class
        || writer.getClass().getPackage() != RedisCacheWriter.class.getPackage()) {
      return null;
    }
    var fields = new DirectFieldAccessor(writer);
    var statistics = (CacheStatisticsCollector) fields.getPropertyValue("statistics");
    return fields.getPropertyValue("connectionFactory") != cacheguard.factory ? null
        : new CacheguardCacheManager(cacheguard, stock, writer, statistics);
  }

  @Override
  protected Collection<RedisCache> loadCaches() {
    return stock.getCacheNames().stream().map(this::getMissingCache).toList();
  }

  @Override
  protected RedisCache getMissingCache(String name) {
    Cache cache = stock.getCache(name);
    if (cache instanceof TransactionAwareCacheDecorator decorator) {
      cache = decorator.getTargetCache();
    }
    return cache instanceof RedisCache redis
        ? new CacheguardCache(cacheguard, name, getCacheWriter(), redis.getCacheConfiguration(), statistics) : null;
  }
}
