//! A working call of every command. Its keys are `k1`, `k2` and `k3`; `$` is its setup's token.

use testkit::Client;

pub struct Call {
    pub setup: &'static str,
    pub line: &'static str,
    /// The keyspace event that it fires; empty for a read-only command.
    pub event: &'static str,
}

const FILTER: &str = "GUARD.CREATE k1 CUCKOO; GUARD.ADD k1 a; GUARD.ARM k1";
const REBUILD: &str = "GUARD.REBUILD k1";
const VALUE: &str = "CACHE.SET k1 v";
const LEASE: &str = "CACHE.LOCKGET k1 LEASE 600000";
const MARK: &str = "CACHE.BEGINWRITE k1 600000";
const LOCK: &str = "LOCK.ACQUIRE k1 me 600000";
const SEQUENCE: &str = "SEQ.CREATE k1";

const fn call(setup: &'static str, line: &'static str, event: &'static str) -> Call {
    Call { setup, line, event }
}

#[rustfmt::skip]
pub const CALLS: [Call; 35] = [
    call("",       "GUARD.CREATE k1",                    "guard.create"),
    call(FILTER,   "GUARD.ADD k1 b",                     "guard.add"),
    call(FILTER,   "GUARD.EXISTS k1 a",                  ""),
    call(FILTER,   "GUARD.MEXISTS k1 a",                 ""),
    call(FILTER,   "GUARD.DEL k1 a",                     "guard.del"),
    call(FILTER,   "GUARD.CHECK k1 a",                   ""),
    call(FILTER,   "GUARD.GET k1 k2 a",                  ""),
    call("GUARD.ADD k1 a", "GUARD.ARM k1",               "guard.arm"),
    call(FILTER,   "GUARD.DISARM k1",                    "guard.disarm"),
    call(FILTER,   "GUARD.REBUILD k1",                   "guard.rebuild"),
    call(REBUILD,  "GUARD.LOAD k1 $ a",                  "guard.load"),
    call(REBUILD,  "GUARD.CANCEL k1 $",                  "guard.cancel"),
    call(FILTER,   "GUARD.INFO k1",                      ""),
    call("",       "CACHE.LOCKGET k1 GUARD k2 a",        "cache.lease"),
    call("",       "CACHE.MLOCKGET 2 k1 k2 GUARD k3 a b", "cache.lease"),
    call(VALUE,    "CACHE.GET k1",                       ""),
    call(LEASE,    "CACHE.FILL k1 $ v",                  "cache.fill"),
    call(LEASE,    "CACHE.ABSENT k1 $",                  "cache.absent"),
    call(LEASE,    "CACHE.ABORT k1 $",                   "cache.abort"),
    call(LEASE,    "CACHE.RENEW k1 $ 900000",            "cache.renew"),
    call(VALUE,    "CACHE.SET k1 w",                     "cache.set"),
    call(VALUE,    "CACHE.INVALIDATE k1",                "cache.invalidate"),
    call(VALUE,    "CACHE.BEGINWRITE k1 600000",         "cache.beginwrite"),
    call(MARK,     "CACHE.ENDWRITE k1 $",                "cache.endwrite"),
    call(VALUE,    "CACHE.INFO k1",                      ""),
    call("",       "LOCK.ACQUIRE k1 me 600000",          "lock.acquire"),
    call("",       "LOCK.MACQUIRE 2 k1 k2 me 600000",    "lock.acquire"),
    call(LOCK,     "LOCK.RENEW k1 me 900000",            "lock.renew"),
    call(LOCK,     "LOCK.RELEASE k1 me",                 "lock.release"),
    call(LOCK,     "LOCK.INFO k1",                       ""),
    call("",       "SEQ.CREATE k1",                      "seq.create"),
    call(SEQUENCE, "SEQ.NEXT k1",                        "seq.next"),
    call(SEQUENCE, "SEQ.RANGE k1 5",                     "seq.range"),
    call(SEQUENCE, "SEQ.ADVANCE k1 50",                  "seq.advance"),
    call(SEQUENCE, "SEQ.INFO k1",                        ""),
];

impl Call {
    pub fn name(&self) -> &'static str {
        self.line.split(' ').next().unwrap()
    }

    pub fn keys(&self) -> Vec<&'static str> {
        let words = self.line.split(' ');
        words.filter(|word| word.starts_with('k')).collect()
    }

    pub fn writes(&self) -> bool {
        !self.event.is_empty()
    }

    /// Empties the server, runs the setup, and returns the line to send.
    pub fn prepare(&self, client: &mut Client) -> String {
        self.prepare_for(client, self.line)
    }

    /// For another form of the same command.
    pub fn prepare_for(&self, client: &mut Client, line: &str) -> String {
        println!("{line}");
        let token = client.run_recipe(&format!("FLUSHALL;{}", self.setup));
        line.replace('$', &token.to_string())
    }
}
