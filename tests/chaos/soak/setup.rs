//! The features of one round, and the servers that have them.

use fastrand::Rng;
use testkit::{Client, POLICIES, Server, Trio, eventually};

use super::memory;

const AOF: &str = "--appendonly yes --appendfsync no --auto-aof-rewrite-percentage 0";
const LAZY_FREE: [&str; 5] = ["eviction", "expire", "server-del", "user-del", "user-flush"];
const DEFRAG_CPU_PERCENT: u8 = 10;

#[derive(Debug)]
pub struct Setup {
    policy: &'static str,
    io_threads: u64,
    aof: bool,
    chained_replica: bool,
    lazy_free: bool,
    defrag: bool,
    pub tracking: bool,
}

impl Setup {
    /// The policies take turns. The first round has every feature, and the others a random mix.
    pub fn choose(round: usize, rng: &mut Rng) -> Self {
        let mut maybe = || round == 0 || rng.bool();
        Self {
            policy: POLICIES[round % POLICIES.len()],
            io_threads: if maybe() { 2 } else { 1 },
            aof: maybe(),
            chained_replica: maybe(),
            lazy_free: maybe(),
            defrag: maybe(),
            tracking: maybe(),
        }
    }
}

/// A primary, its replica, and maybe a replica of that.
pub struct Servers {
    pair: Trio,
    chained: Option<Server>,
    pub aof: bool,
}

impl Servers {
    pub fn start(setup: &Setup) -> Self {
        let mut options = Server::builder()
            .io_threads(setup.io_threads)
            .args(memory::SMALL_BACKLOG)
            .args(&format!("--maxmemory-policy {}", setup.policy));
        for occasion in LAZY_FREE {
            let answer = if setup.lazy_free { "yes" } else { "no" };
            options = options.args(&format!("--lazyfree-lazy-{occasion} {answer}"));
        }
        let aof = if setup.aof { AOF } else { "" };
        let primary = options.clone().args(aof).start();
        if setup.defrag {
            primary.client().start_defrag(DEFRAG_CPU_PERCENT);
        }
        let replica = options.clone().start();
        Self {
            pair: Trio { primary, replica },
            chained: setup.chained_replica.then(|| options.start()),
            aof: setup.aof,
        }
    }

    pub fn primary(&self) -> &Server {
        &self.pair.primary
    }

    /// Called with the clients at work, so that the full syncs happen under load.
    pub fn attach_replicas(&self) {
        self.pair.replica.replica_of(self.primary());
        if let Some(chained) = &self.chained {
            chained.replica_of(&self.pair.replica);
        }
    }

    /// Holds the clients' writes for as long as it takes to compare digests.
    pub fn assert_last_replica_agrees(&self) {
        let _pause = WritePause::start(self.primary());
        let last = self.chained.as_ref().unwrap_or(&self.pair.replica);
        assert_follows(last, self.primary());
    }

    /// The replicas, and the files if there is an AOF.
    pub fn assert_copies_agree(&self) {
        match self.aof {
            true => self.pair.assert_same_digest(),
            false => self.pair.assert_replica_agrees(),
        }
        if let Some(chained) = &self.chained {
            assert_follows(chained, self.primary());
        }
    }

    /// Returns the new primary.
    pub fn fail_over_while_evicting(&self) -> &Server {
        let (old, heir) = (self.primary(), &self.pair.replica);
        let mut admin = old.client();
        memory::fill(&mut admin);
        let replies = memory::behind_evicting_writes(&mut admin, 0, ["FAILOVER".into()]);
        assert_eq!(replies, ["OK"]);
        eventually("the failover ends", || {
            admin.info("replication").text("master_failover_state") == "no-failover"
        });
        assert_eq!(heir.client().info("replication").text("role"), "master");
        assert_follows(old, heir);
        heir
    }
}

/// Ends when dropped, so that a failed check doesn't leave the clients hanging.
struct WritePause(Client);

impl WritePause {
    fn start(server: &Server) -> Self {
        let mut admin = server.client();
        admin.ok("CLIENT PAUSE 60000 WRITE");
        Self(admin)
    }
}

impl Drop for WritePause {
    fn drop(&mut self) {
        // The clients notice if the server is gone.
        let _ = self.0.try_call("CLIENT UNPAUSE");
    }
}

#[track_caller]
fn assert_follows(replica: &Server, primary: &Server) {
    primary.assert_agrees("the replica", || {
        replica.await_sync(primary);
        replica.digest()
    });
}
