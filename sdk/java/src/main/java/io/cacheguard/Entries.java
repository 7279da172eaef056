package io.cacheguard;

import io.cacheguard.Lookup.Step;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.function.BiFunction;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.support.NullValue;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.util.ByteUtils;

/** One cache's side of the protocol: turns lookups into commands, and replies into next steps. */
record Entries<K, V>(
    Cacheguard cacheguard, CacheguardCache cache, CacheSettings settings, SerializationPair<V> codec,
    BiFunction<? super K, ? super V, ? extends Collection<String>> tags) {

  /** Nobody waits for a lease this short, yet its token still stores unless the key is written first. */
  static final Duration NO_WAITERS = Duration.ofMillis(1);

  private static final Log LOG = LogFactory.getLog(Entries.class);

  Lookup<K, V> lookup(K id) {
    return new Lookup<>(id, cache.namespace(), cache.item(id));
  }

  Command lockGet(Lookup<K, V> lookup, Duration lease) {
    Command command = Command.of("CACHE.LOCKGET", lookup.key).option("LEASE", lease);
    if (cache.guard != null && !guardIsOnAnotherNode()) {
      command.add("GUARD", cache.guard.filterFor(lookup.key), lookup.item);
    }
    return settings.budget() == 0 ? command : command.add("BUDGET", cache.budgetName, settings.budget());
  }

  private boolean guardIsOnAnotherNode() {
    return cache.guard != null && cacheguard.transport.cluster && !cache.guard.sharded();
  }

  /** Reads the keys in one trip. With a null lease it only looks. */
  void ask(List<Lookup<K, V>> lookups, Duration lease) {
    List<Command> commands = new ArrayList<>(lookups.size());
    for (Lookup<K, V> lookup : lookups) {
      commands.add(lease == null ? Command.of("CACHE.GET", lookup.key) : lockGet(lookup, lease));
    }
    long sentAt = System.nanoTime();
    accept(lookups, cacheguard.transport.send(commands), sentAt);
  }

  void accept(List<Lookup<K, V>> lookups, List<Reply> replies, long sentAt) {
    CacheguardException failure = null;
    for (int i = 0; i < lookups.size(); i++) {
      try {
        lookups.get(i).asOfNanos = sentAt;
        accept(lookups.get(i), replies.get(i));
      } catch (CacheguardException e) {
        failure = e; // The later replies may hold leases.
      }
    }
    if (failure != null) {
      abort(lookups, null);
      throw failure;
    }
    if (guardIsOnAnotherNode()) {
      checkGuard(lookups.stream().filter(lookup -> lookup.step == Step.LOAD).toList());
    }
  }

  private void accept(Lookup<K, V> lookup, Reply reply) {
    if (reply.isOutage()) {
      cacheguard.warnOfOutage(reply.error());
      lookup.outage = reply.error();
      lookup.step = Step.LOAD_UNCACHED;
      return;
    }
    lookup.step = switch (reply.text()) {
      case "hit", "stale" -> decode(lookup, (byte[]) reply.part(1)) ? Step.DONE : discard(lookup);
      case "absent", "blocked" -> Step.DONE;
      case "miss" -> Step.ASK;
      case "load", "refresh" -> {
        lookup.token = (Long) reply.part(2);
        yield reply.part(1) instanceof byte[] old && decode(lookup, old) ? Step.REFRESH : Step.LOAD;
      }
      case "busy" -> {
        lookup.retryMillis = (Long) reply.part(2);
        yield Step.WAIT;
      }
      default -> throw new CacheguardException("unknown status " + Cacheguard.quote(reply.text()));
    };
  }

  private void checkGuard(List<Lookup<K, V>> misses) {
    List<Reply> replies = cacheguard.transport.send(
        misses.stream().map(miss -> Command.of("GUARD.CHECK", cache.guard.name(), miss.item)).toList());
    for (int i = 0; i < misses.size(); i++) {
      if (replies.get(i).error() == null && replies.get(i).text().equals("blocked")) {
        misses.get(i).step = Step.DONE;
      }
    }
    abort(misses.stream().filter(miss -> miss.step == Step.DONE).toList(), null);
  }

  boolean decode(Lookup<K, V> lookup, byte[] bytes) {
    try {
      V value = codec.read(ByteBuffer.wrap(bytes));
      if (value != null && !(value instanceof NullValue)) {
        lookup.value = value;
        lookup.bytes = bytes;
        return true;
      }
    } catch (RuntimeException e) {
      LOG.debug("Can't read " + Cacheguard.quote(lookup.key), e);
    }
    return false;
  }

  /** Drops what the stock cache, or another version of a class, left under a key. */
  private Step discard(Lookup<K, V> lookup) {
    cache.warnOnce("it held a value that can't be read as the type asked for; such values are loaded again", null);
    return cacheguard.transport.send(Command.of("CACHE.INVALIDATE", lookup.key)).is(1) ? Step.ASK : Step.LOAD_UNCACHED;
  }

  /** Sets a loaded value. Its bytes stay null if it can't be stored. */
  void encode(Lookup<K, V> lookup, V value) {
    lookup.value = value;
    lookup.bytes = null;
    try {
      lookup.bytes = value == null ? null : ByteUtils.getBytes(codec.write(value));
    } catch (RuntimeException e) {
      cache.warnOnce("a value can't be stored as it is, so it is not cached; give the cache a serializer that can", e);
    }
  }

  /** Reports on the leases, and ends those that it can't fill. Returns how many values were stored. */
  int fill(List<Lookup<K, V>> lookups) {
    List<Lookup<K, V>> storable = lookups.stream().filter(lookup -> lookup.token != 0 && isStorable(lookup)).toList();
    try {
      List<Command> commands = storable.stream().map(this::store).toList();
      long sentAt = System.nanoTime();
      List<Reply> replies = Cacheguard.uninterrupted(() -> cacheguard.transport.send(commands));
      int stored = 0;
      for (int i = 0; i < storable.size(); i++) {
        Reply reply = replies.get(i);
        if (!reply.isOutage()) {
          reply.part(0); // A lasting error, such as too many tags, is the caller's.
          storable.get(i).token = 0;
        }
        if (reply.is(1)) {
          storable.get(i).asOfNanos = sentAt; // The server vouches that nothing was invalidated meanwhile.
          stored++;
        }
      }
      return stored;
    } finally {
      abort(lookups, null);
    }
  }

  boolean isStorable(Lookup<K, V> lookup) {
    return lookup.value == null ? cache.isAllowNullValues() : lookup.bytes != null;
  }

  private Command store(Lookup<K, V> lookup) {
    Duration lifetime =
        settings.timeToLive() != null ? settings.timeToLive() : cache.stockLifetime(lookup.id, lookup.value);
    Command command;
    if (lookup.value == null) {
      command = Command.of("CACHE.ABSENT", lookup.key, lookup.token)
          .option("PX", settings.nullTimeToLive() != null ? settings.nullTimeToLive() : lifetime);
    } else {
      command = lookup.token == 0 ? Command.of("CACHE.SET", lookup.key, lookup.bytes)
          : Command.of("CACHE.FILL", lookup.key, lookup.token, lookup.bytes);
      command.option("STALE", settings.stale());
      if (lifetime != null && (lifetime.isZero() || cache.getCacheConfiguration().isTimeToIdleEnabled())) {
        command.add("PERSIST").option("IDLE", lifetime);
      } else {
        command.option("PX", lifetime);
      }
    }
    List<String> own = tags.apply(lookup.id, lookup.value).stream().distinct().toList();
    command.add("TAGS", own.size() + 1, cache.tagOfAll(lookup.namespace));
    own.forEach(tag -> command.add(cacheguard.prefixed(tag)));
    return command;
  }

  void abort(List<Lookup<K, V>> lookups, Duration backoff) {
    List<Command> commands = new ArrayList<>();
    for (Lookup<K, V> lookup : lookups) {
      if (lookup.token != 0) {
        commands.add(Command.of("CACHE.ABORT", lookup.key, lookup.token).option("BACKOFF", backoff));
        lookup.token = 0;
      }
    }
    Cacheguard.uninterrupted(() -> cacheguard.transport.send(commands));
  }

  /** A rebuild that overlaps a transaction has neither its row nor an early add, so writes add on both sides. */
  void addToGuard(Lookup<K, V> lookup) {
    if (cache.guard != null) {
      cacheguard.invalidator.send(List.of(guardAdd(lookup)));
    }
  }

  private Command guardAdd(Lookup<K, V> lookup) {
    return Command.of("GUARD.ADD", cache.guard.filterFor(lookup.key), lookup.item);
  }

  void invalidateNow(Lookup<K, V> lookup) {
    Command invalidate = Command.of("CACHE.INVALIDATE", lookup.key).option("SETTLE", settings.settle());
    cacheguard.invalidator.send(cache.guard == null ? List.of(invalidate) : List.of(guardAdd(lookup), invalidate));
    cacheguard.flights.abandon(lookup.key);
  }

  void invalidate(Lookup<K, V> lookup) {
    if (Transactions.canDefer()) {
      addToGuard(lookup);
    }
    Transactions.afterCommit(() -> invalidateNow(lookup));
  }

  /** Takes the lease for a later put. Readers get the old value for as long as it lasts, and none waits for it. */
  void beginPut(Lookup<K, V> lookup) {
    if (takeOver(lookup, settings.lease()).equals("load")) {
      cacheguard.transport.send(Command.of("CACHE.RENEW", lookup.key, lookup.token, NO_WAITERS.toMillis()));
    }
  }

  /**
   * Stores a value that was written. It fills a lease from before the write, so that of two writers that overlap
   * neither can leave the older value: the key is dropped instead. A transaction can take one just before its commit.
   */
  void put(Lookup<K, V> lookup, V value) {
    addToGuard(lookup);
    if (Transactions.canDefer()) {
      Transactions.aroundCommit(() -> ensureLease(lookup), certain -> finishPut(lookup, value, certain));
    } else if (lookup.token != 0 || value == null) {
      ensureLease(lookup);
      finishPut(lookup, value, true);
    } else {
      encode(lookup, value);
      if (lookup.bytes == null || !cacheguard.transport.send(store(lookup)).is(1)) {
        invalidateNow(lookup);
      }
      cacheguard.flights.abandon(lookup.key);
    }
  }

  private void ensureLease(Lookup<K, V> lookup) {
    if (lookup.token == 0) {
      takeOver(lookup, null);
    }
  }

  /** Voids the leases of others and asks for one. Returns the status. */
  private String takeOver(Lookup<K, V> lookup, Duration stale) {
    Reply reply = cacheguard.transport.send(List.of(
        Command.of("CACHE.INVALIDATE", lookup.key).option("STALE", stale),
        Command.of("CACHE.LOCKGET", lookup.key).option("LEASE", settings.lease()))).get(1);
    String status = reply.error() == null ? reply.text() : "";
    lookup.token = status.equals("load") || status.equals("refresh") ? (Long) reply.part(2) : 0;
    return status;
  }

  private void finishPut(Lookup<K, V> lookup, V value, boolean committed) {
    boolean stored = false;
    try {
      if (committed) {
        addToGuard(lookup);
        encode(lookup, value);
        stored = fill(List.of(lookup)) == 1;
      }
    } finally {
      if (!stored) {
        invalidateNow(lookup);
      }
    }
  }
}
