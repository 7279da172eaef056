//! The servers of a run, as a scenario sees and disturbs them past the library.

use std::collections::BTreeMap;

use testkit::{Client, Cluster, Command, Migration, Relay, Reply, Sentinels, Server};
use testkit::{slot_of, within};

use crate::app::LONG_MS;
use crate::patience;

/// No blocked read is let through as a probe, and a failover's quarantine is short.
const OPTIONS: &str = "--cacheguard.guard-probes-per-second 0 --cacheguard.recovery-margin-ms 1000";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Single,
    Cluster,
    Sentinel,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Cluster => "cluster",
            Self::Sentinel => "sentinel",
        }
    }
}

enum Servers {
    Single(Box<Server>),
    Cluster(Cluster),
    Sentinel(Box<Sentinels>),
}

pub struct Redis {
    servers: Servers,
    /// A connection to each primary, by port. They outlast an outage.
    primaries: BTreeMap<u16, Client>,
    /// The library's key prefix, which differs for each scenario.
    pub prefix: String,
}

impl Redis {
    pub fn start(mode: Mode) -> Self {
        let options = Server::builder().args(OPTIONS);
        let servers = match mode {
            Mode::Single => Servers::Single(options.start().into()),
            Mode::Cluster => Servers::Cluster(Cluster::new(Cluster::options().args(OPTIONS), 0)),
            Mode::Sentinel => Servers::Sentinel(Sentinels::with(options, "").into()),
        };
        let mut redis = Self {
            servers,
            primaries: BTreeMap::new(),
            prefix: String::new(),
        };
        redis.connect();
        redis
    }

    pub fn reset(&mut self, prefix: &str) {
        self.prefix = prefix.into();
        self.flush();
        self.reset_counts();
    }

    pub fn flush(&mut self) {
        self.on_all("FLUSHALL");
    }

    pub fn mode(&self) -> Mode {
        match self.servers {
            Servers::Single(_) => Mode::Single,
            Servers::Cluster(_) => Mode::Cluster,
            Servers::Sentinel(_) => Mode::Sentinel,
        }
    }

    /// Where a client starts.
    pub fn ports(&self) -> Vec<u16> {
        match &self.servers {
            Servers::Sentinel(sentinels) => sentinels.ports(),
            _ => self.primaries.keys().copied().collect(),
        }
    }

    /// Sends a command whose first argument is a key or a tag, which gets the prefix.
    #[track_caller]
    pub fn call(&mut self, command: impl Command) -> Reply {
        let mut words = command.words();
        words[1].splice(..0, self.prefix.bytes());
        let port = self.port_of(slot_of(&words[1]));
        self.primaries.get_mut(&port).expect("a primary").ok(words)
    }

    /// Caches this text, as another library would.
    pub fn set(&mut self, key: &str, json: &str) {
        assert_eq!(self.call(["CACHE.SET", key, json, "PERSIST"]), 1);
    }

    /// Caches a value whose next reader is told to refresh it.
    pub fn set_stale(&mut self, key: &str, json: &str) {
        self.set(key, json);
        self.call(format!("CACHE.INVALIDATE {key} STALE {LONG_MS}"));
    }

    /// Caches the value 1 with a tag.
    pub fn set_tagged(&mut self, key: &str, tag: &str) {
        let tag = format!("{}{tag}", self.prefix);
        assert_eq!(self.call(["CACHE.SET", key, "1", "TAGS", "1", &tag]), 1);
    }

    /// Takes a key's lease, as a loader in another process would.
    #[track_caller]
    pub fn lease(&mut self, key: &str) -> i64 {
        let read = self.call(format!("CACHE.LOCKGET {key} LEASE {LONG_MS}"));
        read.read().token()
    }

    /// The status that `CACHE.GET` gives.
    pub fn status(&mut self, key: &str) -> String {
        self.call(["CACHE.GET", key]).read().status
    }

    /// Waits until a key has this status, since a library may reply before its fill is through.
    #[track_caller]
    pub fn await_status(&mut self, key: &str, status: &str) {
        eventually(&format!("{key} is {status}"), || self.status(key) == status);
    }

    /// A number from the `INFO` of the `CACHE` or `LOCK` family; 0 if there is none.
    pub fn info(&mut self, family: &str, key: &str, field: &str) -> i64 {
        number_in(&self.call([&format!("{family}.INFO"), key]), field)
    }

    /// Waits until someone is parked on an entry or a lock.
    #[track_caller]
    pub fn await_waiter(&mut self, family: &str, key: &str) {
        eventually(&format!("a client waits in the server for {key}"), || {
            self.info(family, key, "waiters") > 0
        });
    }

