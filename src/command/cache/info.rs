//! `CACHE.INFO`.

use super::READ_KEY;
use crate::command::Command;
use crate::command::args::Args;
use crate::command::error::Outcome;
use crate::command::node::Call;
use crate::command::reply::{Reply, send, send_map};
use crate::command::server::{Cached, Key, Server};
use crate::command::spec::{Access, Spec};
use crate::model::entry::Sight;
use crate::model::stored::Stored;
use crate::model::time::{Millis, NEVER};

pub struct Info;

impl Command for Info {
    const SPEC: Spec = Spec {
        name: "cache.info",
        summary: "Describes an entry.",
        reply: "A map of `state`, `bytes`, `fresh-ms`, `ttl-ms`, `lease-ms`, `writers`, `backoff-ms`, `settle-ms`, \
                `version` and `waiters`; nil if the key is missing.",
        complexity: "O(1)",
        access: Access::Read,
        args: &[READ_KEY],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let name = args.next(&READ_KEY)?;
        let (key, now) = (call.server.read(name), call.now());
        let Some(Cached {
            mut entry,
            value,
            plain,
        }) = key.cached()?
        else {
            return send(call.server, Reply::Nil);
        };
        entry.drop_ended(now);
        let left = |until: Option<Millis>| match until {
            Some(NEVER) => Reply::Integer(-1),
            _ => until.map(|until| until.saturating_sub(now)).into(),
        };
        let (content, lease) = (entry.content(now), entry.live_lease(now));
        let state = match entry.look(false, now) {
            _ if plain => "plain",
            Sight::Writing { .. } => "writing",
            Sight::Fresh { .. } => "fresh",
            Sight::Stale => "stale",
            Sight::Absent => "absent",
            Sight::Nothing if entry.backoff_until(now).is_some() => "backoff",
            Sight::Nothing if lease.is_some() => "loading",
            Sight::Nothing => "empty",
        };
        let fields = [
            ("state", state.into()),
            ("bytes", entry.has_body().then_some(value.len()).into()),
            (
                "fresh-ms",
                left(content.map(|content| content.fresh_until())),
            ),
            ("ttl-ms", left(content.map(|content| content.gone_at()))),
            ("lease-ms", left(lease.map(|lease| lease.until))),
            ("writers", entry.marks(now).count().into()),
            ("backoff-ms", left(entry.backoff_until(now))),
            ("settle-ms", left(entry.settle_until(now))),
            ("version", entry.lowest_version().into()),
            ("waiters", call.waiting_at(name).into()),
        ];
        send_map(call.server, &fields)
    }
}
