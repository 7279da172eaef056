//! The commands that only a primary or the AOF may send.

use super::args::Args;
use super::context::CommandCtx;
use super::error::{CommandResult, Error};
use super::reply::{Reply, send};
use super::server::{Key, RedisStr, Server};
use super::spec::{Access, Arg, CommandSpec, KeyAccess};
use super::{Command, Visitor, eviction, guard, handover, lock, node_sync, recovery};
use crate::model::codec::{Corrupt, Reader};
use crate::model::entry::{Entry, EntryDelta};
use crate::model::guard::{Guard, GuardChange};
use crate::model::lock::{Lock, LockChange, Step};
use crate::model::recovery::Recovery;
use crate::model::sequence::{Progress, Sequence};
use crate::model::stored::{Format, Kind, Object, Stored};
use crate::model::time::NEVER;
use crate::model::token::Token;
use crate::node::apply_record::{APPLY, Op, RECOVER, Record, read_expiry};
use crate::node::node_record::NODE;
use crate::node::purges::Purges;

const KEY: Arg = Arg::key("key", KeyAccess::Write);
const CHANGE: Arg = Arg::bytes("change");
const BODY: Arg = Arg::bytes("body").option("", "");

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<Apply>();
    visitor.visit::<Recover>();
    visitor.visit::<Node>();
}

fn require_replication(server: &impl Server) -> CommandResult {
    server
        .must_obey_client()
        .then_some(())
        .ok_or(Error::ReplicationOnly)
}

struct Apply;

impl Command for Apply {
    const SPEC: CommandSpec = CommandSpec {
        name: match APPLY.to_str() {
            Ok(name) => name,
            Err(_) => unreachable!(),
        },
        summary: "Carries the outcome of a write to replicas and the AOF.",
        reply: "OK.",
        complexity: "O(size of the change)",
        access: Access::Internal,
        args: &[KEY, CHANGE, BODY],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        let server = ctx.server;
        require_replication(server)?;
        let name = args.next(&KEY)?;
        let mut input = Reader::new(args.bytes(&CHANGE)?);
        let body = args.rest().first().map(|body| body.bytes());
        let (format, op, event) = Record::open(&mut input)?;
        handover::on_record(ctx, format);
        eviction::clear_expected_del(ctx);
        let mut key = server.write(name);
        let token = apply(ctx, &mut key, name, (format, op), input, body)?;
        ctx.node.tokens.observe(token);
        server.replicate_verbatim();
        server.notify(key, name, event);
        send(server, Reply::Ok)
    }
}

/// Returns the newest token in the record. A change to a key that is gone is dropped.
fn apply<S: Server>(
    ctx: &mut CommandCtx<S>,
    key: &mut S::Key<'_>,
    name: &S::Str,
    (format, op): (Format, Op),
    mut input: Reader,
    body: Option<&[u8]>,
) -> CommandResult<Token> {
    let server = ctx.server;
    match op {
        Op::Put => {
            let token = put(key, &mut ctx.node.purges, input, body)?;
            // A rewritten AOF may hold an entry that was put back with no TTL.
            if token > 0 && body.is_none() && key.expires_at() == NEVER && key.entry().is_ok() {
                ctx.node.evictions.without_ttl.insert(ctx.db_key(name));
            }
            return Ok(token);
        }
        Op::Delete => key.delete(),
        Op::Table => {
            let table = input.varint(0..=u32::MAX.into())? as usize;
            let offset = input.varint(0..=isize::MAX as u64)? as usize;
            if let Some(guard) = key.get::<Guard>()? {
                guard.write_table(table, offset, body.ok_or(Corrupt)?)?;
            }
        }
        Op::Guard => {
            let change = GuardChange::decode(&mut input, format)?;
            if let Some(guard) = key.get::<Guard>()? {
                guard::apply(server, guard, change);
                return Ok(guard.newest_token());
            }
        }
        Op::Lock => {
            let change = LockChange::decode(&mut input)?;
            let token = match &change.step {
                Step::Hold(_, hold) => hold.token,
                Step::Release(_) | Step::Expire => 0,
            };
            if key.get::<Lock>().is_err() {
                key.delete();
            }
            lock::apply(server, key, change, false, |_| {})?;
            return Ok(token);
        }
        Op::Progress => {
            let progress = Progress::decode(&mut input)?;
            match key.get::<Sequence>() {
                Ok(Some(sequence)) if progress.is_valid_for(&sequence.options) => {
                    sequence.progress = progress
                }
                // Someone replaced it on this replica. `NOSEQ` is safe, and their counter is not.
                _ => key.delete(),
            }
        }
        Op::EntryDelta => {
            let expires_at = read_expiry(&mut input)?;
            let old = key.entry().ok().flatten().unwrap_or_default().entry;
            let entry = EntryDelta::decode(input)?.apply(old);
            key.store_entry(&entry, None, expires_at);
            return Ok(entry.newest_token());
        }
        Op::Evicted if key.exists() => eviction::expect_del(ctx, name, input)?,
        // `clear_expected_del`, which runs before every record, has put the value back.
        Op::Evicted | Op::PutBack => {}
        Op::Restoring => {
            ctx.node.expected_restore =
                Some((ctx.db_key(name), Recovery::decode(&mut input, format)?))
        }
    }
    Ok(0)
}

fn put(
    key: &mut impl Key,
    purges: &mut Purges,
    mut input: Reader,
    body: Option<&[u8]>,
) -> Result<Token, Corrupt> {
    fn object<T: Object>(key: &mut impl Key, header: &[u8]) -> Result<Token, Corrupt> {
        Ok(key.put(T::from_header(header)?).newest_token())
    }
    let kind = input.one_of(&Kind::ALL)?;
    let expires_at = read_expiry(&mut input)?;
    let header = input.rest();
    match kind {
        Kind::Guard => object::<Guard>(key, header),
        Kind::Lock => object::<Lock>(key, header),
        Kind::Sequence => object::<Sequence>(key, header),
        Kind::Entry => {
            let mut entry = Entry::from_header(header)?;
            if let Ok(Some(old)) = key.entry() {
                entry.keep_seals_of(&old.entry);
            }
            purges.keep_for(entry.tagged_lifetime());
            key.store_entry(&entry, body, expires_at);
            Ok(entry.newest_token())
        }
    }
}

struct Recover;

impl Command for Recover {
    const SPEC: CommandSpec = CommandSpec {
        name: RECOVER,
        summary: "Tells replicas and the AOF that their primary went through a recovery.",
        reply: "OK.",
        complexity: "O(1)",
        access: Access::Internal,
        args: &[CHANGE],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        require_replication(ctx.server)?;
        let mut input = Reader::new(args.bytes(&CHANGE)?);
        let format = Format::from_number(input.byte()?)?;
        recovery::apply(ctx, Recovery::decode(&mut input, format)?);
        ctx.server.replicate_verbatim();
        send(ctx.server, Reply::Ok)
    }
}

struct Node;

impl Command for Node {
    const SPEC: CommandSpec = CommandSpec {
        name: NODE,
        summary: "Carries the state that no key holds to replicas and the AOF.",
        reply: "OK.",
        complexity: "O(size of the change)",
        access: Access::Internal,
        args: &[CHANGE],
    };

    fn run<S: Server>(ctx: &mut CommandCtx<S>, mut args: Args<S::Str>) -> CommandResult {
        require_replication(ctx.server)?;
        node_sync::apply(ctx, args.bytes(&CHANGE)?)?;
        handover::on_record(ctx, Format::CURRENT);
        ctx.server.replicate_verbatim();
        send(ctx.server, Reply::Ok)
    }
}
