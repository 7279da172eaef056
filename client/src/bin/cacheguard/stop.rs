//! Catches the signals that ask a subcommand to stop. `lock` forwards them instead.

use tokio::signal::unix::{SignalKind, signal};

/// Waits for Ctrl-C or `SIGTERM`.
pub async fn requested() -> std::io::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
