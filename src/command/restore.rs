//! Decides about a value that an RDB or a `RESTORE` brings, before the server puts it in its key.

use super::context::CommandCtx;
use super::server::Server;
use crate::model::codec::{Corrupt, require};
use crate::model::recovery::{Cause, Recovery};
use crate::model::stored::{Kind, Stored};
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
    ctx.node.purges.keep_for(value.tagged_lifetime());

    let is_bare_entry = T::KIND == Kind::Entry && token > 0 && !value.has_value();
    if let Some(db_key) = source.db_key.as_ref().filter(|_| is_bare_entry) {
        ctx.node.evictions.without_ttl.insert(db_key.clone());
    }
    if let Some(db_key) = source
        .db_key
        .as_ref()
        .filter(|_| T::KIND.stores_save_time())
    {
        recover_if_old(ctx, value, db_key, source.saved_at, is_from_client);
    }
    // Replicas will get these after this `RESTORE`, and so apply them to its value.
    for recovery in &ctx.node.outbox.recoveries {
        value.recover(recovery);
    }
    Ok(())
}

fn recover_if_old<S: Server>(
    ctx: &mut CommandCtx<S>,
    value: &mut impl Stored,
    db_key: &DbKey,
    saved_at: Millis,
    is_from_client: impl Fn() -> bool,
) {
    ctx.node.outbox.restored = None;
    let (now, margin_ms) = (ctx.now(), RECOVERY_MARGIN_MS.get());
    if let Some((_, recovery)) = ctx
        .node
        .expected_restore
        .take()
        .filter(|(expected, _)| expected == db_key)
    {
        value.recover(&recovery);
    } else if now.saturating_sub(saved_at) > margin_ms && is_from_client() {
        // The original may have been used since. A slot's migration is never this slow.
        let recovery = Recovery {
            at: now,
            margin_ms,
            cause: Cause::OldDump,
        };
        value.recover(&recovery);
        ctx.node.outbox.restored = Some((db_key.clone(), recovery));
        // The server may yet refuse a forged payload. Replicating now makes it replicate even
        // that, and an AOF with it won't load. So wait for its success, where we can be told.
        if !ctx.server.watch_generic_events() {
            ctx.with_key(db_key, on_restored);
        }
    }
}

/// Tells replicas of the value's recovery. The server replicates the `RESTORE` right after this.
pub fn on_restored<S: Server>(ctx: &mut CommandCtx<S>, name: &S::Str) {
    let restored = ctx.node.outbox.restored.take();
    if let Some((_, recovery)) = restored.filter(|(db_key, _)| *db_key == ctx.db_key(name)) {
        let record = Record::new(Op::Restoring, Event::Silent, |out| recovery.encode(out));
        ctx.server.replicate(name, record.bytes(), None);
    }
}
