//! Servers that are short of memory.

use crate::{Client, Server, cmd};

/// Every `maxmemory-policy`.
pub const POLICIES: [&str; 8] = [
    "allkeys-lru",
    "allkeys-lfu",
    "allkeys-random",
    "volatile-lru",
    "volatile-lfu",
    "volatile-random",
    "volatile-ttl",
    "noeviction",
];
const ROOM_BYTES: i64 = 2 << 20;
const FILLER: [u8; 2000] = [b'x'; 2000];

/// A primary with little room, a replica that follows its evictions, and one that adds its own.
#[derive(Debug)]
pub struct Crowded {
    pub policy: &'static str,
    pub primary: Server,
    pub replicas: [Server; 2],
}

impl Crowded {
    /// One set of servers for each `maxmemory-policy`, started as the iterator reaches it.
    pub fn under_every_policy() -> impl Iterator<Item = Self> {
        POLICIES.into_iter().map(Self::start)
    }

    pub fn start(policy: &'static str) -> Self {
        let options = format!("--maxmemory-policy {policy} --repl-backlog-size 64kb");
        let [primary, follower, evictor] = [(); 3].map(|()| Server::with(&options));
        follower.replica_of(&primary);
        evictor.replica_of(&primary);
        limit_memory(&primary, ROOM_BYTES);
        limit_memory(&evictor, ROOM_BYTES / 2);
        (evictor.client()).ok("CONFIG SET replica-ignore-maxmemory no");
        Self {
            policy,
            primary,
            replicas: [follower, evictor],
        }
    }

    /// Writes twice what fits, and checks that the primary felt it.
    #[track_caller]
    pub fn flood(&self) {
        let mut client = self.primary.client();
        let evicted = |client: &mut Client| client.info("stats").int("evicted_keys");
        let before = evicted(&mut client);
        let set = |_| cmd!["SET", fastrand::u64(..), FILLER, "EX", 3600];
        let count = 2 * ROOM_BYTES as usize / FILLER.len();
        let refused = client
            .pipeline((0..count).map(set))
            .iter()
            .any(|reply| reply.is_error());
        match self.policy {
            "noeviction" => assert!(refused, "the server is full"),
            policy => assert!(evicted(&mut client) > before, "{policy} evicts"),
        }
    }

    /// Checks that the module had to put keys back, if this policy can take its keys, or else not.
    #[track_caller]
    pub fn assert_put_back_as_needed(&self) {
        let put_back = self.primary.client().stat("put_back");
        let exposed = self.policy.starts_with("allkeys");
        assert_eq!(put_back > 0, exposed, "{}", self.policy);
    }
}

fn limit_memory(server: &Server, room_bytes: i64) {
    let mut client = server.client();
    let used = client.used_memory();
    client.ok(cmd!["CONFIG", "SET", "maxmemory", used + room_bytes]);
}
