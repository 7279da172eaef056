package io.cacheguard;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.function.Consumer;
import org.springframework.core.Ordered;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/** What this thread's database transaction means for the cache. */
final class Transactions {
  private static final boolean JDBC =
      ClassUtils.isPresent("org.springframework.jdbc.datasource.ConnectionHolder", Transactions.class.getClassLoader());

  private Transactions() {}

  static boolean isActive() {
    return TransactionSynchronizationManager.isActualTransactionActive();
  }

  /** Whether it may have writes of its own, which the cache must neither hide nor store. */
  static boolean mayWrite() {
    return isActive() && (!TransactionSynchronizationManager.isCurrentTransactionReadOnly() || hasDeferredWrites());
  }

  /** Whether a query may see a snapshot from before the lease, whose rows must not be stored. */
  static boolean maySeeOldRows() {
    if (!isActive()) {
      return false;
    }
    List<Object> connections = TransactionSynchronizationManager.getResourceMap().values().stream()
        .filter(resource -> JDBC && resource instanceof ConnectionHolder).toList();
    try {
      return connections.size() != 1 || ((ConnectionHolder) connections.get(0)).getConnection()
          .getTransactionIsolation() != Connection.TRANSACTION_READ_COMMITTED;
    } catch (SQLException e) {
      return true;
    }
  }

  /** Whether it has cache writes that wait for its commit. */
  static boolean hasDeferredWrites() {
    return canDefer()
        && TransactionSynchronizationManager.getSynchronizations().stream().anyMatch(Hook.class::isInstance);
  }

  static boolean canDefer() {
    return isActive() && TransactionSynchronizationManager.isSynchronizationActive();
  }

  /** With no transaction, runs it now. It runs after a rollback too, which an inner transaction's write outlives. */
  static void afterCommit(Runnable action) {
    if (canDefer()) {
      aroundCommit(() -> {}, certain -> action.run());
    } else {
      action.run();
    }
  }

  /** The same, but after the transaction's evictions and puts, or a page could be rebuilt from an old row. */
  static void purgeAfterCommit(Runnable purge) {
    if (canDefer()) {
      TransactionSynchronizationManager.registerSynchronization(new Hook(1, () -> {}, certain -> purge.run()));
    } else {
      purge.run();
    }
  }

  /** {@code after} is told whether all of the transaction is known to have been committed. */
  static void aroundCommit(Runnable before, Consumer<Boolean> after) {
    TransactionSynchronizationManager.registerSynchronization(new Hook(0, before, after));
  }

  private static final class Hook implements TransactionSynchronization {
    private final int rank;
    private final Runnable before;
    private final Consumer<Boolean> after;
    private boolean done;
    private boolean whole = true;

    Hook(int rank, Runnable before, Consumer<Boolean> after) {
      this.rank = rank;
      this.before = before;
      this.after = after;
    }

    @Override
    public int getOrder() {
      return Ordered.HIGHEST_PRECEDENCE + rank; // Before the application tells anyone of the commit.
    }

    @Override
    public void savepointRollback(Object savepoint) {
      whole = false;
    }

    @Override
    public void beforeCommit(boolean readOnly) {
      before.run();
    }

    @Override
    public void afterCommit() {
      done = true;
      after.accept(whole);
    }

    @Override
    public void afterCompletion(int status) {
      if (!done) {
        after.accept(false);
      }
    }
  }
}
