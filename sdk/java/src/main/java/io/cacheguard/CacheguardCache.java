package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.Lookup.Step;
import java.io.ObjectStreamConstants;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.ResolvableType;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.util.ClassUtils;

/**
 * Takes the place of a stock cache, and keeps its keys, lifetimes and serializer. Annotated methods reach it through
 * a {@link TypedCache}; the methods here are for code that calls the cache by itself, and so declares no type.
 */
final class CacheguardCache extends RedisCache {
  private static final Log LOG = LogFactory.getLog(CacheguardCache.class);
  private static final long PUT_FOLLOWS_MISS_NANOS = Duration.ofSeconds(30).toNanos();

  final Guard guard;
  final String budgetName;
  final CacheStatisticsCollector statistics;

  private final Cacheguard cacheguard;
  private final CacheSettings settings;
  private final boolean managed;
  private final boolean json;
  private final Map<ResolvableType, Entries<Object, Object>> entriesByType = new ConcurrentHashMap<>();
  /** Types from different declarations aren't equal, but their names are. */
  private final Map<String, ResolvableType> typesByName = new ConcurrentHashMap<>();
  private final ThreadLocal<Lookup<Object, Object>> lastMiss = new ThreadLocal<>();
  private final Set<String> warnings = ConcurrentHashMap.newKeySet();
  private final Set<String> scannedNamespaces = ConcurrentHashMap.newKeySet();

  /** A cache of an application that has no Redis cache manager. */
  CacheguardCache(Cacheguard cacheguard, String name) {
    this(cacheguard, name, RedisCacheWriter.nonLockingRedisCacheWriter(cacheguard.factory),
        RedisCacheConfiguration.defaultCacheConfig(), null);
  }

  CacheguardCache(Cacheguard cacheguard, String name, RedisCacheWriter writer, RedisCacheConfiguration stock,
      CacheStatisticsCollector statistics) {
    super(name, writer, stock);
    this.cacheguard = cacheguard;
    this.settings = cacheguard.properties.settings(name);
    this.managed = statistics != null;
    this.statistics = managed ? statistics : CacheStatisticsCollector.none();
    this.guard = settings.guard().isEmpty() ? null
        : new Guard(cacheguard.prefixed(settings.guard()), settings.shardedGuard());
    this.budgetName = cacheguard.prefixed(name + ":loads");
    this.json = !settings.javaSerialization() && isJavaSerialization(stock.getValueSerializationPair());
  }

  private static boolean isJavaSerialization(SerializationPair<Object> codec) {
    try {
      return codec.write("").getShort() == ObjectStreamConstants.STREAM_MAGIC;
    } catch (RuntimeException e) {
      return false; // A serializer for one type.
    }
  }

  @SuppressWarnings("unchecked")
  <K, V> Entries<K, V> entries(ResolvableType type) {
    Entries<Object, Object> known = entriesByType.get(type);
    return (Entries<K, V>) (known != null ? known : entriesByType.computeIfAbsent(type, key -> {
      if (type.toClass() != Object.class) {
        typesByName.putIfAbsent(type.toString(), type);
      }
      SerializationPair<Object> codec = json ? SerializationPair.fromSerializer(new JsonSerializer<>(type))
          : getCacheConfiguration().getValueSerializationPair();
      return new Entries<>(cacheguard, this, settings, codec, (id, value) -> List.of());
    }));
  }

  /** For operations that read and write no value. */
  private Entries<Object, Object> anyEntries() {
    return entries(ResolvableType.forClass(Object.class));
  }

  /** The one type that this process has used the cache for. Null if there is none, or several. */
  private Entries<Object, Object> soleEntries() {
    if (!json) {
      return anyEntries();
    }
    List<ResolvableType> types = List.copyOf(typesByName.values());
    if (types.size() > 1) {
      warnOnce("it holds several types, so a read that names none is a miss; use get(key, type)", null);
    }
    return types.size() == 1 ? entries(types.get(0)) : null;
  }

  private Entries<Object, Object> entriesFor(Object value) {
    ResolvableType type = typesByName.values().stream().filter(known -> known.toClass().isInstance(value)).findFirst()
        .orElseGet(() -> typeOf(value));
    return type.hasUnresolvableGenerics() ? anyEntries() : entries(type);
  }

  private static ResolvableType typeOf(Object value) {
    if (value instanceof Collection<?> items && !items.isEmpty()) {
      return ResolvableType.forClassWithGenerics(
          value instanceof Set ? Set.class : List.class, typeOf(items.iterator().next()));
    }
    if (value instanceof Map<?, ?> map && !map.isEmpty()) {
      boolean alike = map.values().stream().filter(Objects::nonNull).map(Object::getClass).distinct().count() == 1;
      return ResolvableType.forClassWithGenerics(
          Map.class, typeOf(map.keySet().iterator().next()), typeOf(alike ? map.values().iterator().next() : null));
    }
    return ResolvableType.forClass(value == null ? Object.class : value.getClass());
  }

  String namespace() {
    RedisCacheConfiguration stock = getCacheConfiguration();
    String prefix = settings.keyPrefix();
    if (prefix == null) {
      prefix = stock.usePrefix() ? stock.getKeyPrefixFor(getName()) : "";
    }
    // The application's key serializer may add a prefix of its own, such as the tenant.
    return cacheguard.prefixed(new String(super.serializeCacheKey(prefix), UTF_8));
  }

  String item(Object id) {
    Objects.requireNonNull(id, "a cache key is null");
    return id instanceof Long || id instanceof Integer ? id.toString() : convertKey(id);
  }

