//! Locks and sequences that no client uses. Eviction picks them first, and must not take them.

use testkit::{Client, Reply, Server};

use super::memory::behind_evicting_writes;

const COUNT: usize = 1000;
/// Few enough for the server to read them together with the writes before them.
const KEYS_PER_PIPELINE: usize = 200;
const COPIES_DB: u8 = 3;
const COUNTER: i64 = 41;

/// Even keys are locks, and odd ones sequences. They move between databases 1 and 2.
pub struct IdleObjects {
    db: u8,
    renames: usize,
    tokens: Vec<Reply>,
}

impl IdleObjects {
    pub fn create(server: &Server) -> Self {
        let mut idle = Self {
            db: 1,
            renames: 0,
            tokens: Vec::new(),
        };
        let client = &mut server.client();
        idle.tokens = idle.on_every_other(client, 0, "LOCK.ACQUIRE # idle 3600000 QUARANTINE 0");
        idle.on_every_other(client, 1, "SEQ.CREATE #");
        idle.on_every_other(client, 1, &format!("SEQ.RANGE # {COUNTER}"));
        idle
    }

    pub fn swap_databases(&mut self, client: &mut Client) {
        let replies = behind_evicting_writes(client, 0, ["SWAPDB 1 2".into()]);
        assert_eq!(replies, ["OK"]);
        self.db = self.other_db();
    }

    pub fn rename(&mut self, client: &mut Client) {
        let rename = |n| format!("RENAME {} {}:{n}", self.key(n), self.renames + 1);
        for reply in self.on_all_while_evicting(client, rename) {
            assert_eq!(reply, "OK");
        }
        self.renames += 1;
    }

    pub fn move_to_other_database(&mut self, client: &mut Client) {
        let move_key = |n| format!("MOVE {} {}", self.key(n), self.other_db());
        for reply in self.on_all_while_evicting(client, move_key) {
            assert_eq!(reply, 1);
        }
        self.db = self.other_db();
    }

    pub fn copy(&self, client: &mut Client) {
        let copy = |n| format!("COPY {} {n} DB {COPIES_DB} REPLACE", self.key(n));
        for reply in self.on_all_while_evicting(client, copy) {
            assert!(reply == 1 || reply.error().starts_with("OOM"), "{reply:?}");
        }
    }

    /// Every lock has its first holder, and no sequence has gone back.
    pub fn assert_intact(&self, server: &Server) {
        let client = &mut server.client();
        let locks = self.on_every_other(client, 0, "LOCK.INFO #");
        let is_held =
            |(info, token): &(&Reply, &Reply)| !info.is_nil() && info.map()["token"] == **token;
        let held = locks.iter().zip(&self.tokens).filter(is_held).count();
        let numbers = self.on_every_other(client, 1, "SEQ.NEXT #");
        let goes_on = |reply: &&Reply| matches!(reply, Reply::Int(number) if *number > COUNTER);
        let going_on = numbers.iter().filter(goes_on).count();
        assert_eq!([held, going_on], [COUNT / 2; 2], "locks and sequences left");
    }

    /// `#` stands for the key.
    fn on_every_other(&self, client: &mut Client, first: usize, line: &str) -> Vec<Reply> {
        client.ok(format!("SELECT {}", self.db));
        let numbers = (first..COUNT).step_by(2);
        client.pipeline(numbers.map(|n| line.replace('#', &self.key(n))))
    }

    fn on_all_while_evicting(
        &self,
        client: &mut Client,
        line: impl Fn(usize) -> String,
    ) -> Vec<Reply> {
        let send = |first| {
            let lines = (first..first + KEYS_PER_PIPELINE).map(&line);
            behind_evicting_writes(client, self.db, lines)
        };
        (0..COUNT)
            .step_by(KEYS_PER_PIPELINE)
            .flat_map(send)
            .collect()
    }

    fn key(&self, number: usize) -> String {
        format!("{}:{number}", self.renames)
    }

    fn other_db(&self) -> u8 {
        3 - self.db
    }
}
