package io.cacheguard;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** These run on Jedis, and the other tests on Lettuce. */
class TransactionsTest extends ApplicationTest {
  TransactionsTest() {
    super("spring.data.redis.client-type=jedis", "spring.data.redis.timeout=30s", "cacheguard.defaults.lease=10m",
        // Counting queries is a write, which a read-only transaction would refuse.
        "spring.datasource.hikari.data-source-properties.readOnlyMode=ignore");
  }

  private TransactionTemplate transaction() {
    return new TransactionTemplate(app.getBean(PlatformTransactionManager.class));
  }

  private static void elsewhere(Runnable work) {
    CompletableFuture.runAsync(work, task -> new Thread(task).start()).join();
  }

  @Test
  void anEvictionWaitsForTheCommit() {
    transaction().executeWithoutResult(status -> {
      products.setPrice(1, 20);
      elsewhere(() -> assertThat(price()).isEqualTo(10));
    });
    assertThat(price()).isEqualTo(20);
  }

  @Test
  void aPurgeFollowsAnEvictionThatWasNamedAfterIt() {
    Cacheguard cacheguard = app.getBean(Cacheguard.class);
    LoadingCache<String, Long> pages =
        cacheguard.<String, Long>cache("pages", Long.class).withTags((key, page) -> List.of("prices"));
    price();
    transaction().executeWithoutResult(status -> {
      cacheguard.purge("prices");
      Transactions.afterCommit(() -> elsewhere(() -> pages.getOrLoad("home", this::price)));
      products.setPrice(1, 20);
    });
    assertThat(pages.getOrLoad("home", this::price)).isEqualTo(20);
  }

  @Test
  void aTransactionSeesItsOwnWritesAndCachesNone() {
    price();
    transaction().executeWithoutResult(status -> {
      db.sql("UPDATE product SET price = 20; INSERT INTO product VALUES (2, 5)").update();
      assertThat(price()).isEqualTo(20);
      assertThat(products.findPlain(1, NOTHING).price()).isEqualTo(20);
      assertThat(products.findPlain(2, NOTHING)).isNotNull();
      assertThat(products.find(2, NOTHING)).isPresent();
      products.save(1, 30);
      status.setRollbackOnly();
    });
    assertThat(price()).isEqualTo(10);
    assertThat(products.find(2, NOTHING)).isEmpty();
  }

  @Test
  void aPutIsStoredAfterTheCommit() {
    price();
    transaction().executeWithoutResult(status -> {
      products.save(1, 20);
      elsewhere(() -> assertThat(price()).isEqualTo(10));
    });
    assertThat(price()).isEqualTo(20);
    assertQueries(1);
  }

  @Test
  void aPutThatIsOvertakenAfterItsCommitLeavesNoOlderRow() {
    transaction().executeWithoutResult(status -> {
      TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
        @Override
        public int getOrder() {
          return HIGHEST_PRECEDENCE;
        }

        @Override
        public void afterCommit() {
          elsewhere(() -> transaction().executeWithoutResult(later -> products.save(1, 30)));
        }
      });
      products.save(1, 20);
    });
    assertThat(price()).isEqualTo(30);
  }

  @Test
  void aPutBehindARolledBackSavepointIsNotStored() {
    transaction().executeWithoutResult(status -> {
      Object savepoint = status.createSavepoint();
      products.save(1, 20);
      status.rollbackToSavepoint(savepoint);
    });
    assertThat(price()).isEqualTo(10);
  }

  @Test
  void anInnerCommitIsEvictedThoughItsCallerRollsBack() {
    price();
    transaction().executeWithoutResult(status -> {
      products.saveBy(() -> {
        products.commitApart(() -> db.sql("UPDATE product SET price = 20").update());
        return new StockApplication.Product(1, 20);
      });
      status.setRollbackOnly();
    });
    assertThat(price()).isEqualTo(20);
  }

  @Test
  void aReadOnlyTransactionSeesAnInnerCommit() {
    price();
    TransactionTemplate readOnly = transaction();
    readOnly.setReadOnly(true);
    readOnly.executeWithoutResult(status -> {
      products.saveBy(() -> {
        products.commitApart(() -> db.sql("UPDATE product SET price = 20").update());
        return new StockApplication.Product(1, 20);
      });
      assertThat(price()).isEqualTo(20);
    });
  }

  @Test
  void aPutAfterAMissIsRefusedIfAWriteCameBetween() {
    Cache cache = app.getBean(CacheManager.class).getCache("products");
    transaction().executeWithoutResult(status -> {
      assertThat(cache.get(1L, StockApplication.Product.class)).isNull();
      elsewhere(() -> products.setPrice(1, 20));
      cache.put(1L, new StockApplication.Product(1, 10));
    });
    assertThat(price()).isEqualTo(20);
  }

  @Test
  void aTransactionStopsWaitingForALoaderThatMayNeedItsConnection() {
    TransactionTemplate readOnly = transaction();
    readOnly.setReadOnly(true);
    products.find(1, () -> elsewhere(() -> readOnly.executeWithoutResult(status -> assertThat(price()).isEqualTo(10))));
    assertQueries(2);
  }

  @Test
  void aReadOnlyTransactionUsesTheCache() {
    TransactionTemplate readOnly = transaction();
    readOnly.setReadOnly(true);
    readOnly.executeWithoutResult(status -> assertThat(price() + price()).isEqualTo(20));
    assertQueries(1);
  }

  @Test
  void anOldSnapshotIsNotStored() {
    TransactionTemplate snapshot = transaction();
    snapshot.setReadOnly(true);
    snapshot.setIsolationLevel(TransactionDefinition.ISOLATION_REPEATABLE_READ);
    snapshot.executeWithoutResult(status -> {
      db.sql("SELECT price FROM product").query().singleRow();
      elsewhere(() -> products.setPrice(1, 20));
      assertThat(price()).isEqualTo(10);
      assertThat(products.findPlain(1, NOTHING).price()).isEqualTo(10);
    });
    assertThat(price()).isEqualTo(20);
  }
}
