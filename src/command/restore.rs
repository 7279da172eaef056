//! Decides about a value that an RDB or a `RESTORE` brings, before the server puts it in its key.

use super::context::CommandCtx;
use super::server::Server;
use crate::model::codec::{Corrupt, require};
use crate::model::recovery::{Cause, Recovery};
use crate::model::stored::Stored;
use crate::model::time::Millis;
use crate::node::apply_record::{Event, Op, Record};
use crate::node::db_key::DbKey;
use crate::node::settings::RECOVERY_MARGIN_MS;

/// Where a value that is being loaded comes from.
pub struct Source {
    pub db_key: Option<DbKey>,
    /// When a guard or a sequence was saved. Format 1 doesn't say, and counts as old.
    pub saved_at: Millis,
}

/// Data from the RDB, the AOF or the primary is trusted. `is_from_client` is expensive.
pub fn admit<S: Server, T: Stored>(
    ctx: &mut CommandCtx<S>,
    value: &mut T,
    source: &Source,
    is_from_client: impl Fn() -> bool,
) -> Result<(), Corrupt> {
    let token = value.newest_token();
    require(ctx.node.tokens.is_plausible(token, ctx.server.now_us()) || !is_from_client())?;
    ctx.node.tokens.observe(token);

    let Some(db_key) = source
        .db_key
        .as_ref()
        .filter(|_| T::KIND.stores_save_time())
    else {
        return Ok(());
    };
    let (now, margin_ms) = (ctx.now(), RECOVERY_MARGIN_MS.get());
    if let Some((_, recovery)) = ctx
        .node
        .expected_restore
        .take()
        .filter(|(expected, _)| expected == db_key)
    {
        value.recover(&recovery);
    } else if now.saturating_sub(source.saved_at) > margin_ms && is_from_client() {
        // The original may have been used since. A slot's migration is never this slow.
        let recovery = Recovery {
            at: now,
            margin_ms,
            cause: Cause::OldDump,
        };
        value.recover(&recovery);
        // The server replicates the `RESTORE` as it came, right after this.
        let record = Record::new(Op::Restoring, Event::Silent, |out| recovery.encode(out));
        ctx.with_key(db_key, |ctx, name| {
            ctx.server.replicate(name, record.bytes(), None)
        });
    }
    Ok(())
}
