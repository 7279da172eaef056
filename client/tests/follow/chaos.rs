//! Changes in plain SQL, while the follower, Redis and the database are each killed and failed
//! over, leave no stale entry and no blocked row, and nobody has to arm the guard.
//!
//! `FOLLOW_CHANGES` sets the size, and `FOLLOW_SEED` the order and the moments of the faults.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use testkit::{Mariadb, Postgres, Sentinels, Server, eventually, eventually_some, setting};

use crate::outages::cut_off;
use crate::{Database, Follower, KEPT, USERS, await_checkpoint, insert};

/// Each transaction inserts this many rows, and changes as many of the round before.
const IDS_PER_TRANSACTION: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillFollower,
    KillRedis,
    KillDatabase,
    KillAll,
    FailFollowerOver,
    FailRedisOver,
    FailDatabaseOver,
}
use Fault::*;

trait Mortal: Database + Sized {
    fn with_replica() -> (Self, Self);
    fn crash(&mut self);
    fn hand_over(&mut self, replica: Self);
}

impl Mortal for Mariadb {
    fn with_replica() -> (Self, Self) {
        let (primary, replica) = (Self::with_users(), Self::with("--server-id=2"));
        replica.sql(USERS);
        replica.point_at(&primary);
        replica.sql("START REPLICA");
        (primary, replica)
    }

    fn crash(&mut self) {
        self.restart();
    }

    fn hand_over(&mut self, replica: Self) {
        self.fail_over_to(replica);
    }
}

impl Mortal for Postgres {
    fn with_replica() -> (Self, Self) {
        let primary = Self::with_users();
        let standby = primary.start_standby();
        (primary, standby)
    }

    fn crash(&mut self) {
        self.restart();
    }

    fn hand_over(&mut self, standby: Self) {
        self.fail_over_to(standby);
    }
}

struct World<D> {
    follower: Follower,
    redis: Sentinels,
    database: D,
    replica: Option<D>,
    spare_id: u32,
}

#[test]
fn mysql_is_followed_through_kills_and_failovers() {
    run::<Mariadb>();
}

#[test]
fn postgres_is_followed_through_kills_and_failovers() {
    run::<Postgres>();
}

fn run<D: Mortal>() {
    let mut random = StdRng::seed_from_u64(setting("FOLLOW_SEED", 1));
    let mut faults = [
        KillFollower,
        KillRedis,
        KillDatabase,
        KillAll,
        FailFollowerOver,
        FailRedisOver,
        FailDatabaseOver,
    ];
    faults.shuffle(&mut random);
    let changes_per_round = setting("FOLLOW_CHANGES", 7000).div_ceil(faults.len() as u64) as u32;
    let ids_per_round = changes_per_round
        .div_ceil(2)
        .next_multiple_of(IDS_PER_TRANSACTION);
    let mut world = World::<D>::start();
    world.write(&transactions(0..ids_per_round, 0));
    for (round, fault) in (1..).zip(faults) {
        let new_ids = round * ids_per_round..(round + 1) * ids_per_round;
        world.await_healing();
        world.fill_cache(new_ids.start - ids_per_round..new_ids.end);
        if fault == FailRedisOver {
            world.redis.replica.await_sync(&world.redis.primary);
            cut_off(&world.redis.replica, &world.redis.primary);
        }
        let all = transactions(new_ids.clone(), ids_per_round);
        let (before, after) = all.split_at(random.random_range(0..all.len()) + 1);
        world.write(before);
        if random.random() {
            await_checkpoint(&world.database, &mut world.redis.primary.client());
        }
        world.suffer(fault);
        let struck = Instant::now();
        world.write(after);
        world.await_healing();
        println!("{fault:?}: blocking again after {:.1?}", struck.elapsed());
        world.assert_nothing_is_stale_or_blocked(0..new_ids.end, fault);
    }
}

/// Inserts `ids`. Of the rows `distance` before them, it updates 60%, renumbers 20% and deletes 20%.
fn transactions(ids: Range<u32>, distance: u32) -> Vec<String> {
    let transaction = |(step, first): (usize, u32)| {
        let change = match step % 5 {
            _ if distance == 0 => "SELECT 1 FROM users",
            0 => "DELETE FROM users",
            1 => "UPDATE users SET id = -id",
            _ => "UPDATE users SET n = n + 1",
        };
        let (insert, old) = (insert(first..first + IDS_PER_TRANSACTION), first - distance);
        let end = old + IDS_PER_TRANSACTION;
        format!("BEGIN; {insert}; {change} WHERE id >= {old} AND id < {end}; COMMIT")
    };
    let firsts = ids.step_by(IDS_PER_TRANSACTION as usize);
    firsts.enumerate().map(transaction).collect()
}

