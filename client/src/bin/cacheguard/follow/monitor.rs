//! Asks the database for what its log doesn't say, on a connection of its own.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::session::Shared;
use super::source::{Database, with_timeout};

const HEAD_EVERY: Duration = Duration::from_millis(200);
const HEADS_PER_SURVEY: usize = 5;
/// Only a new connection shows that the address has moved to another server.
const HEADS_PER_CONNECTION: usize = 25;

/// Runs until the database fails, or is no longer the `server` whose log is being read.
pub async fn watch<D: Database>(shared: &Shared<'_>, server: &str) -> anyhow::Result<Infallible> {
    let mut log = shared.log.without_repeats();
    loop {
        let mut database = with_timeout(D::connect(shared.config)).await?;
        for count in 0..HEADS_PER_CONNECTION {
            if count % HEADS_PER_SURVEY == 0 {
                let now = with_timeout(database.identify()).await?;
                ensure!(
                    now == server,
                    "the database's address leads to another server now"
                );
                with_timeout(poll_schema(&mut database, shared)).await?;
                // These only spare new rows a moment's wait, so nothing else stops for them.
                let next_ids = shared.next_ids.refresh(&mut database, shared);
                if let Err(error) = with_timeout(next_ids).await {
                    log.write(format!("cannot add the next ids ahead of time: {error:#}"));
                }
            }
            let asked_at = Instant::now();
            let head = with_timeout(database.head()).await?;
            shared.lag.borrow_mut().note_head(asked_at, head);
            tokio::time::sleep(HEAD_EVERY).await;
        }
    }
}

async fn poll_schema<D: Database>(database: &mut D, shared: &Shared<'_>) -> anyhow::Result<()> {
    if !D::LOGS_DDL {
        let known = shared.schema();
        // The session reads it again, and deals with an error.
        let now = database.read_schema(shared.config, Some(&known)).await;
        if !now.is_ok_and(|now| now.rules() == known.rules()) {
            shared.schema_changed.set(true);
        }
    }
    Ok(())
}
