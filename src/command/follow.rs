//! The commands that only a primary or the AOF may send.

use super::args::Args;
use super::change::{APPLY, Change, Op, RECOVER};
use super::error::{Error, Outcome};
use super::node::Call;
use super::reply::{Reply, send};
use super::server::{Key, Server, Text};
use super::spec::{Access, Arg, KeyUse, Spec};
use super::{Command, Visitor, lock};
use crate::model::codec::{Damaged, Reader, require};
use crate::model::entry::Entry;
use crate::model::guard::{Guard, GuardChange};
use crate::model::lock::{Lock, LockChange, Step};
use crate::model::sequence::{Progress, Sequence};
use crate::model::stored::{FORMAT_VERSION, Kind, Recovery, Stored};
use crate::model::time;
use crate::model::token::Token;

const KEY: Arg = Arg::key("key", KeyUse::Write);
const CHANGE: Arg = Arg::bytes("change");
const BODY: Arg = Arg::bytes("body").option("", "");

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<Apply>();
    visitor.visit::<Recover>();
}

fn require_primary(server: &impl Server) -> Outcome {
    server.obeys().then_some(()).ok_or(Error::ReplicationOnly)
}

struct Apply;

impl Command for Apply {
    const SPEC: Spec = Spec {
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

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        let server = call.server;
        require_primary(server)?;
        let name = args.next(&KEY)?;
        let mut input = Reader::new(args.bytes(&CHANGE)?);
        let body = args.rest().first().map(|body| body.bytes());
        let (op, event) = Change::open(&mut input)?;
        let token = apply(call, server.write(name), op, input, body)?;
        call.node.tokens.observe(token);
        server.replicate_verbatim();
        server.announce(name, event);
        send(server, Reply::Ok)
    }
}

/// Returns the newest token in the change. A change to a key that is gone is dropped.
fn apply<S: Server>(
    call: &Call<S>,
    mut key: S::Key<'_>,
    op: Op,
    mut input: Reader,
    body: Option<&[u8]>,
) -> Outcome<Token> {
    match op {
        Op::Put => return Ok(put(&mut key, input, body)?),
        Op::Delete => key.delete(),
        Op::Table => {
            let table = input.number(0..=u32::MAX.into())? as usize;
            let offset = input.number(0..=isize::MAX as u64)? as usize;
            if let Some(guard) = key.get::<Guard>()? {
                guard.write_table(table, offset, body.ok_or(Damaged)?)?;
            }
        }
        Op::Guard => {
            let change = GuardChange::decode(&mut input)?;
            if let Some(guard) = key.get::<Guard>()? {
                guard
                    .apply(change)
                    .into_iter()
                    .for_each(|retired| call.server.discard(retired));
                return Ok(guard.newest_token());
            }
        }
        Op::Lock => {
            let change = LockChange::decode(&mut input)?;
            let token = match &change.step {
                Step::Hold(_, hold) => hold.token,
                _ => 0,
            };
            lock::apply(&mut key, change, false, |_| {})?;
            return Ok(token);
        }
        Op::Progress => {
            let progress = Progress::decode(&mut input)?;
            if let Some(sequence) = key.get::<Sequence>()? {
                sequence.progress = progress;
            }
        }
    }
    Ok(0)
}

fn put(key: &mut impl Key, mut input: Reader, body: Option<&[u8]>) -> Result<Token, Damaged> {
    fn object<T: Stored>(key: &mut impl Key, head: &[u8]) -> Result<Token, Damaged> {
        Ok(key.put(T::from_head(head)?).newest_token())
    }
    let kind = input.one_of(&Kind::ALL)?;
    let expires_at = input.number(time::STORED)?;
    let head = input.rest();
    match kind {
        Kind::Guard => object::<Guard>(key, head),
        Kind::Lock => object::<Lock>(key, head),
        Kind::Sequence => object::<Sequence>(key, head),
        Kind::Entry => {
            let entry = Entry::from_head(head)?;
            key.cache(&entry, body);
            key.expire_at(if expires_at == 0 {
                time::NEVER
            } else {
                expires_at
            });
            Ok(entry.newest_token())
        }
    }
}

struct Recover;

impl Command for Recover {
    const SPEC: Spec = Spec {
        name: RECOVER,
        summary: "Tells replicas and the AOF that their primary went through a recovery.",
        reply: "OK.",
        complexity: "O(1)",
        access: Access::Internal,
        args: &[CHANGE],
    };

    fn run<S: Server>(call: &mut Call<S>, mut args: Args<S::Text>) -> Outcome {
        require_primary(call.server)?;
        let mut input = Reader::new(args.bytes(&CHANGE)?);
        require(input.byte()? == FORMAT_VERSION)?;
        call.server.recover(Recovery::decode(&mut input)?);
        call.server.replicate_verbatim();
        send(call.server, Reply::Ok)
    }
}
