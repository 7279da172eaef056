package io.cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.Flights.Flight;
import io.cacheguard.Lookup.Step;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.util.ReflectionUtils;

/** One call that reads through the cache: it asks, waits, loads and fills until each of its keys has an answer. */
final class Reader<K, V> {
  private static final Log LOG = LogFactory.getLog(Reader.class);
  private static final Duration REFRESH_BACKOFF = Duration.ofSeconds(1);
  private static final Duration LONGEST_RENEWAL = Duration.ofMinutes(1);
  /** A server that dies during a wait may go unnoticed for this long. */
  private static final long LONGEST_WAIT_MILLIS = 5_000;
  /** A transaction holds a database connection, which the loader that it waits for may need. */
  private static final long TRANSACTION_WAIT_MILLIS = 1_000;

  private final Entries<K, V> entries;
  private final Cacheguard cacheguard;
  private final Function<List<K>, Map<K, V>> loader;
  private final boolean refreshInBackground;
  private final LoaderScope scope = LoaderScope.current();
  private final long arrivedAt = System.nanoTime();
  private final long deadline;

  Reader(Entries<K, V> entries, boolean backgroundByDefault, Function<List<K>, Map<K, V>> loader) {
    this.entries = entries;
    this.cacheguard = entries.cacheguard();
    this.loader = loader;
    Boolean background = entries.settings().backgroundRefresh();
    this.refreshInBackground = background != null ? background : backgroundByDefault;
    this.deadline = arrivedAt + entries.settings().maxWait().toNanos();
  }

  static <K, V> Reader<K, V> ofOne(Entries<K, V> entries, boolean backgroundByDefault, Supplier<? extends V> loader) {
    return new Reader<>(entries, backgroundByDefault, ids -> Collections.singletonMap(ids.get(0), loader.get()));
  }

  static CacheguardException waitRanOut(String key) {
    return new CacheguardException("max-wait ran out before " + Cacheguard.quote(key) + " could be loaded");
  }

  /** Serves what this thread's transaction may take from the cache. True if it must load the rest and store nothing. */
  static <K, V> boolean bypasses(Entries<K, V> entries, List<Lookup<K, V>> lookups) {
    if (!Transactions.isActive()) {
      return false;
    }
    if (Transactions.mayWrite()) {
      entries.cache().warnOnce("reads inside a read-write transaction go to the database; use readOnly = true", null);
      return true;
    }
    entries.ask(lookups, null);
    if (lookups.stream().allMatch(lookup -> lookup.step == Step.DONE)) {
      return true;
    }
    boolean snapshot = Transactions.maySeeOldRows();
    if (snapshot) {
      entries.cache().warnOnce("what a transaction loads is stored only at READ COMMITTED", null);
    }
    return snapshot;
  }

  void readAll(List<Lookup<K, V>> lookups) {
    lookups.forEach(lookup -> scope.refuse(lookup.key));
    if (bypasses(entries, lookups)) {
      load(lookups.stream().filter(lookup -> lookup.step != Step.DONE).toList());
    } else {
      resolve(lookups);
    }
  }

  V read(Lookup<K, V> lookup) {
    List<Lookup<K, V>> one = List.of(lookup);
    // Whoever holds a database connection or a permit must not wait for a leader that may need one.
    if (Transactions.isActive() || scope.hasPermit()) {
      readAll(one);
      return lookup.value;
    }
    scope.refuse(lookup.key);
    if (!cacheguard.flights.has(lookup.key)) {
      entries.ask(one, entries.settings().lease());
    }
    while (lookup.step != Step.DONE) {
      Flight own = new Flight(lookup.key, Thread.currentThread());
      Flight flight = lookup.step == Step.REFRESH ? null : cacheguard.flights.join(own);
      if (flight == own) {
        lead(own, lookup);
      } else if (lookup.token != 0 || !follow(cacheguard.flights.await(flight, deadline), lookup)) {
        resolve(one);
      }
    }
    return lookup.value;
  }

