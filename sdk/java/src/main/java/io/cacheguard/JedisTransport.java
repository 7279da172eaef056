package io.cacheguard;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static redis.clients.jedis.BuilderFactory.RAW_OBJECT;

import java.net.SocketTimeoutException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.ClusterCommandArguments;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.CommandObject;
import redis.clients.jedis.Connection;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.JedisCluster;
import redis.clients.jedis.commands.ProtocolCommand;
import redis.clients.jedis.exceptions.JedisDataException;
import redis.clients.jedis.exceptions.JedisRedirectionException;
import redis.clients.jedis.util.JedisClusterCRC16;

/** Borrows connections from the application's Jedis pool. Waiters get at most half, so that fills get through. */
final class JedisTransport extends Transport {
  private final JedisConnectionFactory factory;

  JedisTransport(JedisConnectionFactory factory, CacheguardProperties properties, Executor workers) {
    super(factory.isRedisClusterAware(), waiters(factory, properties.maxWaiters()), factory.getTimeout(), workers);
    this.factory = factory;
  }

  private static int waiters(JedisConnectionFactory factory, int most) {
    var pool = factory.getPoolConfig();
    return pool == null || pool.getMaxTotal() < 0 ? most : Math.min(most, pool.getMaxTotal() / 2);
  }

  @Override
  List<Reply> exchange(List<Command> commands, long blockMillis) {
    try (RedisConnection connection = factory.getConnection()) {
      if (connection.getNativeConnection() instanceof Jedis jedis) {
        return commands.size() == 1
            ? List.of(reply(() -> jedis.sendCommand(keyword(commands.get(0)), commands.get(0).encode())))
            : pipeline(jedis.pipelined(), commands);
      }
      return exchange((JedisCluster) connection.getNativeConnection(), commands);
    } catch (RuntimeException e) {
      return Collections.nCopies(commands.size(), failed(e));
    }
  }

  /** JedisCluster retries a dead node for seconds, so a command goes through it only to follow a redirection. */
  private List<Reply> exchange(JedisCluster jedis, List<Command> commands) {
    List<Reply> replies = new ArrayList<>();
    try {
      replies.addAll(commands.size() > 1 ? pipeline(jedis.pipelined(), commands) : List.of(reply(() -> {
        try (Connection node = jedis.getConnectionFromSlot(JedisClusterCRC16.getSlot(commands.get(0).key()))) {
          return node.executeCommand(arguments(commands.get(0)));
        }
      })));
    } catch (RuntimeException e) {
      replies.addAll(Collections.nCopies(commands.size(), failed(e)));
    }
    for (int i = 0; i < replies.size(); i++) {
      Command command = commands.get(i);
      CacheguardException error = replies.get(i).error();
      if (error != null && error.contains(JedisRedirectionException.class)) {
        replies.set(i, reply(() -> jedis.executeCommand(new CommandObject<>(arguments(command), RAW_OBJECT))));
      } else if (replies.get(i).isOutage()) {
        refreshTopology(() -> jedis.exists(command.key())); // Its retries look for the node's successor.
      }
    }
    return replies;
  }

  private List<Reply> pipeline(AbstractPipeline pipeline, List<Command> commands) {
    List<? extends Supplier<Object>> responses;
    try (pipeline) {
      responses = commands.stream().map(command -> pipeline.sendCommand(arguments(command))).toList();
    }
    return responses.stream().map(this::reply).toList();
  }

  private CommandArguments arguments(Command command) {
    byte[][] encoded = command.encode();
    var arguments = cluster
        ? new ClusterCommandArguments(keyword(command)) : new CommandArguments(keyword(command));
    return arguments.key(encoded[0]).addObjects((Object[]) Arrays.copyOfRange(encoded, 1, encoded.length));
  }

  private static ProtocolCommand keyword(Command command) {
    return () -> command.name().getBytes(US_ASCII);
  }

  private Reply reply(Supplier<Object> response) {
    try {
      Object value = response.get();
      return new Reply(value instanceof List<?> parts ? parts : Collections.singletonList(value), null);
    } catch (RuntimeException e) {
      return failed(e);
    }
  }

  private Reply failed(RuntimeException failure) {
    Reply reply = Reply.failed(CacheguardException.of(failure, JedisDataException.class));
    if (reply.error().contains(SocketTimeoutException.class)) {
      timedOut(reply);
    }
    return reply;
  }
}
