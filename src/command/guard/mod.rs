//! `GUARD.*`: filters that keep lookups of rows that don't exist away from the database.
//!
//! Adding and deleting items is a pure function of the stored filter, so those commands are
//! replicated as they came. Everything else is replicated as its outcome.

mod info;
mod items;
mod lifecycle;
mod lookup;

use super::Visitor;
use super::change::{Change, Event, Op};
use super::error::{Error, Outcome};
use super::memory::FilterMemory;
use super::node::Call;
use super::server::{Key, Server, Text};
use super::spec::{Arg, KeyUse};
use crate::model::filter::{Filter, Layout, Plan};
use crate::model::guard::{Guard, GuardChange, Verdict};
use crate::model::time::NEVER;

pub const READ_FILTER: Arg = Arg::key("filter", KeyUse::Read);
const WRITE_FILTER: Arg = Arg::key("filter", KeyUse::Write);
pub const ITEM: Arg = Arg::bytes("item");

const DEFAULT_PLAN: Plan = Plan {
    layout: Layout::Blocked,
    capacity: 10_000,
    error: 0.01,
};

pub fn visit_all(visitor: &mut impl Visitor) {
    visitor.visit::<lifecycle::Create>();
    visitor.visit::<items::Add>();
    visitor.visit::<lookup::Exists>();
    visitor.visit::<lookup::MExists>();
    visitor.visit::<items::Del>();
    visitor.visit::<lookup::Check>();
    visitor.visit::<lookup::Get>();
    visitor.visit::<lifecycle::Arm>();
    visitor.visit::<lifecycle::Disarm>();
    visitor.visit::<lifecycle::Rebuild>();
    visitor.visit::<items::Load>();
    visitor.visit::<lifecycle::Cancel>();
    visitor.visit::<info::Info>();
}

impl<S: Server> Call<'_, S> {
    /// Opening the filter also keeps it warm for LRU and LFU.
    pub(super) fn check_guard(&self, filter: &S::Text, item: &[u8]) -> Outcome<Verdict> {
        let mut key = self.server.read(filter);
        let guard = key.get::<Guard>()?;
        Ok(guard.map_or(Verdict::Unguarded, |guard| {
            guard.check(item, self.node.is_primary)
        }))
    }

    pub(super) fn check_guard_each(
        &self,
        filter: &S::Text,
        items: &[&S::Text],
    ) -> Outcome<Vec<Verdict>> {
        let mut key = self.server.read(filter);
        let Some(guard) = key
            .get::<Guard>()?
            .filter(|guard| guard.state().blocks(self.node.is_primary))
        else {
            return Ok(vec![Verdict::Unguarded; items.len()]);
        };
        let mut verdicts = Vec::with_capacity(items.len());
        guard.filter.contains_each::<FilterMemory<S>>(
            items.iter().map(|item| item.bytes()),
            |found| {
                verdicts.push(if found {
                    Verdict::Pass
                } else {
                    Verdict::Blocked
                });
            },
        );
        Ok(verdicts)
    }

    fn new_filter(&self, plan: Plan) -> Outcome<Filter> {
        let mut memory = FilterMemory::new(self.server);
        Filter::new(plan, self.server.entropy(), &mut memory)
            .map_err(|_| Error::FilterRefused(memory.shortage))
    }

    fn create_guard(&self, name: &S::Text, plan: Plan) -> Outcome {
        let guard = Guard::new(self.new_filter(plan)?);
        let change = Change::put(&guard, NEVER, Event::GuardCreate);
        let mut key = self.server.write(name);
        key.put(guard);
        self.publish(key, name, &change, None);
        Ok(())
    }

    fn change_guard(
        &self,
        mut key: S::Key<'_>,
        name: &S::Text,
        change: GuardChange,
        event: Event,
    ) -> Outcome {
        let replicated = Change::new(Op::Guard, event, |out| change.encode(out));
        let guard = key.get::<Guard>()?.ok_or(Error::NoFilter)?;
        if let Some(retired) = guard.apply(change) {
            self.server.discard(retired);
        }
        self.publish(key, name, &replicated, None);
        Ok(())
    }
}