  /** Takes a thread for each key that is under way, not for each caller. */
  CompletableFuture<V> readAsync(Lookup<K, V> lookup) {
    scope.refuse(lookup.key);
    Flight own = new Flight(lookup.key, null);
    Flight flight = cacheguard.flights.join(own);
    if (flight == own) {
      return onWorker(lookup, () -> lead(own, lookup));
    }
    // The leader's thread completes the flight, and must not be kept by what the followers do next.
    return flight.outcome().copy().orTimeout(deadline - System.nanoTime(), NANOSECONDS)
        .exceptionallyCompose(timeout -> CompletableFuture.failedFuture(waitRanOut(lookup.key)))
        .thenComposeAsync(outcome -> !follow(outcome, lookup) ? onWorker(lookup, () -> resolve(List.of(lookup)))
            : lookup.step == Step.DONE ? CompletableFuture.completedFuture(lookup.value) : readAsync(lookup),
            cacheguard.workers);
  }

  private CompletableFuture<V> onWorker(Lookup<K, V> lookup, Runnable work) {
    return CompletableFuture.runAsync(work, cacheguard.workers).thenApply(done -> lookup.value);
  }

  private void lead(Flight flight, Lookup<K, V> lookup) {
    try {
      resolve(List.of(lookup));
    } finally {
      cacheguard.flights.finish(flight, lookup.step == Step.DONE || lookup.loaderFailure != null ? lookup : null);
    }
  }

  /** Takes the leader's outcome if it is recent enough. False if this caller has to read by itself. */
  private boolean follow(Lookup<?, ?> outcome, Lookup<K, V> lookup) {
    lookup.step = Step.ASK;
    if (outcome == null || outcome.asOfNanos - arrivedAt <= 0) {
      return true; // The key may have been written since, so share the next flight.
    }
    if (outcome.loaderFailure != null) {
      ReflectionUtils.rethrowRuntimeException(outcome.loaderFailure);
    }
    boolean shared = outcome.value == null || outcome.bytes != null && entries.decode(lookup, outcome.bytes);
    lookup.step = shared ? Step.DONE : Step.LOAD_UNCACHED;
    return shared;
  }

  private void resolve(List<Lookup<K, V>> lookups) {
    try {
      while (true) {
        entries.ask(at(lookups, Step.ASK), entries.settings().lease());
        refresh(at(lookups, Step.REFRESH));
        load(at(lookups, Step.LOAD, Step.LOAD_UNCACHED));
        List<Lookup<K, V>> open = at(lookups, Step.WAIT, Step.ASK);
        if (open.isEmpty()) {
          return;
        }
        long patience = !Transactions.isActive() ? LONGEST_WAIT_MILLIS
            : TRANSACTION_WAIT_MILLIS - NANOSECONDS.toMillis(System.nanoTime() - arrivedAt);
        if (patience <= 0) {
          load(open);
          return;
        }
        // It holds no lease now, so two batches can't wait for each other.
        await(open.get(0), patience);
        open.subList(1, open.size()).forEach(lookup -> lookup.step = Step.ASK);
      }
    } finally {
      entries.abort(lookups, null);
    }
  }

  private List<Lookup<K, V>> at(List<Lookup<K, V>> lookups, Step... steps) {
    List<Step> wanted = List.of(steps);
    return lookups.stream().filter(lookup -> wanted.contains(lookup.step)).toList();
  }

  private void await(Lookup<K, V> lookup, long mostMillis) {
    long sentAt = System.nanoTime();
    long left = NANOSECONDS.toMillis(deadline - sentAt);
    if (left <= 0) {
      throw waitRanOut(lookup.key);
    }
    long wait = cacheguard.transport.waitSlice(Math.min(left, mostMillis));
    Reply reply = cacheguard.transport.block(
        wait, millis -> entries.lockGet(lookup, entries.settings().lease()).add("WAIT", millis, "POOLED"));
    if (reply != null) {
      entries.accept(List.of(lookup), List.of(reply), sentAt);
    }
    // With no connection to spare, or in a back-off, the time has to pass here.
    if (lookup.step == Step.WAIT && NANOSECONDS.toMillis(System.nanoTime() - sentAt) < wait / 2) {
      Cacheguard.sleep(Math.min(lookup.retryMillis, left));
      lookup.step = Step.ASK;
    }
  }