fn both_signs(ids: Range<u32>) -> Vec<String> {
    ids.flat_map(|id| [format!("{id}"), format!("-{id}")])
        .collect()
}

impl<D: Mortal> World<D> {
    fn start() -> Self {
        let (database, replica) = D::with_replica();
        // A restart must not start a failover of its own.
        let patient = "sentinel down-after-milliseconds main 600000";
        let redis = Sentinels::with(Server::builder(), patient);
        Self {
            follower: Follower::start(&database, &redis.url(), KEPT),
            redis,
            database,
            replica: Some(replica),
            spare_id: 1 << 30,
        }
    }

    fn write(&self, transactions: &[String]) {
        for some in transactions.chunks(100) {
            self.database.rows(&some.join(";"));
        }
    }

    fn rows(&self) -> HashMap<String, String> {
        let rows = self.database.rows("SELECT id, n FROM users").into_iter();
        rows.map(|row| (row[0].clone(), row[1].clone())).collect()
    }

    /// Caches these rows, missing ones too. A crash takes Redis back to here.
    fn fill_cache(&self, ids: Range<u32>) {
        let (rows, mut redis) = (self.rows(), self.redis.primary.client());
        let value = |id: &String| rows.get(id).map_or("none", String::as_str);
        let set = |id: &String| format!("CACHE.SET user:{id} {} PERSIST", value(id));
        redis.pipeline(both_signs(ids).iter().map(set));
        eventually("no other save is under way", || {
            !redis.call("SAVE").is_error()
        });
    }

    fn suffer(&mut self, fault: Fault) {
        let url = self.redis.url();
        let spawn = |database: &D| Follower::spawn(&database.source(), &url, KEPT, &[]);
        match fault {
            KillRedis => self.redis.primary.restart(),
            KillDatabase => self.database.crash(),
            KillFollower | KillAll => {
                self.follower.process.kill();
                if fault == KillAll {
                    self.redis.primary.restart();
                    self.database.crash();
                }
                self.follower = spawn(&self.database);
            }
            FailFollowerOver => {
                let twin = spawn(&self.database);
                eventually("the twin follows or waits", || {
                    ["following from", "in use"]
                        .iter()
                        .any(|text| twin.log().contains(text))
                });
                self.follower = twin;
            }
            FailRedisOver => self.redis.fail_over(),
            FailDatabaseOver => self.database.hand_over(self.replica.take().unwrap()),
        }
    }

    /// Waits on a row of its own too: a checkpoint from before a failover may look up to date.
    fn await_healing(&mut self) {
        let (mut redis, id) = (self.redis.primary.client(), self.spare_id);
        self.spare_id += 1;
        redis.ok(format!("CACHE.SET user:{id} old"));
        self.database.rows(&insert(id..id + 1));
        eventually("the last change is applied", || {
            redis.read(format!("CACHE.GET user:{id}")).value.is_none()
        });
        eventually("the guard blocks", || {
            redis.text(format!("GUARD.CHECK users {id}")) == "pass"
        });
        await_checkpoint(&self.database, &mut redis);
    }

    fn assert_nothing_is_stale_or_blocked(&self, ids: Range<u32>, fault: Fault) {
        let (rows, ids, mut redis) = (self.rows(), both_signs(ids), self.redis.primary.client());
        let reads = redis.pipeline(ids.iter().map(|id| format!("CACHE.GET user:{id}")));
        let mut kept = 0;
        for (id, value) in ids.iter().zip(reads.iter().map(|reply| reply.read().value)) {
            let row = rows.get(id).map_or("none", String::as_str);
            assert!(
                value.as_ref().is_none_or(|value| value == row),
                "user:{id} is stale after {fault:?}"
            );
            kept += usize::from(value.is_some());
        }
        assert_eq!(
            kept == 0,
            fault == FailDatabaseOver,
            "only that needs a sweep: {fault:?}"
        );
        let answers = eventually_some("the guard answers for all", || {
            let answers = redis.pipeline(ids.iter().map(|id| format!("GUARD.CHECK users {id}")));
            let answers: Vec<_> = answers.iter().map(|answer| answer.text()).collect();
            answers
                .iter()
                .all(|answer| answer != "unguarded")
                .then_some(answers)
        });
        let blocked = ids
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| *answer == "blocked");
        let (real, unreal): (Vec<_>, Vec<_>) = blocked.partition(|(id, _)| rows.contains_key(*id));
        assert!(
            real.is_empty() && !unreal.is_empty(),
            "after {fault:?}: {real:?}"
        );
    }
}
