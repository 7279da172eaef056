package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.util.Assert;

/** A filter of the rows that exist. A sharded one is named {@code name{n}} in each cluster slot. */
record Guard(String name, boolean sharded) {
  Guard {
    Assert.isTrue(!sharded || !name.contains("{"), "the name of a sharded guard can't contain '{'");
  }

  String filterFor(String key) {
    return sharded ? name + "{" + HashTags.OF_SLOT[slot(key)] + "}" : name;
  }

  private static int slot(String key) {
    return ClusterSlotHashUtil.calculateSlot(key.getBytes(UTF_8));
  }

  /** For each slot, the smallest decimal number that hashes to it. Built on first use. */
  private static final class HashTags {
    private static final int ENOUGH_FOR_EVERY_SLOT = 110_000;
    static final int[] OF_SLOT = new int[ClusterSlotHashUtil.SLOT_COUNT];

    static {
      for (int number = ENOUGH_FOR_EVERY_SLOT; number >= 0; number--) {
        OF_SLOT[slot(Integer.toString(number))] = number;
      }
    }
  }
}