  String tagOfAll(String namespace) {
    return namespace.equals(cacheguard.properties.prefix()) ? namespace + getName() + "::" : namespace;
  }

  /** Zero is for ever, and null the server's default. */
  Duration stockLifetime(Object id, Object value) {
    if (!managed) {
      return null;
    }
    Duration lifetime = getCacheConfiguration().getTtlFunction().getTimeToLive(id, value);
    return lifetime.isNegative() ? Duration.ZERO : lifetime;
  }

  void warnOnce(String problem, Throwable cause) {
    if (warnings.add(problem)) {
      LOG.warn("Cache " + Cacheguard.quote(getName()) + ": " + problem, cause);
    }
  }

  @Override
  protected String createCacheKey(Object key) {
    return namespace() + item(key);
  }

  @Override
  protected byte[] serializeCacheKey(String key) {
    return key.getBytes(UTF_8); // Its namespace has been through the serializer.
  }

  @Override
  public ValueWrapper get(Object key) {
    return get(soleEntries(), key);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> T get(Object key, Class<T> type) {
    boolean exact = type != null && type != Object.class && type.getTypeParameters().length == 0;
    ValueWrapper found = get(exact ? entries(ResolvableType.forClass(type)) : soleEntries(), key);
    Object value = found == null ? null : found.get();
    if (value != null && type != null && !ClassUtils.isAssignableValue(type, value)) {
      throw new IllegalStateException("the cached value is not a " + type.getName());
    }
    return (T) value;
  }

  private ValueWrapper get(Entries<Object, Object> entries, Object key) {
    lastMiss.remove();
    if (entries == null || Transactions.hasDeferredWrites()) {
      return null;
    }
    // There is no loader to fall back on, so a transaction is served too.
    Lookup<Object, Object> lookup = entries.lookup(key);
    ValueWrapper found = TypedCache.peek(entries, lookup);
    if (lookup.token != 0) {
      lastMiss.set(lookup);
    }
    return found;
  }

  @Override
  public <T> T get(Object key, Callable<T> loader) {
    Entries<Object, Object> entries = soleEntries();
    if (entries != null) {
      return new TypedCache(this, entries, true).get(key, loader);
    }
    T value = loadCacheValue(key, loader);
    entriesFor(value); // Now the type is known.
    return value;
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    Entries<Object, Object> entries = soleEntries();
    return entries == null ? CompletableFuture.completedFuture(null)
        : new TypedCache(this, entries, true).retrieve(key);
  }

  @Override
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    Entries<Object, Object> entries = soleEntries();
    return entries == null ? loader.get().whenComplete((value, failure) -> entriesFor(value))
        : new TypedCache(this, entries, true).retrieve(key, loader);
  }

  @Override
  public void put(Object key, Object value) {
    Entries<Object, Object> entries = entriesFor(value);
    Lookup<Object, Object> lookup = entries.lookup(key);
    Lookup<Object, Object> miss = lastMiss.get();
    lastMiss.remove();
    statistics.incPuts(getName());
    boolean followsMiss = miss != null && miss.key.equals(lookup.key)
        && System.nanoTime() - miss.asOfNanos <= PUT_FOLLOWS_MISS_NANOS;
    entries.put(followsMiss ? miss : lookup, value);
  }

  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    Entries<Object, Object> entries = entriesFor(value);
    entries.addToGuard(entries.lookup(key));
    for (long deadline = System.nanoTime() + settings.maxWait().toNanos(); deadline - System.nanoTime() > 0;) {
      Lookup<Object, Object> lookup = entries.lookup(key);
      entries.ask(List.of(lookup), settings.lease());
      if (lookup.outage != null) {
        throw lookup.outage;
      } else if (lookup.step == Step.DONE || lookup.step == Step.REFRESH) {
        entries.abort(List.of(lookup), null);
        return () -> lookup.value;
      } else if (lookup.step == Step.LOAD) {
        entries.encode(lookup, value);
        if (entries.fill(List.of(lookup)) == 1 || !entries.isStorable(lookup)) {
          return null;
        }
      }
      Cacheguard.sleep(Math.max(10, lookup.retryMillis));
    }
    throw Reader.waitRanOut(createCacheKey(key));
  }

  @Override
  public void evict(Object key) {
    lastMiss.remove();
    statistics.incDeletes(getName());
    anyEntries().invalidate(anyEntries().lookup(key));
  }

  @Override
  public boolean evictIfPresent(Object key) {
    if (Transactions.canDefer()) {
      anyEntries().invalidateNow(anyEntries().lookup(key));
    }
    evict(key);
    return false; // As in the stock cache: presence is unknown.
  }

  @Override
  public void clear() {
    lastMiss.remove();
    String namespace = namespace();
    Transactions.purgeAfterCommit(() -> clearNow(namespace));
  }

  @Override
  public boolean invalidate() {
    if (Transactions.canDefer()) {
      clearNow(namespace());
    }
    clear();
    return false;
  }

  private void clearNow(String namespace) {
    cacheguard.purgeNow(tagOfAll(namespace), settings.settle());
    // With its own serializer the cache can read what the stock one left, and that has no tag.
    if (!json && !scannedNamespaces.contains(namespace) && !namespace.equals(cacheguard.properties.prefix())) {
      // Since Spring Data Redis 4, clear() doesn't wait, and an invalidate() of its own does.
      if (ClassUtils.getMethod(RedisCache.class, "invalidate").getDeclaringClass() == RedisCache.class) {
        super.invalidate();
      } else {
        clear("*");
      }
      scannedNamespaces.add(namespace);
    }
  }
}
