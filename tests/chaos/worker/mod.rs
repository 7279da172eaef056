//! A client that uses every family of commands as the manual says.

mod cache;
mod calls;
mod guard;
mod lock;

use std::time::Instant;

use fastrand::Rng;
use testkit::ClusterClient;

use crate::history::{Event, Fact, Group, Span};
use crate::world::{GROUPS, Table, World};
pub use lock::TTL_MS as LOCK_TTL_MS;

pub struct Worker<'a> {
    world: &'a World,
    client: ClusterClient,
    rng: Rng,
    /// The group of the current step.
    pub group: Group,
    /// That of the last call.
    span: Span,
    slow_loads: Vec<cache::Load>,
    /// The last token that a call on a scratch key got.
    scratch_token: i64,
}

impl<'a> Worker<'a> {
    pub fn new(world: &'a World, client: ClusterClient, rng: Rng) -> Self {
        Self {
            world,
            client,
            rng,
            group: 0,
            span: Instant::now()..Instant::now(),
            slow_loads: Vec::new(),
            scratch_token: 1,
        }
    }

    /// A step ends early, with `None`, where a reply is lost or a refusal.
    pub fn step(&mut self) -> Option<()> {
        self.group = self.rng.usize(..GROUPS);
        match self.rng.u8(..100) {
            0..2 if self.world.rebuilds => self.rebuild_guard(),
            0..12 => self.insert_row(),
            12..28 => self.look_up_row(),
            28..37 => self.draw_number(),
            37..39 => self.draw_range(),
            39..47 => self.update_row(),
            47..50 => self.update_row_under_mark(),
            50..70 => self.read_through(),
            70..76 => self.read_several(),
            76..81 => self.read_missing_row(),
            81..85 => self.peek(),
            85..97 => self.hold_lock(),
            _ => self.hold_both_locks(),
        }
    }

    /// A step of an application that only writes.
    pub fn write(&mut self) -> Option<()> {
        self.group = self.rng.usize(..GROUPS);
        match self.rng.u8(..4) {
            0 => self.insert_row(),
            1 => self.draw_number(),
            2 => self.update_row(),
            _ => self.update_row_under_mark(),
        }
    }

    fn draw_number(&mut self) -> Option<()> {
        let number = self.call("SEQ.NEXT @serial".into())?.int();
        self.record(Fact::Number(number))
    }

    fn draw_range(&mut self) -> Option<()> {
        let ends = self.call("SEQ.RANGE @serial 3".into())?.ints();
        assert_eq!(ends, [ends[0], ends[0] + 2]);
        (ends[0]..=ends[1]).try_for_each(|number| self.record(Fact::Number(number)))
    }

    fn record(&self, fact: Fact) -> Option<()> {
        self.world.record(Event {
            span: self.span.clone(),
            group: self.group,
            fact,
        });
        Some(())
    }

    fn table(&self) -> &'a Table {
        &self.world.tables[self.group]
    }

    /// One of `choices`, at random.
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}
