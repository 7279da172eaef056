package io.cacheguard;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;

/** The lock as a {@code java.util.concurrent.locks.Lock}. */
class FencedLockTest extends ApplicationTest {
  private FencedLock lock() {
    return app.getBean(Cacheguard.class).lock("l", Duration.ofMinutes(10));
  }

  private static <T> T elsewhere(Callable<T> work) throws ExecutionException, InterruptedException {
    FutureTask<T> task = new FutureTask<>(work);
    new Thread(task).start();
    return task.get();
  }

  @Test
  void itIsReentrantInItsThreadAlone() throws Exception {
    lock().lock();
    long fence = lock().hold().fence();
    assertThat(lock().tryLock()).isTrue();
    assertThat(lock().hold().fence()).isEqualTo(fence);
    lock().unlock();
    assertThat(elsewhere(() -> lock().tryLock(20, MILLISECONDS))).isFalse();
    assertThatThrownBy(() -> elsewhere(() -> lock().hold())).hasCauseInstanceOf(IllegalMonitorStateException.class);
    lock().unlock();
    assertThat(redis.hasKey("l")).isFalse();
    assertThatThrownBy(lock()::unlock).isInstanceOf(IllegalMonitorStateException.class);
  }

  @Test
  void anInterruptedWaiterLeavesTheQueue() {
    lock().lock();
    FutureTask<Object> wait = new FutureTask<>(lock()::acquire);
    Thread waiter = new Thread(wait);
    waiter.start();
    await().forever().until(() -> lua("call('LOCK.INFO', 'l')[12]").equals("1"));
    waiter.interrupt();
    assertThatThrownBy(wait::get).hasCauseInstanceOf(InterruptedException.class);
    lock().unlock();
    assertThat(redis.hasKey("l")).isFalse();
  }

  @Test
  void lockKeepsAnInterruptForLater() {
    Thread.currentThread().interrupt();
    lock().lock();
    lock().unlock();
    assertThat(Thread.interrupted()).isTrue();
    assertThat(redis.hasKey("l")).isFalse();
  }

  @Test
  void releasingALostLockThrows() {
    lock().lock();
    redis.delete("l");
    assertThatThrownBy(lock()::unlock).hasMessageContaining("was lost");
  }
}
