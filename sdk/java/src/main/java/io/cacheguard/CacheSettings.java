package io.cacheguard;

import java.time.Duration;
import java.util.stream.Stream;
import org.springframework.util.Assert;

/**
 * The settings of one cache. Null means inherited.
 *
 * @param keyPrefix replaces the stock {@code name::} before each key
 * @param timeToLive how long a value stays fresh; zero for ever
 * @param nullTimeToLive how long "no such row" is cached
 * @param stale how long an expired value is still served while one caller reloads it
 * @param settle how far the database replicas that loaders read may lag
 * @param lease how soon a dead loader is replaced
 * @param maxWait how long a read waits for other loaders before it fails
 * @param guard the filter that knows which keys have a row
 * @param shardedGuard whether that filter has a shard in each cluster slot
 * @param budget how many loads may run at once, across all instances, for each Redis node
 * @param backgroundRefresh whether a refresh may run on another thread than the caller's
 * @param javaSerialization whether to keep the stock cache's Java serialization instead of JSON
 */
public record CacheSettings(
    String keyPrefix, Duration timeToLive, Duration nullTimeToLive, Duration stale, Duration settle, Duration lease,
    Duration maxWait, String guard, Boolean shardedGuard, Integer budget, Boolean backgroundRefresh,
    Boolean javaSerialization) {

  static final CacheSettings BUILT_IN = new CacheSettings(
      null, null, null, null, null, Duration.ofSeconds(3), Duration.ofMinutes(1), "", false, 0, null, false);

  /** Refuses values that the server would refuse at the first read. */
  public CacheSettings {
    Assert.isTrue(Stream.of(timeToLive, nullTimeToLive, stale, settle, maxWait)
        .noneMatch(time -> time != null && time.isNegative()), "a cache's durations must not be negative");
    Assert.isTrue(lease == null || lease.toMillis() > 0, "a cache's lease must be at least 1ms");
    Assert.isTrue(budget == null || budget >= 0, "a cache's budget must not be negative");
  }

  CacheSettings or(CacheSettings other) {
    return new CacheSettings(
        or(keyPrefix, other.keyPrefix), or(timeToLive, other.timeToLive), or(nullTimeToLive, other.nullTimeToLive),
        or(stale, other.stale), or(settle, other.settle), or(lease, other.lease), or(maxWait, other.maxWait),
        or(guard, other.guard), or(shardedGuard, other.shardedGuard), or(budget, other.budget),
        or(backgroundRefresh, other.backgroundRefresh), or(javaSerialization, other.javaSerialization));
  }

  private static <T> T or(T value, T fallback) {
    return value != null ? value : fallback;
  }
}
