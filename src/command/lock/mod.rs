//! `LOCK.*`: mutual exclusion with fencing and a fair queue.

mod acquire;
mod claim;
mod held;

pub use claim::Claim;

use super::Visitor;
use super::change::{Change, Event, Op};
use super::error::Outcome;
use super::node::Call;
use super::server::{Key, Server, WrongType};
use super::spec::Arg;
use crate::model::lock::{Lock, LockChange, MAX_OWNER_BYTES, Step};
use crate::model::time::{LONGEST, NEVER};
use crate::model::token::Token;

const OWNER: Arg = Arg::short_bytes("owner", MAX_OWNER_BYTES);
const TTL: Arg = Arg::integer("ttl", 1..=LONGEST);

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<acquire::Acquire>();
    visitor.visit::<acquire::MAcquire>();
    visitor.visit::<held::Renew>();
    visitor.visit::<held::Release>();
    visitor.visit::<held::Info>();
}

/// Applies a change on a primary or a replica. A lock left with no holder goes, unless `awaited`.
pub fn apply(
    key: &mut impl Key,
    change: LockChange,
    awaited: bool,
    ended: impl FnMut(Token),
) -> Result<(), WrongType> {
    let Some(lock) = key.get::<Lock>()? else {
        let mut lock = Lock::default();
        lock.apply(change, ended);
        if !lock.is_empty() {
            key.put(lock);
        }
        return Ok(());
    };
    lock.apply(change, ended);
    if lock.is_empty() && !awaited {
        key.delete();
    } else {
        // A TTL that someone set would free the lock under its holder.
        key.expire_at(NEVER);
        key.reschedule::<Lock>();
    }
    Ok(())
}

impl<S: Server> Call<'_, S> {
    fn change_lock(
        &mut self,
        mut key: S::Key<'_>,
        name: &S::Text,
        step: Step,
        event: Event,
    ) -> Outcome {
        let change = LockChange {
            at: self.now(),
            step,
        };
        let replicated = Change::new(Op::Lock, event, |out| change.encode(out));
        let awaited = self.waiting_at(name) > 0;
        let place = (!self.node.bonds.is_empty()).then(|| self.place(name));
        apply(&mut key, change, awaited, |token| {
            place
                .iter()
                .for_each(|place| drop(self.node.bonds.unbind(place, token)));
        })?;
        self.publish(key, name, &replicated, None);
        Ok(())
    }

    /// Releases a hold whose connection is gone, unless it has ended by other means.
    pub(super) fn release_grant(&mut self, name: &S::Text, owner: &[u8], token: Token) {
        // A key that has changed type has no hold to release.
        let _ = self.release(name, owner, Some(token));
    }

    /// Removes a lock that all its holders have let run out.
    pub fn expire_lock(&mut self, name: &S::Text) {
        self.serve(name);
        let mut key = self.server.write(name);
        if matches!(key.get::<Lock>(), Ok(Some(lock)) if lock.holders(self.now()).next().is_none())
        {
            let _ = self.change_lock(key, name, Step::Expire, Event::LockExpire);
        }
    }

    /// Forgets the `BOUND` holds that went with a key that was removed or replaced.
    pub(super) fn drop_broken_bonds(&mut self, name: &S::Text) {
        let (place, now) = (self.place(name), self.now());
        let mut key = self.server.write(name);
        let lock = key.get::<Lock>().ok().flatten();
        let standing = |owner: &[u8]| Some(lock.as_ref()?.hold_of(owner, now)?.token);
        let broken = self
            .node
            .bonds
            .at(&place)
            .filter(|grant| grant.owner.as_deref().and_then(standing) != Some(grant.token));
        for token in broken.map(|grant| grant.token).collect::<Vec<_>>() {
            self.node.bonds.unbind(&place, token);
        }
    }
}
