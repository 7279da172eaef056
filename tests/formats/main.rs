//! Files written by earlier releases must load whole, for ever.
//!
//! Each directory under `fixtures` holds one data set three times (as an RDB, as an AOF of the
//! commands that built it, and as a rewritten AOF) and the answers that it gave. These files are
//! never regenerated: a new format version adds a directory, as `record.rs` says.

mod record;

use std::fs;
use std::path::{Path, PathBuf};

use testkit::{Client, Clock, Port, Server, tempdir, workspace_root};

/// Every fixture is written and read with the clock stopped here, so that none of it expires.
const MOMENT: &str = "2027-01-01T12:00:00Z";
const RDB: &str = "dump.rdb";
const HISTORY: &str = "history.aof";
const REWRITTEN: &str = "rewritten.aof";
const ANSWERS: &str = "answers.txt";
const ARROW: &str = " -> ";

fn fixtures() -> PathBuf {
    workspace_root().join("tests/formats/fixtures")
}

/// A question is a command, or `command [field]` for one field of a map.
fn answer(client: &mut Client, question: &str) -> String {
    let reply = match question
        .strip_suffix(']')
        .and_then(|rest| rest.split_once(" ["))
    {
        Some((command, field)) => client.map(command)[field].clone(),
        None => client.call(question),
    };
    format!("{reply:?}")
}

/// As a replica, since a primary's start is a recovery and changes the data.
fn load(file: &Path, clock: &Clock, nobody: &Port) -> Server {
    let (name, aof) = if file.ends_with(RDB) {
        (RDB, "no")
    } else {
        ("appendonly.aof", "yes")
    };
    let dir = tempdir().unwrap();
    fs::copy(file, dir.path().join(name)).unwrap();
    let args = format!(
        "--appendonly {aof} --aof-load-truncated no --replica-read-only no --replicaof 127.0.0.1 {}",
        nobody.number()
    );
    Server::builder()
        .files_from(&dir)
        .clock(clock)
        .args(&args)
        .start()
}

#[test]
fn every_fixture_loads_whole_and_gives_the_recorded_answers() {
    let (clock, nobody) = (Clock::stopped_at(MOMENT), Port::reserve());
    assert!(fixtures().join("v1").is_dir());
    for version in fs::read_dir(fixtures()).unwrap() {
        let version = version.unwrap().path();
        let answers = fs::read_to_string(version.join(ANSWERS)).unwrap();
        let digests = [RDB, HISTORY, REWRITTEN].map(|file| {
            let server = load(&version.join(file), &clock, &nobody);
            let (digest, mut client) = (server.digest(), server.client());
            assert_eq!(client.info("errorstats").0, [].into(), "{file}");
            for line in answers.lines() {
                let (question, recorded) = line.split_once(ARROW).unwrap();
                assert_eq!(
                    answer(&mut client, question),
                    recorded,
                    "{file}: {question}"
                );
            }
            digest
        });
        assert_eq!(digests, [0; 3].map(|_| digests[0].clone()), "{version:?}");
    }
}
