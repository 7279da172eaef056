//! A guard or a sequence that comes back from an old `DUMP` has been through a recovery.

use testkit::{Clock, Server, Trio, cmd};

use crate::MARGIN_MS;

#[test]
fn only_a_dump_older_than_the_margin_is_recovered_and_the_same_everywhere() {
    let clock = Clock::stopped_at("2040-01-02T12:00:00Z");
    let trio = Trio::from(Server::builder().clock(&clock));
    let mut client = trio.client();
    client.run_recipe("SELECT 2; GUARD.ADD users 1; GUARD.ARM users; GUARD.ADD kept 1; GUARD.ARM kept KEEP; SEQ.CREATE serial");
    let dumps = ["users", "kept", "serial"].map(|key| (key, client.bytes(["DUMP", key])));
    let restore = |client: &mut testkit::Client, prefix: &str| {
        for (key, payload) in &dumps {
            client.ok(cmd![
                "RESTORE",
                format!("{prefix}{key}"),
                0,
                payload,
                "REPLACE"
            ]);
        }
    };
    clock.step(MARGIN_MS);
    restore(&mut client, "moved:");
    assert_eq!(client.ok("GUARD.CHECK moved:users ghost"), "blocked");
    assert_eq!(client.int("SEQ.NEXT moved:serial"), 1);

    client.ok("GUARD.ADD users 2");
    let last = client.ok("SEQ.RANGE serial 1000").ints()[1];
    clock.step(1);
    restore(&mut client, "");
    assert_eq!(client.ok("GUARD.CHECK users 2"), "unguarded");
    assert_eq!(
        client.map("GUARD.INFO users")["reason"],
        "restored from an old dump"
    );
    assert_eq!(client.ok("GUARD.CHECK kept ghost"), "blocked");
    assert_eq!(client.ok("GUARD.CHECK moved:users ghost"), "blocked");
    assert_eq!(client.stat("recoveries"), 0);
    // The AOF is read by a server whose clock says something else again.
    trio.assert_same_digest();
    clock.step(1_000);
    assert!(client.int("SEQ.NEXT serial") > last);
}

#[test]
fn a_fresh_dump_is_the_same_everywhere_on_a_node_that_was_just_promoted() {
    let source = Server::start();
    source.client().ok("SEQ.CREATE serial");
    let restore = cmd!["RESTORE", "serial", 0, source.client().bytes("DUMP serial")];
    for setup in ["PING", "SEQ.CREATE other"] {
        let trio = Trio::start();
        trio.client().ok(setup);
        trio.sync();
        let last = trio.replica.start_replica();
        let mut client = trio.replica.client();
        client.pipeline([cmd!["REPLICAOF", "NO", "ONE"], restore.clone()]);
        let has_skipped = client.map("SEQ.INFO serial")["counter"].int() > 0;
        assert_eq!(has_skipped, setup != "PING");
        trio.replica.assert_agrees("its replica", || {
            last.await_sync(&trio.replica);
            last.digest()
        });
    }
}
