package io.cacheguard;

import java.util.Set;
import java.util.function.Supplier;

/** The keys that this thread's loaders are loading, and whether one of them counts against {@code max-loads}. */
record LoaderScope(LoaderScope outer, Set<String> keys, boolean hasPermit) {
  private static final LoaderScope NONE = new LoaderScope(null, Set.of(), false);
  private static final ThreadLocal<LoaderScope> CURRENT = ThreadLocal.withInitial(() -> NONE);

  static LoaderScope current() {
    return CURRENT.get();
  }

  static IllegalStateException ownKey(String key) {
    return new IllegalStateException(
        "the loader of " + Cacheguard.quote(key) + " reads its own key, and would wait for itself");
  }

  void refuse(String key) {
    for (LoaderScope scope = this; scope != NONE; scope = scope.outer) {
      if (scope.keys.contains(key)) {
        throw ownKey(key);
      }
    }
  }

  <T> T enter(Set<String> more, boolean permit, Supplier<T> loader) {
    LoaderScope before = current();
    CURRENT.set(new LoaderScope(this, more, hasPermit || permit));
    try {
      return loader.get();
    } finally {
      CURRENT.set(before);
    }
  }
}
