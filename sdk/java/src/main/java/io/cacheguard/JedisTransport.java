package io.cacheguard;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static redis.clients.jedis.BuilderFactory.RAW_OBJECT;

import java.lang.reflect.Constructor;
import java.net.SocketTimeoutException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.springframework.beans.BeanUtils;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisPipelineException;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.util.ClassUtils;
import redis.clients.jedis.ClusterPipeline;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.CommandObject;
import redis.clients.jedis.Connection;
import redis.clients.jedis.JedisCluster;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.commands.ProtocolCommand;
import redis.clients.jedis.exceptions.JedisDataException;
import redis.clients.jedis.exceptions.JedisRedirectionException;

/** Borrows connections from the application's Jedis pool. Waiters get at most half, so that fills get through. */
final class JedisTransport extends Transport {
  private static final Constructor<? extends CommandArguments> CLUSTER_ARGUMENTS = clusterArguments();

  private final JedisConnectionFactory factory;

  JedisTransport(JedisConnectionFactory factory, CacheguardProperties properties, Executor workers) {
    super(factory.isRedisClusterAware(), waiters(factory, properties.maxWaiters()), factory.getTimeout(), workers);
    this.factory = factory;
  }

  /** Older versions of Jedis route only by a subclass that newer ones don't have. */
  private static Constructor<? extends CommandArguments> clusterArguments() {
    String name = "redis.clients.jedis.ClusterCommandArguments";
    ClassLoader loader = CommandArguments.class.getClassLoader();
    Class<?> type =
        ClassUtils.isPresent(name, loader) ? ClassUtils.resolveClassName(name, loader) : CommandArguments.class;
    return ClassUtils.getConstructorIfAvailable(type.asSubclass(CommandArguments.class), ProtocolCommand.class);
  }

  private static int waiters(JedisConnectionFactory factory, int most) {
    var pool = factory.getPoolConfig();
    return pool == null || pool.getMaxTotal() < 0 ? most : Math.min(most, pool.getMaxTotal() / 2);
  }

  @Override
  List<Reply> exchange(List<Command> commands, long blockMillis) {
    try (RedisConnection connection = factory.getConnection()) {
      if (cluster) {
        return exchange((UnifiedJedis) connection.getNativeConnection(), commands);
      }
      Command first = commands.get(0);
      return commands.size() == 1 ? List.of(reply(() -> connection.execute(first.name(), first.encode())))
          : pipeline(connection, commands);
    } catch (RuntimeException e) {
      return Collections.nCopies(commands.size(), failed(e));
    }
  }

  private List<Reply> pipeline(RedisConnection connection, List<Command> commands) {
    connection.openPipeline();
    commands.forEach(command -> connection.execute(command.name(), command.encode()));
    List<Object> results;
    try {
      results = connection.closePipeline();
    } catch (RedisPipelineException e) {
      results = e.getPipelineResult();
      if (results.size() != commands.size()) {
        throw e;
      }
    }
    return results.stream()
        .map(result -> result instanceof RuntimeException e ? failed(e) : reply(() -> result)).toList();
  }

  /** The cluster client retries a dead node for seconds, so where it can, a command goes straight to its node. */
  private List<Reply> exchange(UnifiedJedis jedis, List<Command> commands) {
    List<Reply> direct = jedis instanceof JedisCluster nodes ? sendOnce(nodes, commands) : null;
    List<Reply> replies = new ArrayList<>();
    for (Command command : commands) {
      Reply reply = direct == null ? null : direct.get(replies.size());
      if (reply == null || reply.error() != null && reply.error().contains(JedisRedirectionException.class)) {
        reply = reply(() -> jedis.executeCommand(new CommandObject<>(arguments(command), RAW_OBJECT)));
      } else if (reply.isOutage()) {
        refreshTopology(() -> jedis.exists(command.key())); // Its retries look for the node's successor.
      }
      replies.add(reply);
    }
    return replies;
  }

  private List<Reply> sendOnce(JedisCluster jedis, List<Command> commands) {
    try {
      if (commands.size() == 1) {
        int slot = ClusterSlotHashUtil.calculateSlot(commands.get(0).encode()[0]);
        try (Connection node = jedis.getConnectionFromSlot(slot)) {
          return List.of(reply(() -> node.executeCommand(arguments(commands.get(0)))));
        }
      }
      List<? extends Supplier<Object>> responses;
      try (ClusterPipeline pipeline = jedis.pipelined()) {
        responses = commands.stream().map(command -> pipeline.sendCommand(arguments(command))).toList();
      }
      return responses.stream().map(this::reply).toList();
    } catch (RuntimeException e) {
      return Collections.nCopies(commands.size(), failed(e));
    }
  }

  private static CommandArguments arguments(Command command) {
    ProtocolCommand keyword = () -> command.name().getBytes(US_ASCII);
    byte[][] encoded = command.encode();
    return BeanUtils.instantiateClass(CLUSTER_ARGUMENTS, keyword)
        .key(encoded[0]).addObjects((Object[]) Arrays.copyOfRange(encoded, 1, encoded.length));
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
