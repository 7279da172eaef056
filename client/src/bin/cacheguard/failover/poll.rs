//! Bounded waits on a server whose connections a failover may close at any moment.

use std::time::Duration;

use cacheguard_client::Result;
use tokio::time::{Instant, sleep, timeout};

const INTERVAL: Duration = Duration::from_millis(10);

/// The first thing that `probe` yields, or `None` once `limit` has passed.
pub async fn until<T>(limit: Duration, mut probe: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let polling = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(INTERVAL).await,
            }
        }
    };
    timeout(limit, polling).await.ok()
}

/// Repeats a request after transient errors, for up to `limit`.
pub async fn retrying<T, F>(limit: Duration, request: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    loop {
        match request().await {
            Err(error) if error.is_transient() && Instant::now() < deadline => {
                sleep(INTERVAL).await
            }
            outcome => return outcome,
        }
    }
}
