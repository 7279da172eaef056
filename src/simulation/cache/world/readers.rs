//! Readers, and the loaders that they become.

use super::{BYSTANDER, CLIENTS, World, pick};
use crate::simulation::Verdict;
use crate::simulation::cache::bugs::Bug;
use crate::simulation::cache::oracle::KEYS;
use crate::simulation::cache::requests::{Ms, Reading, Row};

pub struct Waiter {
    pub key: usize,
    pub deadline: Ms,
    pub how: Reading,
    key_vanished: bool,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub key: usize,
    pub token: u64,
    /// As it was when the lease arrived.
    row: Row,
}

impl World {
    pub(super) fn lockget(&mut self, key: usize) -> Verdict {
        let client = self.rng.u64(..CLIENTS);
        if self.waiters.contains_key(&client) {
            return Ok(());
        }
        let now = self.now();
        let how = Reading::draw(&mut self.rng, now);
        let wait_ms = self.rng.u64(..300).saturating_sub(100);
        let line = format!("CACHE.LOCKGET {key} {how} WAIT {wait_ms}");
        if let Some(reply) = self.send(client, &line) {
            return self.receive(key, client, &how, &reply.0);
        }
        let waiter = Waiter {
            key,
            deadline: now + wait_ms,
            how,
            key_vanished: false,
        };
        self.waiters.insert(client, waiter);
        self.oracle.parked(client)
    }

    pub(super) fn mlockget(&mut self) -> Verdict {
        let how = Reading::draw(&mut self.rng, self.primary.now());
        let keys @ [a, b, c] = [(); 3].map(|()| self.rng.usize(..KEYS));
        let reply = self.ask(&format!("CACHE.MLOCKGET 3 {a} {b} {c} {how}"));
        assert_eq!(reply.0.len(), 3 * keys.len());
        let mut reads = keys.into_iter().zip(reply.0.chunks(3));
        reads.try_for_each(|(key, read)| self.receive(key, BYSTANDER, &how, read))
    }

    pub(super) fn get(&mut self, key: usize) -> Verdict {
        let no_stale = self.rng.bool();
        let option = if no_stale { "NOSTALE" } else { "" };
        let reply = self.ask(&format!("CACHE.GET {key} {option}"));
        self.oracle.check_content(key, no_stale, &reply.0)
    }

    pub(super) fn deliver(&mut self) -> Verdict {
        let (unlucky, mut lost_lease) = (self.rng.u64(..CLIENTS), None);
        let dropped = Some(unlucky).filter(|_| self.bug != Some(Bug::TakesRepliesForSent));
        for (client, reply) in self.primary.take_woken(dropped) {
            self.outcomes.insert(format!("woken {}", reply.0[0]));
            let waiter = self
                .waiters
                .remove(&client)
                .ok_or("only waiters are woken")?;
            let may_give_up = waiter.key_vanished || self.now() >= waiter.deadline;
            if !(may_give_up && reply.0[0] == "busy") {
                self.receive(waiter.key, client, &waiter.how, &reply.0)?;
            }
            if client == unlucky && matches!(&*reply.0[0], "load" | "refresh") {
                lost_lease = self.loads.pop();
            }
        }
        lost_lease.map_or(Ok(()), |load| {
            self.oracle.undelivered(load.token);
            self.fire_timer()
        })
    }

    fn receive(&mut self, key: usize, client: u64, how: &Reading, read: &[String]) -> Verdict {
        if let ("load" | "refresh", Ok(token)) = (&*read[0], read[2].parse()) {
            let row = self.rows[key];
            self.loads.push(Load { key, token, row });
        }
        let has_line = how.budgeted && self.waiters.values().any(|waiter| waiter.how.budgeted);
        self.oracle.read(key, client, how, has_line, read)
    }

    pub(super) fn vanished(&mut self, key: usize) {
        for waiter in self.waiters.values_mut() {
            waiter.key_vanished |= waiter.key == key;
        }
    }

    pub(super) fn disconnect_a_waiter(&mut self) {
        let client = self.rng.u64(..CLIENTS);
        if self.waiters.remove(&client).is_some() {
            self.primary.disconnect(client);
        }
    }

    pub(super) fn advance_a_load(&mut self) -> Verdict {
        let Some(load) = pick(&mut self.rng, &mut self.loads) else {
            return Ok(());
        };
        let (Load { key, token, .. }, ms) = (load, self.rng.u64(1..100));
        match self.rng.u8(..20) {
            // The loader dies.
            0 => Ok(()),
            1..8 => {
                self.loads.push(load);
                Ok(())
            }
            8..10 => {
                self.loads.push(load);
                let accepted = self.is_accepted(&format!("CACHE.RENEW {key} {token} {ms}"));
                self.oracle.renewed(token, ms, accepted)
            }
            10..13 => self.abort(load, ms.saturating_sub(50)),
            _ => self.fill(load),
        }
    }

    fn abort(&mut self, load: Load, backoff_ms: Ms) -> Verdict {
        let Load { key, token, .. } = load;
        let accepted = self.is_accepted(&format!("CACHE.ABORT {key} {token} BACKOFF {backoff_ms}"));
        // The token is dead, but a confused client tries it again.
        self.loads.extend(accepted.then_some(load));
        self.oracle.aborted(token, backoff_ms, accepted)
    }

    fn fill(&mut self, Load { key, token, row }: Load) -> Verdict {
        let how = self.draw_store(key, row);
        let command = if row.deleted { "ABSENT" } else { "FILL" };
        let accepted = self.is_accepted(&format!("CACHE.{command} {key} {token} {how}"));
        self.oracle.filled(token, &how, accepted)
    }
}
