package io.cacheguard;

import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

/**
 * A cache of one type of row, for what annotations can't say. It shares its entries with {@code @Cacheable} of
 * the same name. Null means "no such row". Instances are immutable.
 */
public final class LoadingCache<K, V> {
  private final Entries<K, V> entries;

  LoadingCache(Entries<K, V> entries) {
    this.entries = entries;
  }

  /** Tags what it stores, for {@link Cacheguard#purge}. The function gets the key and the row, which may be null. */
  public LoadingCache<K, V> withTags(BiFunction<? super K, ? super V, ? extends Collection<String>> tags) {
    return new LoadingCache<>(
        new Entries<>(entries.cacheguard(), entries.cache(), entries.settings(), entries.codec(), tags));
  }

  /** Stores values with another lifetime than the cache's. */
  public LoadingCache<K, V> withTimeToLive(Duration timeToLive) {
    var changed = new CacheSettings(null, timeToLive, null, null, null, null, null, null, null, null, null, null);
    return with(changed.or(entries.settings()), entries.codec());
  }

  /** Stores values in another form than JSON. */
  public LoadingCache<K, V> withSerializer(RedisSerializer<V> serializer) {
    return with(entries.settings(), SerializationPair.fromSerializer(serializer));
  }

  private LoadingCache<K, V> with(CacheSettings settings, SerializationPair<V> codec) {
    return new LoadingCache<>(new Entries<>(entries.cacheguard(), entries.cache(), settings, codec, entries.tags()));
  }

  /** Returns the row. On a miss one caller among all instances runs its loader; a refresh runs it on another thread. */
  public V getOrLoad(K key, Supplier<? extends V> loader) {
    return Reader.<K, V>ofOne(entries, true, loader).read(entries.lookup(key));
  }

  /** As {@link #getOrLoad}, without blocking the caller. */
  public CompletableFuture<V> getOrLoadAsync(K key, Supplier<CompletableFuture<V>> loader) {
    return Transactions.mayWrite() ? loader.get()
        : Reader.<K, V>ofOne(entries, true, () -> loader.get().join()).readAsync(entries.lookup(key));
  }

  /** Returns the rows that exist, in order. The loader gets the misses, and leaves out those with no row. */
  public Map<K, V> getAllOrLoad(Collection<? extends K> keys, Function<List<K>, Map<K, V>> loader) {
    List<Lookup<K, V>> lookups = keys.stream().distinct().map(entries::lookup).toList();
    new Reader<>(entries, true, loader).readAll(lookups);
    Map<K, V> rows = new LinkedHashMap<>();
    lookups.stream().filter(lookup -> lookup.value != null).forEach(lookup -> rows.put(lookup.id, lookup.value));
    return rows;
  }

  /** Drops the key, and adds it to the guard. In a transaction it does so after the commit. */
  public void invalidate(K key) {
    entries.invalidate(entries.lookup(key));
  }

  /** Stores a row that was written, and adds its key to the guard. Call it in the transaction that writes. */
  public void put(K key, V row) {
    entries.put(entries.lookup(key), row);
  }

  /** Runs a transaction that Spring doesn't manage. Whether or not it fails, then drops the key and purges the tags. */
  public <T> T write(K key, Collection<String> tags, Supplier<T> transaction) {
    Lookup<K, V> lookup = entries.lookup(key);
    entries.addToGuard(lookup);
    try {
      return transaction.get();
    } finally {
      Transactions.afterCommit(() -> entries.invalidateNow(lookup));
      tags.forEach(entries.cacheguard()::purge);
    }
  }
}
