package io.cacheguard;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** Sends the commands that follow a write, and retries those that an outage stopped. */
final class Invalidator {
  static final String PURGE = "CACHE.PURGE";

  private static final Log LOG = LogFactory.getLog(Invalidator.class);
  private static final Duration RETRY_FOR = Duration.ofMinutes(5);
  private static final int MAX_PENDING = 100_000;

  private final Transport transport;
  /** Each list of commands, with the time of its last failure outside a retry. */
  private final Map<List<Command>, Long> pending = new ConcurrentHashMap<>();

  Invalidator(Transport transport) {
    this.transport = transport;
  }

  /** Sends the commands in order. An outage is logged and not thrown, because the write has happened. */
  void send(List<Command> commands) {
    // A page that loads before a pending invalidation lands is built from the old row, so the purge is repeated.
    boolean repeat = isPurge(commands) && !pending.isEmpty();
    CacheguardException error = attempt(commands);
    if (error == null) {
      if (repeat && pending.size() < MAX_PENDING) {
        pending.put(commands, System.nanoTime());
      }
      return;
    }
    if (!error.isOutage()) {
      throw error;
    }
    if (pending.size() >= MAX_PENDING) {
      LOG.error("Dropped " + describe(commands) + ": too many are waiting for Redis");
    } else if (pending.put(commands, System.nanoTime()) == null) {
      LOG.warn("Will retry " + describe(commands) + ": " + error.getMessage());
    }
  }

  /** Purges go last, and stay for as long as anything else does. */
  void retry() {
    long now = System.nanoTime();
    pending.forEach((commands, failedAt) -> {
      if (!isPurge(commands)) {
        retry(commands, failedAt, now, false);
      }
    });
    Map<List<Command>, Long> left = new HashMap<>(pending);
    boolean repeat = !pending.keySet().stream().allMatch(Invalidator::isPurge);
    left.forEach((commands, failedAt) -> {
      if (isPurge(commands)) {
        retry(commands, failedAt, now, repeat);
      }
    });
  }

  private void retry(List<Command> commands, long failedAt, long now, boolean repeat) {
    CacheguardException error = attempt(commands);
    boolean expired = now - failedAt > RETRY_FOR.toNanos();
    if ((error == null && !repeat || expired) && pending.remove(commands, failedAt) && error != null) {
      LOG.error("Gave up on " + describe(commands) + ": " + error.getMessage());
    }
  }

  /** Makes a last attempt. */
  void close() {
    retry();
    pending.keySet().forEach(commands -> LOG.error("Gave up on " + describe(commands) + " at shutdown"));
  }

  private CacheguardException attempt(List<Command> commands) {
    CacheguardException failure = null;
    for (Command command : commands) {
      // In a cluster a purge blocks its connection until every node has it.
      boolean blocks = transport.cluster && command.name().equals(PURGE);
      Reply reply = Cacheguard.uninterrupted(() -> {
        Reply own = blocks ? transport.block(2_000, wait -> command) : null;
        return own != null ? own : transport.send(command);
      });
      // One failure must not keep the other commands back.
      failure = failure == null ? reply.error() : failure;
    }
    return failure;
  }

  private static boolean isPurge(List<Command> commands) {
    return commands.get(0).name().equals(PURGE);
  }

  private static String describe(List<Command> commands) {
    return commands.stream().map(c -> c.name() + " " + Cacheguard.quote(c.key())).toList().toString();
  }
}
