package io.cacheguard;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.LongFunction;

/** Sends commands through the application's Redis client. Failures come back as replies. */
abstract class Transport implements AutoCloseable {
  private static final long REST_NANOS = Duration.ofSeconds(1).toNanos();

  final boolean cluster;
  final Executor workers;
  private final AtomicBoolean refreshing = new AtomicBoolean();
  private final Semaphore spareConnections;
  private final long longestWaitMillis;
  private volatile Timeout lastTimeout;

  private record Timeout(Reply reply, long atNanos) {}

  Transport(boolean cluster, int spareConnections, long clientTimeoutMillis, Executor workers) {
    this.workers = workers;
    this.cluster = cluster;
    this.spareConnections = new Semaphore(spareConnections);
    // The client gives up on a reply after its own timeout, even one that the server holds back.
    this.longestWaitMillis = clientTimeoutMillis > 0 ? Math.max(1, clientTimeoutMillis / 2) : 30_000;
  }

  /** Pipelines the commands. If they may block, it uses a connection that nothing else is using. */
  abstract List<Reply> exchange(List<Command> commands, long blockMillis);

  @Override
  public void close() {}

  Reply send(Command command) {
    return send(List.of(command)).get(0);
  }

  List<Reply> send(List<Command> commands) {
    Timeout timeout = lastTimeout;
    if (timeout != null && System.nanoTime() - timeout.atNanos < REST_NANOS) {
      return Collections.nCopies(commands.size(), timeout.reply);
    }
    return commands.isEmpty() ? List.of() : exchange(commands, 0);
  }

  /** Lets a command block for up to that long, which it is told. Null if no connection is spare. */
  Reply block(long millis, LongFunction<Command> command) {
    if (!spareConnections.tryAcquire()) {
      return null;
    }
    try {
      long wait = waitSlice(millis);
      return exchange(List.of(command.apply(wait)), wait).get(0);
    } finally {
      spareConnections.release();
    }
  }

  long waitSlice(long millis) {
    return Math.max(1, Math.min(millis, longestWaitMillis));
  }

  /** Has the client look at the cluster's slots again soon, unless it is about to. */
  void refreshTopology(Runnable refresh) {
    if (refreshing.compareAndSet(false, true)) {
      CompletableFuture.runAsync(refresh, CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS, workers))
          .whenComplete((done, failure) -> refreshing.set(false));
    }
  }

  /** Fails calls at once for a while, so that a silent server doesn't tie up every thread. */
  void timedOut(Reply reply) {
    if (!cluster) { // The other nodes may be well.
      lastTimeout = new Timeout(reply, System.nanoTime());
    }
  }
}