  private void load(List<Lookup<K, V>> misses) {
    if (misses.isEmpty()) {
      return;
    }
    Future<?> renewal = keepLeases(misses);
    try {
      Supplier<Map<K, V>> query = () -> query(misses);
      Map<K, V> rows = misses.stream().anyMatch(miss -> miss.outage != null)
          ? cacheguard.withPermit(scope, misses.get(0).key, deadline, query) : query.get();
      misses.forEach(miss -> entries.encode(miss, rows.get(miss.id)));
      entries.fill(misses);
      misses.forEach(miss -> miss.step = Step.DONE);
    } finally {
      renewal.cancel(false);
    }
  }

  private Map<K, V> query(List<Lookup<K, V>> misses) {
    long startedAt = System.nanoTime();
    for (Lookup<K, V> miss : misses) {
      miss.asOfNanos = startedAt;
      miss.ranLoader = true;
    }
    List<K> ids = misses.stream().map(miss -> miss.id).toList();
    Set<String> keys = misses.stream().map(miss -> miss.key).collect(Collectors.toSet());
    try {
      return scope.enter(keys, LoaderScope.current().hasPermit(), () -> loader.apply(ids));
    } catch (RuntimeException e) {
      // One caller's interrupt is no reason to fail the others.
      if (!Thread.currentThread().isInterrupted() && !isInterruption(e)) {
        misses.forEach(miss -> miss.loaderFailure = e);
      }
      throw e;
    }
  }

  private static boolean isInterruption(Throwable failure) {
    return failure != null && (failure instanceof InterruptedException || isInterruption(failure.getCause()));
  }

  /** Renews until the load ends, but not for ever: a loader that hangs must not block its key. */
  private Future<?> keepLeases(List<Lookup<K, V>> misses) {
    Duration lease = entries.settings().lease();
    List<Command> renewals = misses.stream().filter(miss -> miss.token != 0)
        .map(miss -> Command.of("CACHE.RENEW", miss.key, miss.token, lease.toMillis())).toList();
    long until = System.nanoTime() + Math.max(LONGEST_RENEWAL.toNanos(), deadline - arrivedAt);
    return cacheguard.repeat(lease.dividedBy(3), () -> {
      if (System.nanoTime() - until > 0) {
        misses.forEach(miss -> cacheguard.flights.abandon(miss.key));
        return;
      }
      List<Reply> replies = cacheguard.transport.send(renewals);
      for (int i = 0; i < renewals.size(); i++) {
        if (replies.get(i).is(0)) {
          cacheguard.flights.abandon(renewals.get(i).key());
        }
      }
    });
  }

  private void refresh(List<Lookup<K, V>> due) {
    if (due.isEmpty()) {
      return;
    }
    List<Lookup<K, V>> reloads = due.stream().map(Lookup::handOver).toList();
    due.forEach(lookup -> lookup.step = Step.DONE);
    if (!(refreshInBackground && cacheguard.tryInBackground(() -> reload(reloads))) && reload(reloads)) {
      for (int i = 0; i < due.size(); i++) {
        due.get(i).value = reloads.get(i).value;
        due.get(i).bytes = reloads.get(i).bytes;
      }
    }
  }

  private boolean reload(List<Lookup<K, V>> reloads) {
    try {
      load(reloads);
      // An old value must not outlive a newer one that can't be stored.
      reloads.stream().filter(reload -> !entries.isStorable(reload)).forEach(entries::invalidateNow);
      return true;
    } catch (RuntimeException e) {
      LOG.warn("Could not refresh " + Cacheguard.quote(reloads.get(0).key) + "; its old value stays in use", e);
      return false;
    } finally {
      entries.abort(reloads, REFRESH_BACKOFF);
    }
  }
}
