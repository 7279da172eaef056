package io.cacheguard;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.Serializable;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Import;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** An application written for the stock Redis cache: nothing in it names the starter. */
@EnableCaching
@EnableAutoConfiguration
@Import(StockApplication.Products.class)
class StockApplication {
  record Product(long id, long price) implements Serializable {}

  static ConfigurableApplicationContext start(List<Class<?>> configurations, String... properties) {
    String postgres = Objects.requireNonNull(System.getenv("TEST_POSTGRES_PORT"), "run this through make test");
    return new SpringApplicationBuilder(StockApplication.class).sources(configurations.toArray(Class<?>[]::new))
        .properties("spring.main.banner-mode=off", "logging.level.root=warn", "cacheguard.timeout=30s")
        .properties(properties)
        .run("--spring.data.redis.url=redis://127.0.0.1:" + System.getenv("TEST_REDIS_PORT"),
            "--spring.datasource.url=jdbc:postgresql://127.0.0.1:" + postgres + "/postgres?user=postgres");
  }

  /** Prints "ready", waits for a line, reads product 1 on that many threads, and prints each price. */
  public static void main(String[] arguments) throws IOException, InterruptedException {
    try (var app = start(List.of())) {
      Products products = app.getBean(Products.class);
      JdbcClient db = app.getBean(JdbcClient.class);
      // Keeps the load going until the test lets go of this lock.
      Runnable hold = () -> db.sql("SELECT pg_advisory_xact_lock_shared(1)").query().singleRow();
      List<Callable<Long>> readers = IntStream.range(0, Integer.parseInt(arguments[0]))
          .<Callable<Long>>mapToObj(n -> () -> {
            System.out.println("reading");
            return products.find(1, hold).orElseThrow().price();
          }).toList();
      System.out.println("ready");
      new BufferedReader(new InputStreamReader(System.in)).readLine();
      ExecutorService threads = Executors.newCachedThreadPool();
      for (var price : threads.invokeAll(readers)) {
        System.out.println("price " + price.get());
      }
      threads.shutdown();
    } catch (ExecutionException e) {
      e.printStackTrace(System.out);
      System.exit(1);
    }
  }

  /** Each read runs {@code afterQuery} between its query and its return. */
  static class Products {
    private final JdbcClient db;

    Products(JdbcClient db) {
      this.db = db;
    }

    private Optional<Product> query(long id, Runnable afterQuery) {
      // A sequence counts across processes, and no rollback undoes it.
      Optional<Product> row = db.sql("SELECT p.* FROM nextval('queries') LEFT JOIN product p ON id = ?").param(id)
          .query((r, n) -> Optional.ofNullable(r.getObject(1) == null ? null : new Product(id, r.getLong(2)))).single();
      afterQuery.run();
      return row;
    }

    @Cacheable(cacheNames = "products", key = "#id", sync = true)
    public Optional<Product> find(long id, Runnable afterQuery) {
      return query(id, afterQuery);
    }

    @Cacheable(cacheNames = "products", key = "#id")
    public Product findPlain(long id, Runnable afterQuery) {
      return query(id, afterQuery).orElse(null);
    }

    @Cacheable(cacheNames = "products", key = "#id", sync = true)
    public CompletableFuture<Product> findLater(long id, Runnable afterQuery) {
      return CompletableFuture.supplyAsync(() -> query(id, afterQuery).orElse(null));
    }

    @Cacheable(cacheNames = "products", key = "#id")
    public Mono<Product> findMono(long id, Runnable afterQuery) {
      return Mono.defer(() -> Mono.justOrEmpty(query(id, afterQuery)));
    }

    @Cacheable(cacheNames = "pages", sync = true)
    public List<Product> page() {
      return query(1, () -> {}).stream().toList();
    }

    @Cacheable(cacheNames = "pages", cacheManager = "cacheManager", sync = true)
    public Flux<Product> pageFlux() {
      return Flux.defer(() -> Flux.fromIterable(page()));
    }

    @Cacheable(cacheNames = "anything", key = "#key", sync = true)
    public Object anything(String key, Supplier<Object> value) {
      return value.get();
    }

    @Transactional
    @CacheEvict(cacheNames = "products", key = "#id")
    public void setPrice(long id, long price) {
      db.sql("INSERT INTO product VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET price = ?").params(id, price, price)
          .update();
    }

    @CachePut(cacheNames = "products", key = "#result.id")
    public Product save(long id, long price) {
      setPrice(id, price);
      return new Product(id, price);
    }

    @CachePut(cacheNames = "products", key = "#id", condition = "#price > 0")
    public Product save(long id, long price, Runnable afterWrite) {
      setPrice(id, price);
      afterWrite.run();
      return new Product(id, price);
    }

    @CachePut(cacheNames = "products", key = "#result.id")
    public Product saveBy(Supplier<Product> write) {
      return write.get();
    }

    @CacheEvict(cacheNames = "products", key = "#id", beforeInvocation = true)
    public void evictFirst(long id, Runnable write) {
      write.run();
    }

    @CacheEvict(cacheNames = "products", allEntries = true, beforeInvocation = true)
    public void clearFirst(Runnable write) {
      write.run();
    }

    @Transactional(propagation = Propagation.REQUIRES_NEW)
    public void commitApart(Runnable write) {
      write.run();
    }

    @CacheEvict(cacheNames = "products", allEntries = true)
    public void setAllPrices(long price) {
      db.sql("UPDATE product SET price = ?").param(price).update();
    }
  }
}
