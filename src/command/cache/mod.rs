//! `CACHE.*`: one loader a key, and no old value written over a newer truth.

mod info;
mod invalidate;
mod lease;
mod lifetime;
mod read;
mod reader;
mod store;
mod waiter;

pub use waiter::WaitingReader;

use super::Visitor;
use super::change::{Change, Event, Op};
use super::error::Outcome;
use super::node::Call;
use super::server::{Key, Server, Text};
use super::spec::{Arg, KeyUse};
use super::waiting::Reach;
use crate::model::entry::{Entry, LINGER_MS, MAX_VERSION};
use crate::model::stored::Stored;
use crate::model::time::Millis;

const READ_KEY: Arg = Arg::key("key", KeyUse::Read);
const WRITE_KEY: Arg = Arg::key("key", KeyUse::Write);
const VERSION: Arg = Arg::integer("n", 0..=MAX_VERSION).option(
    "VERSION",
    "Makes n the lowest row version that the entry accepts.",
);

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<read::LockGet>();
    visitor.visit::<read::MLockGet>();
    visitor.visit::<read::Get>();
    visitor.visit::<store::Fill>();
    visitor.visit::<store::Absent>();
    visitor.visit::<lease::Abort>();
    visitor.visit::<lease::Renew>();
    visitor.visit::<store::Set>();
    visitor.visit::<invalidate::Invalidate>();
    visitor.visit::<invalidate::BeginWrite>();
    visitor.visit::<invalidate::EndWrite>();
    visitor.visit::<info::Info>();
}

/// What a write did to an entry.
enum Edit<'a, T> {
    Nothing,
    State(Event),
    Value(Event, &'a T),
}

impl<T> Edit<'_, T> {
    fn state_if(changed: bool, event: Event) -> Self {
        if changed {
            Self::State(event)
        } else {
            Self::Nothing
        }
    }
}

impl<S: Server> Call<'_, S> {
    /// Runs one write on an entry, stores and replicates the outcome, and serves its waiters.
    fn edit_entry<'v, R>(
        &mut self,
        name: &S::Text,
        write: impl FnOnce(&mut Entry, Millis) -> (R, Edit<'v, S::Text>),
    ) -> Outcome<R> {
        let (key, now) = (self.server.write(name), self.now());
        let mut entry = key.cached()?.map(|cached| cached.entry).unwrap_or_default();
        entry.drop_ended(now);
        let live_token = |entry: &Entry| entry.live_lease(now).map(|lease| lease.token);
        let leased = live_token(&entry);
        let (result, edit) = write(&mut entry, now);
        let (event, value) = match edit {
            Edit::Nothing => return Ok(result),
            Edit::State(event) => (event, None),
            Edit::Value(event, value) => (event, Some(value)),
        };
        if let Some(token) = leased.filter(|_| live_token(&entry).is_none()) {
            self.node.ledger.void(token);
        }
        entry.drop_ended(now);
        let value = value.filter(|_| entry.content(now).is_some());
        self.save_entry(key, name, entry, value, event);
        self.serve_within(name, value.map_or(Reach::Front, |_| Reach::Everyone));
        Ok(result)
    }

    fn save_entry(
        &self,
        mut key: S::Key<'_>,
        name: &S::Text,
        mut entry: Entry,
        value: Option<&S::Text>,
        event: Event,
    ) {
        if value.is_none() && entry.has_body() {
            // An `EXPIRE` that cut the value's life short must outlast the TTL that we set below.
            let expires_at = key.expires_at();
            if matches!(key.cached(), Ok(Some(old)) if expires_at < old.entry.ends_at()) {
                entry.end_content_by(expires_at);
            }
        }
        let ends_at = match entry.ends_at() {
            // A waiter's grant never creates a key, since the key's slot may be on its way out.
            0 if key.exists() && self.waiting_at(name) > 0 => self.now() + LINGER_MS,
            0 if key.exists() => {
                key.delete();
                return self.publish(key, name, &Change::new(Op::Delete, event, |_| {}), None);
            }
            0 => return,
            moment => moment,
        };
        key.cache(&entry, value.map(Text::bytes));
        key.expire_at(ends_at);
        self.publish(key, name, &Change::put(&entry, ends_at, event), value);
    }
}
