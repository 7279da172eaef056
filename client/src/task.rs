//! Spawns work that must finish even if its caller is cancelled.

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// Runs to its end even if the caller is cancelled; the output is then dropped.
pub async fn detached<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    match tokio::spawn(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Spawns from a destructor. Without a runtime it does nothing, and the lease or lock expires.
pub fn spawn_cleanup(work: impl Future<Output = ()> + Send + 'static) -> Option<JoinHandle<()>> {
    Some(Handle::try_current().ok()?.spawn(work))
}
