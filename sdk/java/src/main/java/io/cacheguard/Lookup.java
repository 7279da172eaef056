package io.cacheguard;

/** One key's progress through a read. */
final class Lookup<K, V> {
  /** What the reader does next. */
  enum Step { ASK, WAIT, LOAD, REFRESH, LOAD_UNCACHED, DONE }

  final K id;
  /** The part of the key before the item. It also tags the entry, so that one purge clears the cache. */
  final String namespace;
  /** The id as text, as a guard knows it. */
  final String item;
  final String key;

  Step step = Step.ASK;
  /** The lease that this reader must still report on, or 0. */
  long token;
  long retryMillis;
  CacheguardException outage;
  boolean ranLoader;

  V value;
  /** The stored form of the value, from which each caller gets a copy of its own. */
  byte[] bytes;
  /** The outcome reflects every invalidation before this moment. */
  long asOfNanos;
  Throwable loaderFailure;

  Lookup(K id, String namespace, String item) {
    this.id = id;
    this.namespace = namespace;
    this.item = item;
    this.key = namespace + item;
  }

  /** Moves the lease to a lookup that another thread may own. */
  Lookup<K, V> handOver() {
    Lookup<K, V> other = new Lookup<>(id, namespace, item);
    other.token = token;
    token = 0;
    return other;
  }
}
