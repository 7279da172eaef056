package io.cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.fasterxml.jackson.databind.node.TextNode;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.CacheManager;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.core.ResolvableType;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** The bean that gives out caches, locks and sequence numbers. */
public final class Cacheguard implements AutoCloseable {
  private static final Log LOG = LogFactory.getLog(Cacheguard.class);
  private static final long OUTAGE_WARNING_NANOS = Duration.ofSeconds(10).toNanos();

  final RedisConnectionFactory factory;
  final CacheguardProperties properties;
  final ExecutorService workers = Executors.newCachedThreadPool(daemons("cacheguard-"));
  final ScheduledThreadPoolExecutor timer = new ScheduledThreadPoolExecutor(1, daemons("cacheguard-timer-"));
  final Transport transport;
  final Invalidator invalidator;
  final Flights flights = new Flights();
  final Map<FencedLock.Holder, FencedLock.Hold> holds = new ConcurrentHashMap<>();

  private final Supplier<CacheManager> cacheManager;
  private final Semaphore uncachedLoads;
  private final Semaphore backgroundLoads = new Semaphore(64);
  private final AtomicLong nextOutageWarning = new AtomicLong(System.nanoTime());

  /** For use without auto-configuration. The factory is Lettuce's or Jedis's, and has been started. */
  public Cacheguard(RedisConnectionFactory factory, CacheguardProperties properties) {
    this(factory, properties, () -> null);
  }

  Cacheguard(RedisConnectionFactory factory, CacheguardProperties properties, Supplier<CacheManager> cacheManager) {
    this.factory = factory;
    this.properties = properties;
    this.cacheManager = cacheManager;
    if (factory instanceof LettuceConnectionFactory lettuce) {
      transport = new LettuceTransport(lettuce, properties, workers);
    } else if (factory instanceof JedisConnectionFactory jedis) {
      transport = new JedisTransport(jedis, properties, workers);
    } else {
      throw new IllegalArgumentException("cacheguard needs Lettuce or Jedis, not " + factory.getClass().getName());
    }
    uncachedLoads = new Semaphore(properties.maxLoads(), true);
    invalidator = new Invalidator(transport);
    timer.setRemoveOnCancelPolicy(true);
    repeat(Duration.ofMillis(200), invalidator::retry);
  }

  /** The cache of that name, with the settings that {@code @Cacheable} would get. */
  public <K, V> LoadingCache<K, V> cache(String name, Class<V> type) {
    return cache(name, ResolvableType.forClass(type));
  }

  /** The same for a generic type, such as a list. */
  public <K, V> LoadingCache<K, V> cache(String name, ParameterizedTypeReference<V> type) {
    return cache(name, ResolvableType.forType(type));
  }

  private <K, V> LoadingCache<K, V> cache(String name, ResolvableType type) {
    CacheguardCache cache = cacheManager.get() instanceof CacheguardCacheManager manager
        && manager.getCache(name) instanceof CacheguardCache managed ? managed : new CacheguardCache(this, name);
    return new LoadingCache<>(cache.entries(type));
  }

  /** Drops every entry with the tag. In a transaction it does so after the commit. */
  public void purge(String tag) {
    String prefixed = prefixed(tag);
    Transactions.purgeAfterCommit(() -> purgeNow(prefixed, properties.longestSettle()));
  }

  void purgeNow(String tag, Duration settle) {
    invalidator.send(List.of(Command.of(Invalidator.PURGE, tag).option("SETTLE", settle)));
  }

  /** A lock that a dead holder keeps for up to 30 seconds. */
  public FencedLock lock(String name) {
    return lock(name, Duration.ofSeconds(30));
  }

  /** A lock that a dead holder keeps for up to {@code ttl}. */
  public FencedLock lock(String name, Duration ttl) {
    return new FencedLock(this, prefixed(name), ttl);
  }

  /** Creates a sequence with the options of {@code SEQ.CREATE}. False if it exists. */
  public boolean createSequence(String name, String... options) {
    return transport.send(Command.of("SEQ.CREATE", prefixed(name)).add((Object[]) options)).text().equals("1");
  }

  /** The sequence's next number. It is text, since a sequence may have a prefix or a date. */
  public String next(String sequence) {
    return transport.send(Command.of("SEQ.NEXT", prefixed(sequence))).text();
  }

  @Override
  public void close() {
    timer.shutdownNow();
    invalidator.close();
    transport.close();
    workers.shutdown();
  }

  String prefixed(String name) {
    return properties.prefix() + Objects.requireNonNull(name, "a name or a tag is null");
  }

  /** Runs a task on a worker at each interval, one run at a time, so that a slow one delays no other. */
  Future<?> repeat(Duration interval, Runnable task) {
    AtomicBoolean running = new AtomicBoolean();
    return timer.scheduleWithFixedDelay(() -> {
      if (running.compareAndSet(false, true)) {
        workers.execute(() -> runThen(task, () -> running.set(false)));
      }
    }, interval.toNanos(), interval.toNanos(), NANOSECONDS);
  }

  boolean tryInBackground(Runnable load) {
    if (!backgroundLoads.tryAcquire()) {
      return false;
    }
    workers.execute(() -> runThen(load, backgroundLoads::release));
    return true;
  }

  /** Runs a load that no lease limits. A nested read is part of its loader, and a pool limits transactions. */
  <T> T withPermit(LoaderScope scope, String key, long deadline, Supplier<T> load) {
    if (scope.hasPermit() || Transactions.isActive()) {
      return load.get();
    }
    try {
      if (!uncachedLoads.tryAcquire(deadline - System.nanoTime(), NANOSECONDS)) {
        throw Reader.waitRanOut(key);
      }
    } catch (InterruptedException e) {
      throw CacheguardException.interrupted(e);
    }
    try {
      return scope.enter(Set.of(), true, load);
    } finally {
      uncachedLoads.release();
    }
  }

  void warnOfOutage(CacheguardException outage) {
    long due = nextOutageWarning.get();
    long now = System.nanoTime();
    if (now - due >= 0 && nextOutageWarning.compareAndSet(due, now + OUTAGE_WARNING_NANOS)) {
      LOG.warn("Reading from the database, " + properties.maxLoads() + " loads at a time: " + outage.getMessage());
    }
  }

  /** Lets an interrupted thread end its leases and locks. */
  static <T> T uninterrupted(Supplier<T> call) {
    boolean interrupted = Thread.interrupted();
    try {
      return call.get();
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  static void sleep(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      throw CacheguardException.interrupted(e);
    }
  }

  /** Keeps a key from passing for a line of the log. */
  static String quote(Object text) {
    return TextNode.valueOf(text.toString()).toString();
  }

  private static void runThen(Runnable task, Runnable last) {
    try {
      task.run();
    } finally {
      last.run();
    }
  }

  private static CustomizableThreadFactory daemons(String prefix) {
    CustomizableThreadFactory threads = new CustomizableThreadFactory(prefix);
    threads.setDaemon(true);
    return threads;
  }
}
