//! A client that uses every family of commands as the manual says.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use testkit::{ClusterClient, Reply};

use crate::history::{Event, Fact, Group, Span};
use crate::world::{GROUPS, KEYS, Table, World};

const LOCK_TTL_MS: u64 = 200;
/// A holder stops this much early, since deadlines are in whole milliseconds.
const ROUNDING_MS: u64 = 5;
const MOST_SLOW_LOADS: usize = 50;
/// The refusals that a fault may cause.
const EXPECTED_ERRORS: [&str; 3] = ["TRYAGAIN", "UNBLOCKED", "NOREBUILD"];

struct Load {
    group: Group,
    key: usize,
    token: i64,
    leased_by: Instant,
    version: u64,
}

pub struct Worker<'a> {
    world: &'a World,
    client: ClusterClient,
    rng: Rng,
    /// The group of the current step.
    pub group: Group,
    /// That of the last call.
    span: Span,
    slow_loads: Vec<Load>,
}

impl<'a> Worker<'a> {
    pub fn new(world: &'a World, client: ClusterClient, rng: Rng) -> Self {
        let span = Instant::now()..Instant::now();
        Self {
            world,
            client,
            rng,
            group: 0,
            span,
            slow_loads: Vec::new(),
        }
    }

    /// A step ends early, with `None`, where a reply is lost or a refusal.
    pub fn step(&mut self) -> Option<()> {
        self.group = self.rng.usize(..GROUPS);
        match self.rng.u8(..100) {
            0..2 if self.world.rebuilds => self.rebuild_guard(),
            0..12 => self.insert_row(),
            12..30 => self.look_up_row(),
            30..42 => self.draw_number(),
            42..54 => self.update_row(),
            54..85 => self.read_through(),
            _ => self.hold_lock(),
        }
    }

    fn insert_row(&mut self) -> Option<()> {
        let (table, row) = (self.table(), self.rng.u64(..));
        let _transaction = table.transactions.read().unwrap();
        self.call(format!("GUARD.ADD @rows {row}"))?;
        table.rows.lock().unwrap().push(row);
        self.span.end = Instant::now();
        self.record(Fact::Committed { row })
    }

    /// A recent row, which is the likeliest to be lost, or one that doesn't exist.
    fn look_up_row(&mut self) -> Option<()> {
        let age = self.rng.usize(..20);
        let recent = self
            .table()
            .rows
            .lock()
            .unwrap()
            .iter()
            .rev()
            .nth(age)
            .copied();
        let row = recent
            .filter(|_| age < 18)
            .unwrap_or_else(|| self.rng.u64(..));
        self.check(row)
    }

    pub fn check(&mut self, row: u64) -> Option<()> {
        let verdict = self.call(format!("GUARD.CHECK @rows {row}"))?;
        (verdict == "blocked").then(|| self.record(Fact::Blocked { row }))?
    }

    fn rebuild_guard(&mut self) -> Option<()> {
        let token = self.call("GUARD.REBUILD @rows".into())?.int();
        drop(self.table().transactions.write().unwrap());
        let rows = self.table().rows.lock().unwrap().clone();
        let lines: String = rows.iter().map(|row| format!("{row}\\n")).collect();
        self.call(format!("GUARD.LOAD @rows {token} \"{lines}\""))?;
        self.call(format!("GUARD.ARM @rows TOKEN {token} MINITEMS 0"))
            .map(drop)
    }

    fn draw_number(&mut self) -> Option<()> {
        let number = self.call("SEQ.NEXT @serial".into())?.int();
        self.record(Fact::Number(number))
    }

    fn update_row(&mut self) -> Option<()> {
        let key = self.rng.usize(..KEYS);
        let version = self.table().versions[key].fetch_add(1, SeqCst) + 1;
        let command = if self.rng.bool() {
            "CACHE.INVALIDATE"
        } else {
            "DEL"
        };
        self.call(format!("{command} @{key}"))?;
        self.record(Fact::Invalidated { key, version })
    }

    fn read_through(&mut self) -> Option<()> {
        let key = self.rng.usize(..KEYS);
        let read = self
            .call(format!("CACHE.LOCKGET @{key} LEASE 20 WAIT 30"))?
            .read();
        if let Some(value) = &read.value {
            let version = value.parse().unwrap();
            return self.record(Fact::Hit { key, version });
        }
        let load = (read.status == "load").then(|| Load {
            group: self.group,
            key,
            token: read.token(),
            leased_by: self.span.end,
            version: self.table().versions[key].load(SeqCst),
        })?;
        if self.rng.bool() {
            return self.fill(load);
        }
        // Some loads take long enough to span invalidations and faults.
        self.slow_loads.push(load);
        let done = self.rng.usize(..MOST_SLOW_LOADS);
        let load = (done < self.slow_loads.len()).then(|| self.slow_loads.swap_remove(done))?;
        self.fill(load)
    }

    fn fill(&mut self, load: Load) -> Option<()> {
        self.group = load.group;
        let Load { key, leased_by, .. } = load;
        let stored = self.call(format!("CACHE.FILL @{key} {} {}", load.token, load.version))? == 1;
        stored.then(|| self.record(Fact::Filled { key, leased_by }))?
    }

    fn hold_lock(&mut self) -> Option<()> {
        let owner = self.rng.u64(..);
        let grant = self.call(format!("LOCK.ACQUIRE @lock {owner} {LOCK_TTL_MS} WAIT 20"))?;
        let fence = (!grant.is_nil()).then(|| grant.int())?;
        let until = self.span.start + Duration::from_millis(LOCK_TTL_MS - ROUNDING_MS);
        // Some holders never release.
        if self.rng.u8(..40) == 0 {
            return self.record(Fact::Held { fence, until });
        }
        sleep(Duration::from_millis(2));
        self.record(Fact::Held {
            fence,
            until: until.min(Instant::now()),
        });
        self.call(format!("LOCK.RELEASE @lock {owner}")).map(drop)
    }

    /// `@` stands for the group's hash tag.
    fn call(&mut self, line: String) -> Option<Reply> {
        let start = Instant::now();
        let reply = self
            .client
            .try_call(line.replace('@', &format!("{{g{}}}", self.group)));
        self.span = start..Instant::now();
        let trouble = match reply {
            Ok(Reply::Error(error)) => error,
            Err(hang) if hang.kind() == ErrorKind::WouldBlock => "no reply".into(),
            reply => return reply.ok(),
        };
        if !EXPECTED_ERRORS.iter().any(|code| trouble.starts_with(code)) {
            self.record(Fact::Unexpected(format!("{line:.60}: {trouble}")));
        }
        None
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
}
