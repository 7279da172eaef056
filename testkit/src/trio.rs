//! A primary, its replica and its files, which must always hold the same data.

use crate::{Client, Server, ServerBuilder, eventually};

/// A primary that writes an AOF, and a replica of it.
#[derive(Debug)]
pub struct Trio {
    pub primary: Server,
    pub replica: Server,
}

impl Trio {
    pub fn start() -> Self {
        Self::from(Server::builder())
    }

    /// Gives both servers more options.
    pub fn with(args: &str) -> Self {
        Self::from(Server::builder().args(args))
    }

    /// A connection to the primary.
    pub fn client(&self) -> Client {
        self.primary.client()
    }

    /// Waits until the replica has caught up.
    #[track_caller]
    pub fn sync(&self) {
        self.replica.await_sync(&self.primary);
    }

    /// How many changes the replica has applied. The offset won't do: a write that changes
    /// nothing moves it too, so that `WAIT` covers that write.
    pub fn changes_replicated(&self) -> i64 {
        self.sync();
        let stats = self.replica.client().info("commandstats");
        let calls = stats
            .text("cmdstat_cacheguard.apply")
            .split(['=', ','])
            .nth(1);
        calls.expect("a count of calls").parse().expect("a number")
    }

    /// Checks the replica's digest alone. Cheap, and leaves the primary untouched.
    #[track_caller]
    pub fn assert_replica_agrees(&self) {
        self.primary.assert_agrees("the replica", || {
            self.sync();
            self.replica.digest()
        });
    }

    /// Checks the replica, the AOF as written so far, and an RDB. Leaves the primary untouched.
    #[track_caller]
    pub fn assert_same_digest(&self) {
        self.assert_replica_agrees();
        self.primary
            .assert_agrees("the AOF", || self.reloaded("--appendonly yes"));
        self.primary.assert_agrees("the RDB", || {
            // The child that synced the replica may not have been reaped yet.
            eventually("SAVE is accepted", || self.client().call("SAVE") == "OK");
            self.reloaded("--appendonly no")
        });
    }

    /// Rewrites the AOF, with and without the RDB preamble, and checks each.
    #[track_caller]
    pub fn assert_rewrites_agree(&self) {
        for preamble in ["yes", "no"] {
            let mut client = self.client();
            client.ok(["CONFIG", "SET", "aof-use-rdb-preamble", preamble]);
            self.primary
                .assert_agrees(&format!("the AOF with preamble {preamble}"), || {
                    self.primary.rewrite_aof();
                    self.reloaded("--appendonly yes")
                });
        }
    }

    /// The digest of another server that loads the primary's files. It starts as the replica
    /// of an unused port, since a start as a primary is a recovery and changes data.
    fn reloaded(&self, args: &str) -> String {
        let nobody = crate::Port::reserve();
        let options = Server::builder().files_from(self.primary.dir()).args(args);
        let replica_of = format!("--replicaof 127.0.0.1 {}", nobody.number());
        options.args(&replica_of).start().digest()
    }
}

impl From<ServerBuilder> for Trio {
    fn from(options: ServerBuilder) -> Self {
        let aof = "--appendonly yes --appendfsync no --auto-aof-rewrite-percentage 0";
        let primary = options.clone().args(aof).start();
        let replica = options.start();
        replica.replica_of(&primary);
        Self { primary, replica }
    }
}
