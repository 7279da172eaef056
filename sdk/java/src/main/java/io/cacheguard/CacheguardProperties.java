package io.cacheguard;

import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;

/**
 * The settings under {@code cacheguard}.
 *
 * @param enabled false leaves the stock cache in place
 * @param prefix goes before keys, tags, guards, locks and sequences
 * @param timeout how long Lettuce may take to reply before Redis counts as down
 * @param maxLoads how many loaders may run at once while Redis is down or full
 * @param maxWaiters how many connections may wait in the server; further waiters poll
 * @param defaults the settings of every cache
 * @param caches settings by cache name, which override the defaults
 */
@ConfigurationProperties(prefix = "cacheguard", ignoreUnknownFields = false)
public record CacheguardProperties(
    @DefaultValue("true") boolean enabled,
    @DefaultValue("") String prefix,
    @DefaultValue("2s") Duration timeout,
    @DefaultValue("8") int maxLoads,
    @DefaultValue("64") int maxWaiters,
    @DefaultValue CacheSettings defaults,
    @DefaultValue Map<String, CacheSettings> caches) {

  /** Refuses limits under which nothing could work. */
  public CacheguardProperties {
    Assert.isTrue(timeout.toMillis() > 0, "cacheguard.timeout must be at least 1ms");
    Assert.isTrue(maxLoads > 0, "cacheguard.max-loads must be at least 1");
    Assert.isTrue(maxWaiters >= 0, "cacheguard.max-waiters must not be negative");
  }

  /** A tag may be on the entries of any cache. */
  Duration longestSettle() {
    return Stream.concat(Stream.of(defaults), caches.values().stream())
        .map(CacheSettings::settle).filter(Objects::nonNull).max(Duration::compareTo).orElse(null);
  }

  CacheSettings settings(String cache) {
    return caches.getOrDefault(cache, defaults).or(defaults).or(CacheSettings.BUILT_IN);
  }
}
