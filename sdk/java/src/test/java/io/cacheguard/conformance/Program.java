package io.cacheguard.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.cacheguard.Cacheguard;
import io.cacheguard.CacheguardProperties;
import io.cacheguard.FencedLock;
import io.cacheguard.LoadingCache;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.protocol.ProtocolVersion;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.MapConfigurationPropertySource;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import redis.clients.jedis.RedisProtocol;

/** Turns the conformance suite's requests into calls of the library. tests/languages/README.md has the protocol. */
public final class Program {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final PrintStream out;
  private final boolean jedis;
  private final AtomicLong asked = new AtomicLong();
  private final Map<Long, CompletableFuture<JsonNode>> answers = new ConcurrentHashMap<>();
  private volatile RedisConnectionFactory factory;
  private volatile Cacheguard cacheguard;
  private volatile LoadingCache<String, JsonNode> cache;

  private Program(PrintStream out, boolean jedis) {
    this.out = out;
    this.jedis = jedis;
  }

  public static void main(String[] arguments) throws IOException {
    Program program = new Program(new PrintStream(System.out, true, UTF_8), arguments[0].equals("jedis"));
    System.setOut(System.err);
    // Only the library's own warnings may count as its reports.
    ((Logger) LoggerFactory.getLogger("ROOT")).setLevel(Level.OFF);
    ((Logger) LoggerFactory.getLogger("io.cacheguard")).setLevel(Level.WARN);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      program.receive(JSON.readTree(line));
    }
    System.exit(0);
  }

  private void receive(JsonNode message) {
    if (message.has("answer")) {
      answers.getOrDefault(message.get("answer").asLong(), new CompletableFuture<>()).complete(message);
      return;
    }
    new Thread(() -> {
      try {
        send(message, Collections.singletonMap("ok", run(message)));
      } catch (Exception e) {
        send(message, Map.of("error", e.toString()));
      }
    }).start();
  }

  private Object run(JsonNode request) throws Exception {
    String key = request.path("key").asText();
    switch (request.get("op").asText()) {
      case "open" -> open(request);
      case "get" -> {
        return get(request, key);
      }
      case "batch" -> {
        List<String> keys = strings(request.get("keys"));
        Map<String, JsonNode> rows =
            tagged(request).getAllOrLoad(keys, misses -> rows(ask(request, Map.of("keys", misses))));
        return keys.stream().map(rows::get).toList();
      }
      case "write" -> cache.write(key, strings(request.get("tags")), () -> ask(request, Map.of()));
      case "invalidate" -> cache.invalidate(key);
      case "purge" -> cacheguard.purge(request.get("tag").asText());
      case "lock" -> {
        return lock(request, key);
      }
      case "next" -> {
        return cacheguard.next(key);
      }
      default -> throw new IllegalArgumentException("unknown op");
    }
    return true;
  }

  private JsonNode get(JsonNode request, String key) {
    return tagged(request).getOrLoad(key, () -> {
      JsonNode answer = ask(request, Map.of("keys", List.of(key)));
      return answer.has("get") ? get(request, answer.get("get").asText()) : rows(answer).get(key);
    });
  }

  private boolean lock(JsonNode request, String key) throws InterruptedException {
    FencedLock lock = cacheguard.lock(key, Duration.ofMillis(request.get("ttl_ms").asLong()));
    try (FencedLock.Hold hold = lock.tryAcquire(Duration.ofMillis(request.get("wait_ms").asLong()))) {
      if (hold != null) {
        hold.lost().thenRun(() -> send(request, Map.of("lost", true)));
        ask(request, Map.of("fence", Long.toString(hold.fence())));
      }
      return hold != null;
    }
  }

  private LoadingCache<String, JsonNode> tagged(JsonNode request) {
    return cache.withTags(
        (key, row) -> strings(row != null && request.get("tags").isEmpty() ? row.path("tags") : request.get("tags")));
  }

  private void open(JsonNode options) throws Exception {
    if (cacheguard != null) {
      cacheguard.close();
      ((DisposableBean) factory).destroy();
    }
    List<String> nodes = strings(options.get("ports")).stream().map(port -> "127.0.0.1:" + port).toList();
    RedisConfiguration server = switch (options.get("mode").asText()) {
      case "cluster" -> new RedisClusterConfiguration(nodes);
      case "sentinel" -> new RedisSentinelConfiguration("main", Set.copyOf(nodes));
      default -> new RedisStandaloneConfiguration("127.0.0.1", options.get("ports").get(0).asInt());
    };
    boolean resp3 = options.get("resp").asInt() == 3;
    factory = jedis ? jedis(server, resp3) : lettuce(server, resp3);
    ((InitializingBean) factory).afterPropertiesSet();

    Map<String, String> settings = new HashMap<>(Map.of("cacheguard.defaults.key-prefix", ""));
    Map.of("prefix", "prefix", "max_loads", "max-loads", "lifetime_ms", "defaults.time-to-live",
        "absent_ms", "defaults.null-time-to-live", "stale_ms", "defaults.stale", "lease_ms", "defaults.lease",
        "wait_ms", "defaults.max-wait", "guard", "defaults.guard", "sharded", "defaults.sharded-guard",
        "budget", "defaults.budget")
        .forEach((field, setting) -> settings.put("cacheguard." + setting, options.get(field).asText()));
    Binder binder = new Binder(new MapConfigurationPropertySource(settings));
    cacheguard = new Cacheguard(factory, binder.bindOrCreate("cacheguard", CacheguardProperties.class));
    cache = cacheguard.cache("rows", JsonNode.class);
  }

  private static RedisConnectionFactory lettuce(RedisConfiguration server, boolean resp3) {
    ClientOptions.Builder options =
        server instanceof RedisClusterConfiguration ? ClusterClientOptions.builder() : ClientOptions.builder();
    options.timeoutOptions(TimeoutOptions.enabled())
        .protocolVersion(resp3 ? ProtocolVersion.RESP3 : ProtocolVersion.RESP2);
    return new LettuceConnectionFactory(
        server, LettuceClientConfiguration.builder().clientOptions(options.build()).build());
  }

  private static RedisConnectionFactory jedis(RedisConfiguration server, boolean resp3) {
    JedisClientConfiguration client = JedisClientConfiguration.builder()
        .customize(config -> config.protocol(resp3 ? RedisProtocol.RESP3 : null)).usePooling().build();
    if (server instanceof RedisClusterConfiguration cluster) {
      return new JedisConnectionFactory(cluster, client);
    }
    return server instanceof RedisSentinelConfiguration sentinel ? new JedisConnectionFactory(sentinel, client)
        : new JedisConnectionFactory((RedisStandaloneConfiguration) server, client);
  }

  private JsonNode ask(JsonNode request, Map<String, Object> fields) {
    long number = asked.incrementAndGet();
    CompletableFuture<JsonNode> waiting = new CompletableFuture<>();
    answers.put(number, waiting);
    Map<String, Object> question = new HashMap<>(fields);
    question.put("ask", number);
    send(request, question);
    JsonNode answer = waiting.join();
    answers.remove(number);
    if (answer.has("error")) {
      throw new IllegalStateException(answer.get("error").asText());
    }
    return answer;
  }

  private void send(JsonNode request, Map<String, Object> fields) {
    Map<String, Object> message = new HashMap<>(fields);
    message.put("id", request.get("id"));
    out.println(JSON.<JsonNode>valueToTree(message).toString());
  }

  private static Map<String, JsonNode> rows(JsonNode answer) {
    Map<String, JsonNode> rows = new HashMap<>();
    answer.path("rows").properties().stream().filter(row -> !row.getValue().isNull())
        .forEach(row -> rows.put(row.getKey(), row.getValue()));
    return rows;
  }

  private static List<String> strings(JsonNode array) {
    List<String> strings = new ArrayList<>();
    array.forEach(item -> strings.add(item.asText()));
    return strings;
  }
}
