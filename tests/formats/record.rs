//! Writes the fixtures of a new format version. On Redis 7.0, whose files every server loads:
//!
//!     FORMAT_VERSION=2 cargo test --test formats -- --ignored

use std::fs;

use testkit::{Client, Clock, Port, Server, Specimen, cmd, eventually, setting};

use crate::{ANSWERS, ARROW, HISTORY, MOMENT, RDB, REWRITTEN, answer, fixtures};

/// Fields that describe this build's memory or estimates, and not the data.
const UNSTORED: [&str; 4] = ["bytes", "estimated-error", "fill", "rebuild-due"];

#[test]
#[ignore = "run once for each new format version"]
fn record_a_new_version() {
    let clock = Clock::stopped_at(MOMENT);
    let options = "--appendonly yes --appendfsync always --aof-use-rdb-preamble no";
    let mut server = Server::builder().args(options).clock(&clock).start();
    assert_eq!(server.version(), (7, 0));
    let dir = fixtures().join(format!("v{}", setting("FORMAT_VERSION", 1)));
    fs::create_dir(&dir).expect("fixtures are never regenerated");

    let mut specimens = evict_and_put_back(&mut server.client());
    specimens.extend(Specimen::create_all(&mut server.client(), "recovered:"));
    server.restart();
    let mut client = server.client();
    specimens.extend(Specimen::create_all(&mut client, ""));
    specimens.extend(make_the_other_changes(&mut client));
    specimens.push(restore_an_old_dump(&mut client));

    let keep = |from: &str, to| fs::copy(server.dir().join(from), dir.join(to)).unwrap();
    keep("appendonlydir/appendonly.aof.1.incr.aof", HISTORY);
    server.rewrite_aof();
    keep("appendonlydir/appendonly.aof.2.base.aof", REWRITTEN);
    client.ok("SAVE");
    keep(RDB, RDB);

    // In the role in which the answers will be checked.
    let nobody = Port::reserve();
    client.ok("CONFIG SET replica-read-only no");
    client.ok(format!("REPLICAOF 127.0.0.1 {}", nobody.number()));
    let mut questions = vec!["DBSIZE".to_owned()];
    for specimen in &specimens {
        questions.extend(questions_about(&mut client, specimen));
    }
    let line = |question: &String| format!("{question}{ARROW}{}\n", answer(&mut client, question));
    fs::write(
        dir.join(ANSWERS),
        questions.iter().map(line).collect::<String>(),
    )
    .unwrap();
}

fn evict_and_put_back(client: &mut Client) -> Vec<Specimen> {
    client.ok("LOCK.ACQUIRE evicted:lock owner 600000");
    let token =
        client.run_recipe("CACHE.SET evicted:writing v; CACHE.BEGINWRITE evicted:writing 9000");
    client.ok("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1");
    eventually("both are put back", || {
        client.info("cacheguard").int("cacheguard_put_back") >= 2
    });
    client.ok("CONFIG SET maxmemory 0");
    let specimen = |(key, role): (&str, _)| Specimen {
        key: key.into(),
        role,
        token,
    };
    [("evicted:lock", "lock"), ("evicted:writing", "entry")]
        .map(specimen)
        .into()
}

fn restore_an_old_dump(client: &mut Client) -> Specimen {
    let earlier = Clock::stopped_at("2027-01-01T11:00:00Z");
    let source = Server::builder().clock(&earlier).start();
    source.client().run_recipe("SEQ.CREATE s; SEQ.NEXT s");
    let key = "sequence:restored".to_owned();
    client.ok(cmd!["RESTORE", &key, 0, source.client().bytes("DUMP s")]);
    let (role, token) = ("sequence", 1);
    Specimen { key, role, token }
}

/// The replicated changes and the states that no specimen's recipe has.
fn make_the_other_changes(client: &mut Client) -> Vec<Specimen> {
    let cancelled = client.int("GUARD.REBUILD filter:armed");
    let swapped = client.int("GUARD.REBUILD filter:disarmed COMPACT");
    let aborted = client.read("CACHE.LOCKGET aborted").token();
    let ended = client.int("CACHE.BEGINWRITE ended 1000");
    for line in [
        &format!("GUARD.CANCEL filter:armed {cancelled}"),
        &format!(r#"GUARD.LOAD filter:disarmed {swapped} "1\n2""#),
        &format!("GUARD.ARM filter:disarmed TOKEN {swapped}"),
        "GUARD.DISARM filter:disarmed",
        "GUARD.DEL filter:cuckoo 0 1",
        &format!("CACHE.RENEW aborted {aborted} 5000"),
        &format!("CACHE.ABORT aborted {aborted}"),
        &format!("CACHE.ENDWRITE ended {ended}"),
        "CACHE.INVALIDATE uncached SETTLE 5000 VERSION 3",
        "CACHE.SET purged v PERSIST TAGS 1 purged",
        "CACHE.PURGE purged STALE 5000 SETTLE 5000",
        "LOCK.RENEW lock:permits second 5000",
        "LOCK.RELEASE lock:shared second",
        "GUARD.CREATE filter:refused CAPACITY 10",
        "CONFIG SET cacheguard.max-filter-bytes 1024",
    ] {
        client.ok(line);
    }
    let items: String = (0..5000).map(|item| format!(" {item}")).collect();
    client.error(format!("GUARD.ADD filter:refused {items}"));
    let specimen = |(key, role): (&str, _)| Specimen {
        key: key.into(),
        role,
        token: 1,
    };
    [("filter:refused", "filter"), ("purged", "entry")]
        .map(specimen)
        .into()
}

fn questions_about(client: &mut Client, Specimen { key, role, token }: &Specimen) -> Vec<String> {
    let items: String = (0..120).map(|item| format!(" {item}")).collect();
    let (family, uses) = match *role {
        "filter" => (
            "GUARD",
            vec![
                format!("GUARD.MEXISTS {key}{items}"),
                format!("GUARD.CANCEL {key} {token}"),
            ],
        ),
        "entry" if key.ends_with("writing") => {
            ("CACHE", vec![format!("CACHE.ENDWRITE {key} {token}")])
        }
        "entry" => (
            "CACHE",
            vec![
                format!("CACHE.GET {key}"),
                format!("CACHE.RENEW {key} {token} 1000"),
            ],
        ),
        "lock" => ("LOCK", vec![format!("LOCK.RELEASE {key} owner")]),
        _ => ("SEQ", vec![format!("SEQ.INFO {key} [counter]")]),
    };
    let info = format!("{family}.INFO {key}");
    let described = client.ok(&info);
    let fields = (!described.is_nil()).then(|| described.map().into_keys());
    let fields = fields
        .into_iter()
        .flatten()
        .filter(|field| !UNSTORED.contains(&field.as_str()));
    let mut questions = vec![format!("TYPE {key}"), format!("PEXPIRETIME {key}")];
    questions.extend(fields.map(|field| format!("{info} [{field}]")).chain(uses));
    questions.dedup();
    questions
}
