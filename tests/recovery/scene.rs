//! Objects of every type, then writes to them that a test contrives to lose.

use testkit::{Client, Server, cmd};

const HOUR: i64 = 3_600_000;

/// Not the default database, which a recovery might be alone in visiting.
pub fn connect(server: &Server) -> Client {
    let mut client = server.client();
    client.ok("SELECT 3");
    client
}

/// What the clients have been told.
pub struct Scene {
    lease: i64,
    rebuild: i64,
    fence: i64,
    newest_token: i64,
    last_number: i64,
}

impl Scene {
    pub fn set(server: &Server) -> Self {
        let mut client = connect(server);
        client.ok("GUARD.CREATE cuckoo CUCKOO");
        for (filter, keep) in [("users", ""), ("cuckoo", ""), ("countries", "KEEP")] {
            client.ok(format!("GUARD.ADD {filter} early"));
            client.ok(format!("GUARD.ARM {filter} {keep}"));
        }
        client.ok("SEQ.CREATE serial");
        client.ok("SEQ.CREATE gapless NOSKIP");
        client.ok("SEQ.NEXT gapless");
        client.ok("CACHE.SET value v PERSIST VERSION 5");
        client.ok(cmd!["CACHE.INVALIDATE", "settling", "SETTLE", HOUR]);
        let lease = client.read(cmd!["CACHE.LOCKGET", "row", "LEASE", HOUR]);
        let rebuild = client.int("GUARD.REBUILD users");
        client.int(cmd!["CACHE.BEGINWRITE", "marked", HOUR]);
        let fence = client.int(cmd!["LOCK.ACQUIRE", "held", "me", HOUR]);
        Self {
            lease: lease.token(),
            rebuild,
            fence,
            newest_token: fence,
            last_number: client.int("SEQ.NEXT serial"),
        }
    }

    /// Acknowledged writes, each of which breaks a promise if it is simply forgotten.
    pub fn write_more(&mut self, server: &Server) {
        let mut client = connect(server);
        client.ok("GUARD.ADD users late");
        client.ok("GUARD.ADD cuckoo late");
        client.ok("CACHE.INVALIDATE row");
        client.ok("CACHE.INVALIDATE value VERSION 6");
        client.ok(cmd!["CACHE.BEGINWRITE", "unmarked", HOUR]);
        self.last_number = client.ok("SEQ.RANGE serial 900000").ints()[1];
        self.newest_token = client.int(cmd!["LOCK.ACQUIRE", "lost", "me", HOUR]);
    }

    /// For a server that has the first writes and lacks the later ones: the lock and the mark are
    /// gone, and the invalidated value is back.
    #[track_caller]
    pub fn assert_recovered_from_loss(&mut self, server: &Server) {
        let kept = connect(server).int("EXISTS lost unmarked");
        assert_eq!(kept, 0, "nothing was lost");
        self.assert_recovered(server);
    }

    #[track_caller]
    pub fn assert_recovered(&mut self, server: &Server) {
        self.assert_objects_recovered(server);
        let refusal = connect(server).error("LOCK.ACQUIRE lost rival 600000");
        assert!(refusal.starts_with("TRYAGAIN"), "{refusal}");
    }

    /// Without the quarantine, which belongs to the node.
    #[track_caller]
    pub fn assert_objects_recovered(&mut self, server: &Server) {
        let mut client = connect(server);
        for filter in ["users", "cuckoo"] {
            assert_eq!(client.ok(["GUARD.CHECK", filter, "late"]), "unguarded");
            let info = client.map(["GUARD.INFO", filter]);
            assert!(info["reason"].text().contains("recover"), "{info:?}");
        }
        let arm = client.error(cmd!["GUARD.ARM", "users", "TOKEN", self.rebuild]);
        assert!(arm.starts_with("NOREBUILD"), "{arm}");
        assert_eq!(client.int(cmd!["CACHE.FILL", "row", self.lease, "old"]), 0);
        let second_loader = client.read("CACHE.LOCKGET row").token();
        client.ok(cmd!["CACHE.ABORT", "row", second_loader]);
        self.assert_new_number(&mut client);
        assert_eq!(client.read("CACHE.GET value").pair(), ("stale", Some("v")));
        self.assert_survivors_stand(&mut client);
    }

    /// For a server that has lost nothing, and has proof of it.
    #[track_caller]
    pub fn assert_untouched(&mut self, server: &Server) {
        let mut client = connect(server);
        assert_eq!(client.ok("GUARD.CHECK users ghost"), "blocked");
        assert_eq!(client.ok("GUARD.CHECK cuckoo early"), "pass");
        assert_eq!(
            client.int(cmd!["GUARD.LOAD", "users", self.rebuild, "early"]),
            1
        );
        assert_eq!(client.int(cmd!["CACHE.RENEW", "row", self.lease, HOUR]), 1);
        assert_eq!(client.read("CACHE.GET value").pair(), ("hit", Some("v")));
        self.last_number += 1;
        assert_eq!(client.int("SEQ.NEXT serial"), self.last_number);
        self.assert_survivors_stand(&mut client);
    }

    #[track_caller]
    pub fn assert_new_number(&mut self, client: &mut Client) {
        let number = client.int("SEQ.NEXT serial");
        assert!(number > self.last_number, "{number} was issued before");
        self.last_number = number;
    }

    #[track_caller]
    pub fn assert_new_token(&mut self, client: &mut Client) {
        let token = client.int("LOCK.ACQUIRE probe me 60000 QUARANTINE 0");
        client.ok("LOCK.RELEASE probe me");
        assert!(token > self.newest_token, "token {token} is not the newest");
        self.newest_token = token;
    }

    pub fn lease(&self) -> i64 {
        self.lease
    }

    #[track_caller]
    fn assert_survivors_stand(&mut self, client: &mut Client) {
        assert_eq!(client.ok("GUARD.CHECK countries ghost"), "blocked");
        assert_eq!(client.map("SEQ.INFO gapless")["counter"], 1);
        assert_eq!(client.int("CACHE.SET value older VERSION 4"), 0);
        assert!(client.map("CACHE.INFO settling")["settle-ms"].int() > 0);
        assert_eq!(client.read("CACHE.LOCKGET marked").status, "busy");
        assert_eq!(client.map("CACHE.INFO marked")["writers"], 1);
        assert!(client.ok("LOCK.ACQUIRE held rival 1000").is_nil());
        assert_eq!(
            client.int(cmd!["LOCK.ACQUIRE", "held", "me", HOUR]),
            self.fence
        );
        self.assert_new_token(client);
    }
}
