//! Seeded random histories of one guard, compared with the exact table behind it.

use fastrand::Rng;
use testkit::Trio;

use crate::*;

struct History {
    rng: Rng,
    client: Client,
    /// A row is here as often as it was added, and a cuckoo filter counts that.
    rows: Vec<u64>,
    /// The rebuild's token, and the rows its scan has yet to reach.
    scan: Option<(i64, Vec<u64>)>,
}

impl History {
    fn random_options(&mut self) -> String {
        let layout = self
            .rng
            .choice(["BLOOM", "COMPACT", "CUCKOO", "CUCKOO"])
            .unwrap();
        let error = self.rng.choice([0.5, 0.1, 0.001]).unwrap();
        format!("{layout} CAPACITY {} ERROR {error}", self.rng.u32(1..200))
    }

    fn step(&mut self) {
        match self.rng.u8(..12) {
            0..4 => self.insert(),
            4..7 => self.delete(),
            7..10 => self.advance_rebuild(),
            10 => self.start_rebuild(),
            _ => drop(self.client.ok("DEBUG RELOAD")),
        }
        assert_holds(&mut self.client, self.rows.clone());
    }

    fn insert(&mut self) {
        let rows: Vec<_> = (0..self.rng.u32(..400))
            .map(|_| self.rng.u64(..5000))
            .collect();
        add(&mut self.client, rows.clone());
        self.rows.extend(rows);
    }

    fn delete(&mut self) {
        self.rng.shuffle(&mut self.rows);
        let rows = self.rows.split_off(self.rows.len() * 2 / 3);
        if info(&mut self.client, "kind") == "cuckoo" {
            assert_eq!(delete(&mut self.client, rows.clone()), rows.len() as i64);
        }
    }

    fn start_rebuild(&mut self) {
        let command = format!("GUARD.REBUILD f {}", self.random_options());
        self.scan = Some((self.client.int(command), self.rows.clone()));
    }

    fn advance_rebuild(&mut self) {
        match self.scan.take() {
            None => self.start_rebuild(),
            Some((token, left)) if left.is_empty() => {
                self.client
                    .ok(format!("GUARD.ARM f TOKEN {token} MINITEMS 0"));
            }
            Some((token, mut left)) => {
                let rows = left.split_off(left.len().saturating_sub(700));
                self.client.ok(load_command(token, rows));
                self.scan = Some((token, left));
            }
        }
    }
}

#[test]
fn no_history_of_adds_deletes_rebuilds_and_reloads_loses_a_row() {
    let trio = Trio::start();
    for seed in 0..12 {
        println!("seed {seed}");
        let mut history = History {
            rng: Rng::with_seed(seed),
            client: trio.client(),
            rows: Vec::new(),
            scan: None,
        };
        let create = format!("GUARD.CREATE f {}", history.random_options());
        history.client.ok("DEL f");
        history.client.ok(create);
        for _ in 0..60 {
            history.step();
        }
        trio.assert_same_digest();
    }
    trio.assert_rewrites_agree();
}
