package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** A Redis command. In a cluster its first argument picks the node. */
record Command(String name, List<Object> arguments) {
  static Command of(String name, Object... arguments) {
    return new Command(name, new ArrayList<>()).add(arguments);
  }

  Command add(Object... more) {
    Collections.addAll(arguments, more);
    return this;
  }

  /** Adds an option in milliseconds, unless it is null or zero. */
  Command option(String word, Duration time) {
    return time == null || time.isZero() ? this : add(word, Math.max(1, time.toMillis()));
  }

  String key() {
    return (String) arguments.get(0);
  }

  byte[][] encode() {
    byte[][] encoded = new byte[arguments.size()][];
    for (int i = 0; i < encoded.length; i++) {
      encoded[i] = arguments.get(i) instanceof byte[] bytes ? bytes : arguments.get(i).toString().getBytes(UTF_8);
    }
    return encoded;
  }
}