    /// Whether any key has a live lease.
    pub fn has_leases(&mut self) -> bool {
        self.primaries.values_mut().any(|client| {
            let keys = client.ok("KEYS *");
            let describe = |key: &Reply| vec![b"CACHE.INFO".to_vec(), key.bytes().to_vec()];
            let entries = client.pipeline(keys.array().iter().map(describe));
            entries.iter().any(|entry| number_in(entry, "lease-ms") > 0)
        })
    }

    #[track_caller]
    pub fn await_no_leases(&mut self) {
        eventually("no lease is stranded", || !self.has_leases());
    }

    pub fn reset_counts(&mut self) {
        self.on_all("CONFIG RESETSTAT");
    }

    /// How many commands have come, redirected ones too, whose lower-case names start with this.
    pub fn count(&mut self, name: &str) -> i64 {
        let (name, mut count) = (format!("cmdstat_{name}"), 0);
        for client in self.primaries.values_mut() {
            let stats = client.info("commandstats").0;
            let lines = stats.iter().filter(|(field, _)| field.starts_with(&name));
            for pair in lines.flat_map(|(_, line)| line.split(',')) {
                if let Some(("calls" | "rejected_calls", calls)) = pair.split_once('=') {
                    count += calls.parse::<i64>().expect("a count");
                }
            }
        }
        count
    }

    /// A connection that receives every command that the key's node runs from now on.
    pub fn monitor(&mut self, key: &str) -> Client {
        let port = self.port_of(self.slot(key));
        let mut monitor = Client::connect(port).expect("the server accepts a connection");
        monitor.ok("MONITOR");
        monitor
    }

    /// Closes the library's connections and refuses new ones. The data stays.
    pub fn go_down(&mut self) {
        self.on_all("CONFIG SET bind ''");
        self.on_all("CLIENT KILL TYPE normal SKIPME yes");
    }

    pub fn come_back(&mut self) {
        self.on_all("CONFIG SET bind 127.0.0.1");
    }

    /// While set, whatever needs memory gets `OOM`.
    pub fn set_full(&mut self, full: bool) {
        self.on_all(&format!("CONFIG SET maxmemory {}", u8::from(full)));
    }

    /// While set, this command gets `NOPERM`.
    pub fn set_denied(&mut self, command: &str, denied: bool) {
        let sign = if denied { '-' } else { '+' };
        self.on_all(&format!("ACL SETUSER default {sign}{command}"));
    }

    pub fn relay(&self) -> Relay {
        Relay::to_port(self.ports()[0])
    }

    /// The name of the shard of `guard` that is in the slot of `key`.
    pub fn shard(&self, guard: &str, key: &str) -> String {
        let slot = self.slot(key);
        let number = (0_u32..).find(|number| slot_of(number.to_string()) == slot);
        format!("{guard}{{{}}}", number.expect("every slot has one"))
    }

    /// Moves a key's slot to another node.
    pub fn move_slot(&self, key: &str) {
        let Servers::Cluster(cluster) = &self.servers else {
            panic!("not a cluster")
        };
        let slot = self.slot(key);
        cluster.migrate(slot..=slot, cluster.other_primary(slot), Migration::Classic);
    }

    /// Kills the primary, once its replica has caught up.
    pub fn kill_primary(&mut self) {
        let sentinels = self.sentinels();
        sentinels.replica.await_sync(&sentinels.primary);
        sentinels.primary.kill();
    }

    pub fn await_promotion(&mut self) {
        self.sentinels().await_promotion();
        self.connect();
    }

    fn sentinels(&mut self) -> &mut Sentinels {
        match &mut self.servers {
            Servers::Sentinel(sentinels) => sentinels,
            _ => panic!("no Sentinels"),
        }
    }

    fn slot(&self, key: &str) -> u16 {
        slot_of(format!("{}{key}", self.prefix))
    }

    fn connect(&mut self) {
        let primaries = match &self.servers {
            Servers::Single(server) => vec![&**server],
            Servers::Cluster(cluster) => cluster.nodes.iter().collect(),
            Servers::Sentinel(sentinels) => vec![&sentinels.primary],
        };
        let connect = |server: &Server| (server.port(), server.client());
        self.primaries = primaries.into_iter().map(connect).collect();
    }

    fn port_of(&mut self, slot: u16) -> u16 {
        let (&port, client) = self.primaries.iter_mut().next().expect("a primary");
        match self.servers {
            Servers::Cluster(_) => testkit::port_of_slot(client, slot),
            _ => port,
        }
    }

    fn on_all(&mut self, command: &str) {
        for client in self.primaries.values_mut() {
            client.ok(command);
        }
    }
}

fn number_in(info: &Reply, field: &str) -> i64 {
    match info {
        Reply::Array(_) if !info.map()[field].is_nil() => info.map()[field].int(),
        _ => 0,
    }
}

#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    within(patience(), what, || condition().then_some(()));
}
