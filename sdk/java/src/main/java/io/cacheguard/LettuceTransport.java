package io.cacheguard;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.RedisReadOnlyException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Opens its own connections from the application's Lettuce client: one to share, and some to wait on. */
final class LettuceTransport extends Transport {
  private static final long REDIAL_NANOS = Duration.ofMillis(100).toNanos();

  private final LettuceConnectionFactory factory;
  private final Duration timeout;
  private final Link shared;
  private final Deque<Link> idle = new ConcurrentLinkedDeque<>();

  LettuceTransport(LettuceConnectionFactory factory, CacheguardProperties properties, Executor workers) {
    super(factory.isClusterAware(), properties.maxWaiters(), factory.getTimeout(), workers);
    this.factory = factory;
    this.timeout = properties.timeout();
    this.shared = new Link();
    // A cold JVM is slow to connect, which must not look like an outage to the first readers.
    shared.connection.handle((connection, failure) -> true).completeOnTimeout(false, 10_000, MILLISECONDS).join();
  }

  @Override
  List<Reply> exchange(List<Command> commands, long blockMillis) {
    Link link = blockMillis == 0 ? shared : Objects.requireNonNullElseGet(idle.pollFirst(), Link::new);
    long deadline = System.nanoTime() + timeout.toNanos() + MILLISECONDS.toNanos(blockMillis);
    List<Future<List<Object>>> sent = new ArrayList<>(commands.size());
    List<Reply> replies = new ArrayList<>(commands.size());
    try {
      StatefulConnection<byte[], byte[]> connection = link.open();
      commands.forEach(command -> sent.add(dispatch(connection, command)));
      for (Future<List<Object>> future : sent) {
        try {
          replies.add(new Reply(future.get(deadline - System.nanoTime(), NANOSECONDS), null));
        } catch (ExecutionException | CancellationException | TimeoutException e) {
          future.cancel(false); // Or Lettuce would send it once it has reconnected.
          replies.add(failed(link, e));
        }
      }
      return replies;
    } catch (ExecutionException | TimeoutException | RuntimeException e) {
      return Collections.nCopies(commands.size(), failed(link, e));
    } catch (InterruptedException e) {
      if (link != shared) {
        link.close(); // Takes the waiter out of the server's queue.
      }
      return Collections.nCopies(commands.size(), Reply.failed(CacheguardException.interrupted(e)));
    } finally {
      if (link != shared) {
        idle.addFirst(link);
      }
    }
  }

  private static Future<List<Object>> dispatch(StatefulConnection<byte[], byte[]> connection, Command command) {
    byte[][] encoded = command.encode();
    var arguments = new CommandArgs<>(ByteArrayCodec.INSTANCE).addKey(encoded[0]);
    for (int i = 1; i < encoded.length; i++) {
      arguments.add(encoded[i]);
    }
    var future = new AsyncCommand<>(
        new io.lettuce.core.protocol.Command<>(new Keyword(command.name()), new FlatOutput(), arguments));
    connection.dispatch(future);
    return future;
  }

  private Reply failed(Link link, Exception failure) {
    Reply reply = Reply.failed(CacheguardException.of(failure, RedisCommandExecutionException.class));
    boolean silent = failure instanceof TimeoutException || failure.getCause() instanceof RedisCommandTimeoutException;
    if (silent && link == shared) {
      timedOut(reply);
    }
    if ((silent || failure.getCause() instanceof RedisReadOnlyException) && (link != shared || !cluster)) {
      link.close(); // The next dial asks the Sentinels, or DNS, again.
    }
    // By default Lettuce never looks for the successor of a dead node.
    if (cluster && reply.isOutage()) {
      refreshTopology(() -> ((RedisClusterClient) factory.getRequiredNativeClient()).refreshPartitions());
    }
    return reply;
  }

  @Override
  public void close() {
    shared.close();
    idle.forEach(Link::close);
  }

  /** A connection that is dialled again on demand. Lettuce's own reconnection holds commands back for long. */
  private final class Link {
    private volatile CompletableFuture<StatefulConnection<byte[], byte[]>> connection;
    private long dialledAtNanos;

    Link() {
      dial();
    }

    StatefulConnection<byte[], byte[]> open() throws ExecutionException, InterruptedException, TimeoutException {
      if (isBroken()) {
        synchronized (this) {
          if (isBroken() && (this != shared || System.nanoTime() - dialledAtNanos > REDIAL_NANOS)) {
            close();
            dial();
          }
        }
      }
      return connection.get(timeout.toNanos(), NANOSECONDS);
    }

    private boolean isBroken() {
      var current = connection;
      return current.isDone() && (current.isCompletedExceptionally() || !current.join().isOpen());
    }

    private void dial() {
      dialledAtNanos = System.nanoTime();
      connection = CompletableFuture.supplyAsync(() -> {
        if (factory.getRequiredNativeClient() instanceof RedisClusterClient client) {
          return client.connect(ByteArrayCodec.INSTANCE);
        }
        var opened = ((RedisClient) factory.getRequiredNativeClient()).connect(ByteArrayCodec.INSTANCE);
        opened.addListener(new RedisConnectionStateListener() {
          @Override
          public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
            closeOnce(handler); // Fails the commands that are under way.
          }
        });
        return opened;
      }, workers);
    }

    synchronized void close() {
      connection.thenAccept(opened -> closeOnce((RedisChannelHandler<?, ?>) opened));
      connection = CompletableFuture.failedFuture(new IllegalStateException("the connection was closed"));
    }

    private static void closeOnce(RedisChannelHandler<?, ?> handler) {
      if (!handler.isClosed()) {
        handler.closeAsync();
      }
    }
  }

  private record Keyword(String name) implements ProtocolKeyword {
    @Override
    public byte[] getBytes() {
      return name.getBytes(US_ASCII);
    }

    @Override
    public String toString() {
      return name;
    }
  }

  private static final class FlatOutput extends CommandOutput<byte[], byte[], List<Object>> {
    FlatOutput() {
      super(ByteArrayCodec.INSTANCE, new ArrayList<>(3));
    }

    @Override
    public void set(ByteBuffer bytes) {
      output.add(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long number) {
      output.add(number);
    }
  }
}
