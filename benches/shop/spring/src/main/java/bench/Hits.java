package bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import io.cacheguard.Cacheguard;
import io.cacheguard.CacheguardProperties;
import io.cacheguard.LoadingCache;
import io.lettuce.core.RedisClient;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.IntegerOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.MapConfigurationPropertySource;
import org.springframework.boot.logging.LogLevel;
import org.springframework.boot.logging.LoggingSystem;
import org.springframework.data.redis.connection.lettuce.LettuceConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import shop.Product;

/** Prints, for 1 and 64 callers, the nanoseconds of a guarded hit and of Lettuce's own GET with Jackson. */
final class Hits {
  private static final int KEYS = 256;
  private static final int CALLS_PER_ROUND = 1280;
  private static final long PHASE_NANOS = 2_000_000_000L;

  private interface Read {
    Product get(long id) throws IOException;
  }

  private Hits() {}

  public static void main(String[] arguments) throws Exception {
    LoggingSystem.get(Hits.class.getClassLoader()).setLogLevel(null, LogLevel.WARN);
    var factory =
        new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration(System.getenv("REDIS_URL")));
    factory.afterPropertiesSet();
    var settings = new Binder(new MapConfigurationPropertySource(Map.of("cacheguard.defaults.guard", "ids")));
    ExecutorService threads = Executors.newFixedThreadPool(64);
    try (var cacheguard = new Cacheguard(factory, settings.bindOrCreate("cacheguard", CacheguardProperties.class));
        var connection = ((RedisClient) factory.getRequiredNativeClient()).connect(ByteArrayCodec.INSTANCE);
        var admin = (LettuceConnection) factory.getConnection()) {
      LoadingCache<Long, Product> products = cacheguard.cache("products", Product.class);
      var plain = connection.sync();
      ObjectMapper json = new ObjectMapper();
      for (long id = 0; id < KEYS; id++) {
        Product product = new Product(id, "product-" + id, "Product " + id, 7, 1000);
        products.put(id, product);
        plain.setex(plainKey(id), 3600, json.writeValueAsBytes(product));
      }
      admin.execute("GUARD.ARM", new IntegerOutput<>(ByteArrayCodec.INSTANCE), "ids".getBytes(UTF_8));

      ObjectReader reader = json.readerFor(Product.class);
      List<Read> sides =
          List.of(id -> products.getOrLoad(id, () -> null), id -> reader.readValue(plain.get(plainKey(id))));
      // These warm the JIT up.
      compare(threads, 64, sides);
      compare(threads, 1, sides);
      System.out.println(compare(threads, 1, sides));
      System.out.println(compare(threads, 64, sides));
    } finally {
      threads.shutdown();
      factory.destroy();
    }
  }

  private static byte[] plainKey(long id) {
    return ("plain:" + id).getBytes(UTF_8);
  }

  private static String compare(ExecutorService threads, int callers, List<Read> sides) throws Exception {
    List<List<Long>> samples = List.of(new ArrayList<>(), new ArrayList<>());
    long start = System.nanoTime();
    for (int round = 0; System.nanoTime() - start < PHASE_NANOS; round++) {
      for (int side : List.of(round % 2, 1 - round % 2)) {
        samples.get(side).add(nanosPerCall(threads, callers, sides.get(side)));
      }
    }
    return callers + " " + median(samples.get(0)) + " " + median(samples.get(1));
  }

  /** Each caller has keys of its own, so that none is answered by another's request. */
  private static long nanosPerCall(ExecutorService threads, int callers, Read read) throws Exception {
    List<Callable<Void>> tasks = IntStream.range(0, callers).<Callable<Void>>mapToObj(caller -> () -> {
      for (int call = caller; call < CALLS_PER_ROUND; call += callers) {
        Product product = read.get(call % KEYS);
        if (product == null || product.id() != call % KEYS) {
          throw new IllegalStateException("product " + call % KEYS + " was no hit");
        }
      }
      return null;
    }).toList();
    long start = System.nanoTime();
    for (Future<Void> task : threads.invokeAll(tasks)) {
      task.get();
    }
    return (System.nanoTime() - start) / CALLS_PER_ROUND;
  }

  private static long median(List<Long> samples) {
    return samples.stream().sorted().toList().get(samples.size() / 2);
  }
}
