package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;

/** A reply as a flat list of byte arrays, longs and nulls, or the error that came in its place. */
record Reply(List<?> parts, CacheguardException error) {
  static Reply failed(CacheguardException error) {
    return new Reply(List.of(), error);
  }

  /** Throws the error, if there is one. */
  Object part(int index) {
    if (error != null) {
      throw error;
    }
    return parts.get(index);
  }

  String text() {
    return part(0) instanceof byte[] bytes ? new String(bytes, UTF_8) : String.valueOf(part(0));
  }

  boolean is(long number) {
    return error == null && part(0) instanceof Long reply && reply == number;
  }

  boolean isOutage() {
    return error != null && error.isOutage();
  }
}
