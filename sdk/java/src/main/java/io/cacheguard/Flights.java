package io.cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;

/** Lets one caller in the process wait for a key, or load it, on behalf of the others. */
final class Flights {
  private final Map<String, Flight> flights = new ConcurrentHashMap<>();
  private final Map<Thread, Flight> awaited = new ConcurrentHashMap<>();

  /** Its outcome is the leader's lookup, or null if there is nothing to share. */
  record Flight(String key, Thread leader, CompletableFuture<Lookup<?, ?>> outcome) {
    Flight(String key, Thread leader) {
      this(key, leader, new CompletableFuture<>());
    }
  }

  boolean has(String key) {
    return flights.containsKey(key);
  }

  /** Returns the key's flight, which is the one offered if there was none. */
  Flight join(Flight offered) {
    return flights.computeIfAbsent(offered.key, key -> offered);
  }

  void finish(Flight flight, Lookup<?, ?> outcome) {
    flights.remove(flight.key, flight);
    flight.outcome.complete(outcome);
  }

  /** Stops callers from waiting for a load that the server will refuse. */
  void abandon(String key) {
    Flight flight = flights.get(key);
    if (flight != null) {
      finish(flight, null);
    }
  }

  Lookup<?, ?> await(Flight flight, long deadline) {
    Thread self = Thread.currentThread();
    awaited.put(self, flight);
    try {
      Flight next = flight;
      for (int hops = 0; hops < 16 && next != null && next.leader != null && !next.outcome.isDone(); hops++) {
        if (next.leader == self) {
          throw LoaderScope.ownKey(next.key);
        }
        next = awaited.get(next.leader);
      }
      return flight.outcome.get(deadline - System.nanoTime(), NANOSECONDS);
    } catch (InterruptedException e) {
      throw CacheguardException.interrupted(e);
    } catch (ExecutionException | TimeoutException e) {
      throw Reader.waitRanOut(flight.key);
    } finally {
      awaited.remove(self);
    }
  }
}
