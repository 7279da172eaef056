//! Steps that add rows, look them up and rebuild the guard.

use std::time::Instant;

use super::Worker;
use crate::history::Fact;

impl Worker<'_> {
    pub(super) fn insert_row(&mut self) -> Option<()> {
        let (table, row) = (self.table(), self.rng.u64(..));
        let _transaction = table.transactions.read().unwrap();
        self.call(format!("GUARD.ADD @rows {row}"))?;
        table.rows.lock().unwrap().push(row);
        self.span.end = Instant::now();
        self.record(Fact::Committed { row })
    }

    /// A row that exists. Recent ones are the likeliest to be lost.
    pub(super) fn recent_row(&mut self) -> Option<u64> {
        let rows = self.table().rows.lock().unwrap();
        let age = self.rng.usize(..18);
        rows.iter().rev().nth(age).or(rows.first()).copied()
    }

    pub(super) fn look_up_row(&mut self) -> Option<()> {
        let existing = self.recent_row().filter(|_| self.rng.u8(..10) > 0);
        let row = existing.unwrap_or_else(|| self.rng.u64(..));
        self.check(row)
    }

    pub fn check(&mut self, row: u64) -> Option<()> {
        let verdict = self.call(format!("GUARD.CHECK @rows {row}"))?;
        (verdict == "blocked").then(|| self.record(Fact::Blocked { row }))?
    }

    pub(super) fn rebuild_guard(&mut self) -> Option<()> {
        let token = self.call("GUARD.REBUILD @rows".into())?.int();
        drop(self.table().transactions.write().unwrap());
        let rows = self.table().rows.lock().unwrap().clone();
        let lines: String = rows.iter().map(|row| format!("{row}\\n")).collect();
        self.call(format!("GUARD.LOAD @rows {token} \"{lines}\""))?;
        self.call(format!("GUARD.ARM @rows TOKEN {token} MINITEMS 0"))
            .map(drop)
    }
}
