package io.cacheguard;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import io.cacheguard.StockApplication.Product;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;

class AnnotationsTest extends ApplicationTest {
  AnnotationsTest() {
    super("cacheguard.caches.products.guard=ids", "cacheguard.defaults.lease=10m");
  }

  private Map<String, Consumer<Runnable>> waysToRead() {
    return Map.of(
        "sync", during -> products.find(1, during),
        "plain", during -> products.findPlain(1, during),
        "future", during -> products.findLater(1, during).join(),
        "mono", during -> products.findMono(1, during).block());
  }

  @Test
  void everyKindOfReadStoresPlainJsonAndThenHits() {
    waysToRead().forEach((way, read) -> {
      reset();
      read.accept(NOTHING);
      await(way).forever().until(() -> lua("call('CACHE.GET', 'products::1')[2]").equals("{\"id\":1,\"price\":10}"));
      read.accept(NOTHING);
      assertThat(price()).isEqualTo(10);
      assertQueries(1);
    });
  }

  @Test
  void aWriteThatRacesALoadLeavesNoStaleRow() {
    List<Runnable> writes =
        List.of(() -> products.setPrice(1, 20), () -> products.save(1, 20), () -> products.setAllPrices(20));
    waysToRead().forEach((way, read) -> writes.forEach(write -> {
      reset();
      read.accept(() -> CompletableFuture.runAsync(write, task -> new Thread(task).start()).join());
      assertThat(price()).as(way).isEqualTo(20);
    }));
  }

  @Test
  void theStockCacheLosesThatRace() {
    try (var stock = StockApplication.start(List.of(), "cacheguard.enabled=false")) {
      var racing = stock.getBean(StockApplication.Products.class);
      racing.find(1, () -> racing.setPrice(1, 20));
      assertThat(racing.find(1, NOTHING)).contains(new Product(1, 10));
    }
  }

  @Test
  void aPutThatIsOvertakenLeavesNoOlderRow() {
    for (Runnable later : List.<Runnable>of(() -> products.save(1, 30, NOTHING), () -> products.setPrice(1, 30),
        () -> products.save(1, 30), () -> products.setAllPrices(30))) {
      products.save(1, 20, later);
      assertThat(price()).isEqualTo(30);
      products.saveBy(() -> {
        later.run();
        return new Product(1, 20);
      });
      assertThat(price()).isEqualTo(30);
    }
  }

  @Test
  void aPutReplacesAValueOrAMissingRowWithoutALoad() {
    products.save(1, 20, NOTHING);
    products.save(1, 30, () -> assertThat(price()).isEqualTo(20));
    assertThat(price()).isEqualTo(30);
    assertThat(products.find(2, NOTHING)).isEmpty();
    products.save(2, 5, NOTHING);
    assertThat(products.find(2, NOTHING)).contains(new Product(2, 5));
    assertQueries(1);
  }

  @Test
  void nobodyWaitsForAPutAndOneThatDoesNotApplyTouchesNothing() {
    products.save(1, 20, () -> assertThat(price()).isEqualTo(20));
    price();
    products.save(1, 0, NOTHING);
    assertThat(lua("call('CACHE.GET', 'products::1')[1]")).isEqualTo("hit");
  }

  @Test
  void anEarlyEvictionDropsWhatWasCachedDuringItsMethod() {
    Runnable write = () -> db.sql("UPDATE product SET price = ?").param(price() + 1).update();
    products.evictFirst(1, write);
    assertThat(price()).isEqualTo(11);
    products.clearFirst(write);
    assertThat(price()).isEqualTo(12);
  }

  @Test
  void nobodyWaitsForAPlainMissThatNeverPuts() {
    assertThatThrownBy(() -> products.findPlain(1, () -> {
      assertThat(CompletableFuture.supplyAsync(this::price).join()).isEqualTo(10);
      throw new IllegalStateException("after the query");
    })).hasMessage("after the query");
  }

  @Test
  void futuresShareOneLoad() {
    CompletableFuture<Void> allAsked = new CompletableFuture<>();
    var futures = IntStream.range(0, 200).mapToObj(n -> products.findLater(1, allAsked::join)).toList();
    allAsked.complete(null);
    assertThat(futures).allSatisfy(future -> assertThat(future.join()).isEqualTo(new Product(1, 10)));
    assertQueries(1);
  }

