//! The everyday jobs, each as the module does it and as it is done without.

use testkit::Client;

use crate::lua;
use crate::work::{Dataset, Expect, Work};

pub const KEYS: u64 = 200_000;
pub const OK: Expect = Expect::Text("OK");
pub const ONE: Expect = Expect::Int(1);
pub const HIT: Expect = Expect::Read("hit");
pub const LOAD: Expect = Expect::Read("load");

/// As long as a UUID.
pub const OWNER: &str = "7d444840-9dc0-11d1-b245-5ffdce74fad2";
/// Now and the lease's end in Unix milliseconds, far enough ahead never to pass, and an owner.
const LUA_LEASE: &str = "4000000000000 4000000003000 7d444840-9dc0-11d1";

/// Stores `count` more keys on each side: entries `ours:<id>` and strings `peer:<id>`.
pub fn store(client: &mut Client, dataset: &Dataset, count: u64) {
    store_entries(client, dataset, count);
    store_strings(client, dataset, count);
}

pub fn store_entries(client: &mut Client, dataset: &Dataset, count: u64) {
    let steps = [
        ("CACHE.LOCKGET ours:{new}", LOAD),
        ("CACHE.FILL ours:{new} {token} {value} EX 3600", ONE),
    ];
    Work::new(dataset, &steps).run(client, count);
}

pub fn store_strings(client: &mut Client, dataset: &Dataset, count: u64) {
    Work::new(dataset, &[("SET peer:{new} {value} EX 3600", OK)]).run(client, count);
}

/// Stores the usual number of keys on each side.
pub fn warm_cache(client: &mut Client) -> Dataset {
    store(client, &Dataset::new(0), KEYS);
    Dataset::new(KEYS)
}

pub fn hit(dataset: &Dataset) -> Work {
    Work::new(dataset, &[("CACHE.LOCKGET ours:{stored}", HIT)])
}

pub fn get(dataset: &Dataset) -> Work {
    Work::new(dataset, &[("GET peer:{stored}", Expect::Value)])
}

pub fn hits(dataset: &Dataset) -> Work {
    let line = format!("CACHE.MLOCKGET {} ours:{{stored}}", dataset.batch);
    Work::new(dataset, &[(&line, Expect::Each(&HIT))])
}

pub fn mget(dataset: &Dataset) -> Work {
    Work::new(
        dataset,
        &[("MGET peer:{stored}", Expect::Each(&Expect::Value))],
    )
}

/// Miss, fill, delete.
pub fn reload(dataset: &Dataset) -> Work {
    let steps = [
        ("CACHE.LOCKGET ours:{new}", LOAD),
        ("CACHE.FILL ours:{new} {token} {value} EX 3600", ONE),
        ("CACHE.INVALIDATE ours:{new}", ONE),
    ];
    Work::new(dataset, &steps)
}

/// Miss, fill, delete, with no protection at all.
pub fn plain_reload(dataset: &Dataset) -> Work {
    let steps = [
        ("GET peer:{new}", Expect::Nil),
        ("SET peer:{new} {value} EX 3600", OK),
        ("DEL peer:{new}", ONE),
    ];
    Work::new(dataset, &steps)
}

/// The commands of a lease in Lua, on the keys `hash:<id>`.
pub struct LuaLease {
    read: String,
    fill: String,
}

impl LuaLease {
    pub fn load(client: &mut Client) -> Self {
        let owner = LUA_LEASE.rsplit(' ').next().expect("an owner");
        let read = lua::load(client, lua::LEASE_READ);
        let fill = lua::load(client, lua::LEASE_FILL);
        Self {
            read: format!("{read} hash:{{new}} {LUA_LEASE}"),
            fill: format!("{fill} hash:{{new}} {owner} {{value}} 3600"),
        }
    }

    pub fn store(&self, client: &mut Client, count: u64) {
        Work::new(&Dataset::new(0), &[(&self.read, ONE), (&self.fill, ONE)]).run(client, count);
    }

    pub fn hit(&self, dataset: &Dataset) -> Work {
        let read = self.read.replace("{new}", "{stored}");
        Work::new(dataset, &[(&read, Expect::Value)]).named("Lua lease")
    }

    pub fn reload(&self, dataset: &Dataset) -> Work {
        let steps = [
            (&*self.read, ONE),
            (&self.fill, ONE),
            ("DEL hash:{new}", ONE),
        ];
        Work::new(dataset, &steps).named("Lua lease")
    }
}

pub fn lock(dataset: &Dataset) -> Work {
    let acquire = format!("LOCK.ACQUIRE lock:{{new}} {OWNER} 30000");
    let release = format!("LOCK.RELEASE lock:{{new}} {OWNER}");
    Work::new(dataset, &[(&acquire, Expect::Token), (&release, ONE)])
}

pub fn lua_lock(client: &mut Client, dataset: &Dataset) -> Work {
    let acquire = format!("SET lock:{{new}} {OWNER} NX PX 30000");
    let release = format!("{} lock:{{new}} {OWNER}", lua::load(client, lua::UNLOCK));
    Work::new(dataset, &[(&acquire, OK), (&release, ONE)]).named("`SET NX`, Lua unlock")
}

/// A pipeline can draw more than the default rate allows.
pub fn next_serial(client: &mut Client, dataset: &Dataset) -> Work {
    client.ok("SEQ.CREATE serial RATE 100000000");
    Work::new(dataset, &[("SEQ.NEXT serial", Expect::Token)])
}

pub fn incr(dataset: &Dataset) -> Work {
    Work::new(dataset, &[("INCR number", Expect::Token)])
}

/// Makes an armed filter `guard` and a set `exact`, each of the items `user:<id>`.
pub fn store_members(client: &mut Client, count: u64) {
    client.ok(format!("GUARD.CREATE guard CAPACITY {count}"));
    for line in ["GUARD.ADD guard user:{new}", "SADD exact user:{new}"] {
        Work::new(&Dataset::new(0).batch(100), &[(line, Expect::Count)]).run(client, count);
    }
    client.ok("GUARD.ARM guard");
}

/// Half of the items that it asks `command` about are stored.
pub fn lookup(dataset: &Dataset, command: &str) -> Work {
    Work::new(
        dataset,
        &[(&format!("{command} user:{{probe}}"), Expect::Membership)],
    )
}
