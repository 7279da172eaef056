package io.cacheguard;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import org.springframework.util.Assert;

/** A lock across all instances. It is re-entrant in its thread, and a watchdog renews it while it is held. */
public final class FencedLock implements Lock {
  private static final Duration FOR_EVER = Duration.ofDays(3650);

  private final Cacheguard cacheguard;
  private final String key;
  private final Duration ttl;

  record Holder(String key, Thread thread) {}

  FencedLock(Cacheguard cacheguard, String key, Duration ttl) {
    Assert.isTrue(ttl.toMillis() > 0, "a lock's ttl must be at least 1ms");
    this.cacheguard = cacheguard;
    this.key = key;
    this.ttl = ttl;
  }

  /** Waits for the lock. Close the hold to release it. */
  public Hold acquire() throws InterruptedException {
    return tryAcquire(FOR_EVER);
  }

  /** Waits that long at most. Null means that someone else held it; an outage that lasts is thrown. */
  public Hold tryAcquire(Duration wait) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    Hold hold = cacheguard.holds.get(holder());
    if (hold != null) {
      hold.throwIfLost();
      hold.depth++;
      return hold;
    }
    String owner = UUID.randomUUID().toString();
    try {
      hold = request(owner, System.nanoTime() + (wait.compareTo(FOR_EVER) < 0 ? wait : FOR_EVER).toNanos());
    } catch (InterruptedException | RuntimeException e) {
      release(owner); // The grant may have been on its way.
      throw e;
    }
    if (hold != null) {
      cacheguard.holds.put(holder(), hold);
    }
    return hold;
  }

  private Hold request(String owner, long deadline) throws InterruptedException {
    Transport transport = cacheguard.transport;
    while (true) {
      // With the same owner, this also confirms a grant that came during the wait, and restarts its ttl.
      long sentAt = System.nanoTime();
      Reply reply = transport.send(acquireCommand(owner));
      if (!Thread.currentThread().isInterrupted() && !reply.isOutage() && reply.part(0) instanceof Long fence) {
        return new Hold(owner, fence, sentAt);
      }
      long left = NANOSECONDS.toMillis(deadline - System.nanoTime());
      if (left <= 0 && !Thread.currentThread().isInterrupted()) {
        reply.part(0); // Throws an outage: null would say that someone holds the lock.
        return null;
      }
      reply = transport.block(left, millis -> acquireCommand(owner).add("WAIT", millis));
      if (reply == null || reply.error() != null || Thread.currentThread().isInterrupted()) {
        Thread.sleep(Math.max(0, Math.min(left, 50)));
      }
    }
  }

  private Command acquireCommand(String owner) {
    return Command.of("LOCK.ACQUIRE", key, owner, ttl.toMillis());
  }

  private Reply release(String owner) {
    return Cacheguard.uninterrupted(() -> cacheguard.transport.send(Command.of("LOCK.RELEASE", key, owner)));
  }

  private Holder holder() {
    return new Holder(key, Thread.currentThread());
  }

  /** This thread's hold, for its fence. */
  public Hold hold() {
    Hold hold = cacheguard.holds.get(holder());
    if (hold == null) {
      throw new IllegalMonitorStateException("this thread doesn't hold " + Cacheguard.quote(key));
    }
    return hold;
  }

  @Override
  public void lock() {
    tryUninterruptibly(FOR_EVER);
  }

  @Override
  public void lockInterruptibly() throws InterruptedException {
    acquire();
  }

  @Override
  public boolean tryLock() {
    return tryUninterruptibly(Duration.ZERO);
  }

  @Override
  public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
    return tryAcquire(Duration.ofNanos(unit.toNanos(time))) != null;
  }

  private boolean tryUninterruptibly(Duration wait) {
    try {
      return tryAcquire(wait) != null;
    } catch (InterruptedException e) {
      try {
        return tryUninterruptibly(wait);
      } finally {
        Thread.currentThread().interrupt();
      }
    }
  }

  @Override
  public void unlock() {
    hold().close();
  }

  @Override
  public Condition newCondition() {
    throw new UnsupportedOperationException("a FencedLock has no conditions");
  }

  /** One thread's hold of the lock. */
  public final class Hold implements AutoCloseable {
    private final Holder holder = holder();
    private final CompletableFuture<Void> lost = new CompletableFuture<>();
    private final String owner;
    private final long fence;
    private final Future<?> watchdog;
    private Future<?> expiry;
    private int depth = 1;
    private boolean released;

    private Hold(String owner, long fence, long sentAt) {
      this.owner = owner;
      this.fence = fence;
      renewed(sentAt);
      watchdog = cacheguard.repeat(ttl.dividedBy(3), this::renew);
    }

    /** Higher than that of every earlier hold. Have the database refuse a write with a lower one. */
    public long fence() {
      return fence;
    }

    /** Completes when a renewal is refused, or when none gets through within the ttl. */
    public CompletionStage<Void> lost() {
      return lost.minimalCompletionStage();
    }

    private void renew() {
      long sentAt = System.nanoTime();
      Reply reply = cacheguard.transport.send(Command.of("LOCK.RENEW", key, owner, ttl.toMillis()));
      if (reply.is(1)) {
        renewed(sentAt);
      } else if (reply.is(0)) {
        lose();
      }
    }

    private synchronized void renewed(long sentAt) {
      if (expiry != null) {
        expiry.cancel(false);
      }
      long left = ttl.toMillis() - NANOSECONDS.toMillis(System.nanoTime() - sentAt);
      expiry = released ? expiry : cacheguard.timer.schedule(this::lose, left, MILLISECONDS);
    }

    private synchronized void lose() {
      if (!released) {
        lost.completeAsync(() -> null, cacheguard.workers);
        stop();
      }
    }

    /** Returns whether it was still held. */
    private synchronized boolean stop() {
      boolean held = !released;
      released = true;
      expiry.cancel(false);
      if (watchdog != null) {
        watchdog.cancel(false);
      }
      return held;
    }

    private synchronized void throwIfLost() {
      if (released) {
        throw lostError();
      }
    }

    private CacheguardException lostError() {
      return new CacheguardException("the lock " + Cacheguard.quote(key) + " was lost while it was held");
    }

    /** Releases the lock, unless this thread took it more often. Throws if it had been lost. */
    @Override
    public void close() {
      if (depth == 0 || --depth > 0) {
        return;
      }
      cacheguard.holds.remove(holder);
      boolean held = stop();
      // If Redis is out of reach, the ttl frees the lock.
      if (release(owner).is(0) || !held) {
        lost.complete(null);
        throw lostError();
      }
    }
  }
}