  @Test
  void aMethodsExceptionIsItsCallersAndFreesTheKey() {
    Runnable fail = () -> {
      throw new ArithmeticException("no");
    };
    assertThatThrownBy(() -> products.find(1, fail)).isExactlyInstanceOf(ArithmeticException.class);
    assertThatThrownBy(() -> products.findLater(1, fail).join()).hasCauseExactlyInstanceOf(ArithmeticException.class);
    assertThat(price()).isEqualTo(10);
  }

  @Test
  void genericReturnTypesComeBackAsDeclared() {
    products.page();
    assertThat(products.page()).containsExactly(new Product(1, 10));
    assertThat(products.pageFlux().collectList().block()).containsExactly(new Product(1, 10));
    assertQueries(1);
  }

  @Test
  void aValueThatJsonWouldChangeIsNotCached() {
    for (Object value : List.of(new Product(1, 10), 7L)) {
      products.anything("a", () -> value);
      assertThat(products.anything("a", () -> value)).isEqualTo(value);
    }
    products.anything("a", () -> "text");
    assertThat(products.anything("a", () -> "other")).isEqualTo("text");
  }

  @Test
  void aMissingRowIsCachedUntilItIsInserted() {
    assertThat(products.find(2, NOTHING)).isEmpty();
    assertThat(products.findPlain(2, NOTHING)).isNull();
    assertQueries(1);
    products.setPrice(2, 5);
    assertThat(products.find(2, NOTHING)).contains(new Product(2, 5));
  }

  @Test
  void aGuardBlocksUntilAWriteAddsTheKey() {
    lua("call('GUARD.ADD', 'ids', 1) + call('GUARD.ARM', 'ids')");
    assertThat(products.find(2, NOTHING)).isEmpty();
    assertQueries(0);
    products.setPrice(2, 5);
    assertThat(products.find(2, NOTHING)).isPresent();
  }

  @Test
  void allEntriesClearsOnlyItsOwnCacheAndScansNothing() {
    price();
    products.page();
    products.setAllPrices(30);
    assertThat(redis.hasKey("products::1")).isTrue();
    assertThat(price()).isEqualTo(30);
    assertThat(products.page()).containsExactly(new Product(1, 10));
  }

  @Test
  void aMethodIsRefreshedOnItsCallersThread() {
    price();
    lua("call('CACHE.INVALIDATE', 'products::1', 'STALE', 600000)");
    db.sql("UPDATE product SET price = 20").update();
    AtomicReference<Thread> loader = new AtomicReference<>();
    assertThat(products.find(1, () -> loader.set(Thread.currentThread()))).contains(new Product(1, 20));
    assertThat(loader).hasValue(Thread.currentThread());
  }

  @Test
  void whileRedisIsFullPlainMethodsRunAFewAtATime() throws InterruptedException {
    CompletableFuture<Void> go = new CompletableFuture<>();
    List<Thread> readers =
        IntStream.range(0, 12).mapToObj(id -> new Thread(() -> products.findPlain(id, go::join))).toList();
    var server = redis.getRequiredConnectionFactory().getConnection().serverCommands();
    server.setConfig("maxmemory", "1");
    try {
      readers.forEach(Thread::start);
      await().atMost(Duration.ofMinutes(1)).untilAsserted(() -> assertQueries(8));
      Thread.sleep(300);
      assertQueries(8);
    } finally {
      go.complete(null);
      server.setConfig("maxmemory", "0");
    }
    for (Thread reader : readers) {
      reader.join();
    }
    assertQueries(12);
  }

  @Test
  void codeThatCallsTheCacheItselfGetsItsObjectsBack() {
    Cache cache = app.getBean(CacheManager.class).getCache("direct");
    assertThat(cache.get("a")).isNull();
    cache.put("a", List.of(new Product(1, 10)));
    assertThat(cache.get("a").get()).isEqualTo(List.of(new Product(1, 10)));
    assertThat(cache.putIfAbsent("a", List.of(new Product(1, 20))).get()).isEqualTo(List.of(new Product(1, 10)));
    assertThat(cache.putIfAbsent("b", List.of(new Product(2, 20)))).isNull();
    assertThat(cache.<Object>get("b", List::of)).isEqualTo(List.of(new Product(2, 20)));
    cache.put("b", null);
    assertThat(cache.get("b").get()).isNull();

    assertThat(cache.get("c")).isNull();
    CompletableFuture.runAsync(() -> cache.evict("c"), task -> new Thread(task).start()).join();
    cache.put("c", List.of(new Product(3, 10)));
    assertThat(cache.get("c")).isNull();

    cache.put("d", 7L);
    assertThat(cache.get("d", Long.class)).isEqualTo(7L);
  }
}
