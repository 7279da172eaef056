package io.cacheguard;

import io.cacheguard.Lookup.Step;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;

/** A cache as one call of an annotated method sees it: it knows the return type, and carries a lease to its put. */
final class TypedCache implements Cache {
  /** A miss that Redis couldn't answer. The interceptor limits the method call that follows it. */
  static final ThreadLocal<Outage> OUTAGE = new ThreadLocal<>();

  private final CacheguardCache cache;
  private final Entries<Object, Object> entries;
  private final boolean cacheable;
  private volatile Lookup<Object, Object> begun;

  record Outage(Entries<?, ?> entries, String key) {}

  /** With {@code cacheable}, a put is the result of a load; without, of a write. */
  TypedCache(CacheguardCache cache, Entries<Object, Object> entries, boolean cacheable) {
    this.cache = cache;
    this.entries = entries;
    this.cacheable = cacheable;
  }

  /** Reads without waiting. A value that is due for a refresh is a miss, so that this caller loads it. */
  static ValueWrapper peek(Entries<Object, Object> entries, Lookup<Object, Object> lookup) {
    for (int tries = 0; tries < 2 && lookup.step == Step.ASK; tries++) {
      entries.ask(List.of(lookup), Entries.NO_WAITERS);
    }
    count(entries.cache(), lookup.step == Step.DONE);
    return lookup.step == Step.DONE ? new SimpleValueWrapper(lookup.value) : null;
  }

  private static void count(CacheguardCache cache, boolean hit) {
    cache.statistics.incGets(cache.getName());
    if (hit) {
      cache.statistics.incHits(cache.getName());
    } else {
      cache.statistics.incMisses(cache.getName());
    }
  }

  @Override
  public ValueWrapper get(Object key) {
    Lookup<Object, Object> lookup = entries.lookup(key);
    if (Reader.bypasses(entries, List.of(lookup)) && lookup.step != Step.DONE) {
      return null;
    }
    begun = lookup;
    ValueWrapper found = peek(entries, lookup);
    if (lookup.outage != null) {
      OUTAGE.set(new Outage(entries, lookup.key));
    }
    return found;
  }

  @Override
  public <T> T get(Object key, Class<T> type) {
    return cache.get(key, type);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> T get(Object key, Callable<T> loader) {
    Lookup<Object, Object> lookup = entries.lookup(key);
    // The method may depend on its caller's thread, for a tenant or a user, so by default a refresh stays on it.
    Object value = Reader.<Object, Object>ofOne(entries, false, () -> {
      try {
        return loader.call();
      } catch (Exception e) {
        throw new ValueRetrievalException(key, loader, e);
      }
    }).read(lookup);
    count(cache, !lookup.ranLoader);
    return (T) value;
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    if (Transactions.isActive()) {
      return CompletableFuture.completedFuture(get(key));
    }
    Lookup<Object, Object> lookup = entries.lookup(key);
    begun = lookup;
    return CompletableFuture.supplyAsync(() -> peek(entries, lookup), entries.cacheguard().workers);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    return (CompletableFuture<T>) new LoadingCache<>(entries)
        .getOrLoadAsync(key, () -> (CompletableFuture<Object>) loader.get());
  }

  void beginPut(Object key) {
    begun = entries.lookup(key);
    entries.beginPut(begun);
  }

  @Override
  public void put(Object key, Object value) {
    cache.statistics.incPuts(getName());
    if (!cacheable) {
      putWritten(entries.lookup(key), value);
    } else if (begun != null && begun.token != 0) {
      entries.encode(begun, value);
      entries.fill(List.of(begun));
    }
  }

  private void putWritten(Lookup<Object, Object> lookup, Object value) {
    boolean known = begun != null && begun.key.equals(lookup.key);
    if (known && begun.token != 0) {
      entries.put(begun, value);
    } else if (Transactions.canDefer()) {
      entries.put(lookup, value);
    } else {
      // The write is over, and nothing tells whether a later one has overtaken it.
      entries.invalidateNow(lookup);
      if (!known) {
        cache.warnOnce("a @CachePut evicts instead, because its key isn't known before its method runs", null);
      }
    }
  }

  @Override
  public String getName() {
    return cache.getName();
  }

  @Override
  public Object getNativeCache() {
    return cache.getNativeCache();
  }

  @Override
  public void evict(Object key) {
    cache.evict(key);
  }

  @Override
  public void clear() {
    cache.clear();
  }
}
