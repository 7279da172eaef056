package io.cacheguard;

import java.util.Set;
import org.springframework.dao.DataAccessException;

/** Redis refused a command or could not be reached, or a wait for it ended too soon. */
public final class CacheguardException extends DataAccessException {
  private static final long serialVersionUID = 1;
  private static final Set<String> TEMPORARY =
      Set.of("OOM", "LOADING", "BUSY", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "MISCONF", "NOREPLICAS");

  private final boolean outage;

  CacheguardException(String message) {
    this(message, null, false);
  }

  private CacheguardException(String message, Throwable cause, boolean outage) {
    super(message, cause);
    this.outage = outage;
  }

  /** Classifies a client's exception: it is an outage unless it holds a lasting error reply. */
  static CacheguardException of(Throwable failure, Class<?> errorReply) {
    for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
      if (errorReply.isInstance(cause)) {
        String text = String.valueOf(cause.getMessage());
        String hint = text.startsWith("ERR unknown command") ? " (is the cacheguard module loaded?)" : "";
        boolean outage = TEMPORARY.contains(text.split(" ", 2)[0]) || text.startsWith("ERR max number of clients");
        return new CacheguardException(text + hint, failure, outage);
      }
    }
    return new CacheguardException("Redis is out of reach: " + failure, failure, true);
  }

  /** Keeps the thread's interrupt for the caller to see. */
  static CacheguardException interrupted(InterruptedException cause) {
    Thread.currentThread().interrupt();
    return new CacheguardException("interrupted", cause, false);
  }

  /** Whether Redis is down, full or changing roles, so that the same call may work later. */
  public boolean isOutage() {
    return outage;
  }
}
