//! `CLIENT TRACKING`: an in-process cache is told of every change.

use testkit::{Client, Clock, Reply, Server, Trio};

fn tracker(server: &Server) -> Client {
    let mut client = server.client().resp3();
    client.ok("CLIENT TRACKING ON");
    client
}

#[track_caller]
fn assert_told(tracker: &mut Client, key: &str) {
    let bulk = |text: &str| Reply::Bulk(text.into());
    let notice = Reply::Push(vec![bulk("invalidate"), Reply::Array(vec![bulk(key)])]);
    assert_eq!(tracker.receive(), notice);
}

#[test]
fn every_change_is_pushed_by_the_primary_and_the_replica() {
    let trio = Trio::start();
    let mut writer = trio.client();
    let mut trackers = [tracker(&trio.primary), tracker(&trio.replica)];
    for read in ["CACHE.GET k", "GUARD.GET rows k 1"] {
        for change in [
            "CACHE.FILL k TOKEN new",
            "CACHE.ABSENT k TOKEN",
            "CACHE.SET k new",
            "CACHE.INVALIDATE k",
            "CACHE.INVALIDATE k STALE 60000",
            "CACHE.BEGINWRITE k 60000",
            "CACHE.ENDWRITE k 1",
            "DEL k",
        ] {
            writer.pipeline(["DEL k", "CACHE.SET k old"]);
            let token = writer.read("CACHE.LOCKGET k MINFRESH 999999").token();
            trio.sync();
            for tracker in &mut trackers {
                assert_eq!(tracker.read(read).pair(), ("hit", Some("old")));
            }
            writer.ok(change.replace("TOKEN", &token.to_string()));
            trackers.iter_mut().for_each(|one| assert_told(one, "k"));
        }
    }
}

#[test]
fn a_hit_is_no_change_but_an_expiry_is() {
    let clock = Clock::running();
    let server = Server::builder().clock(&clock).start();
    let (mut tracker, mut other) = (tracker(&server), server.client());
    other.ok("CACHE.SET k v");
    tracker.ok("CACHE.GET k");
    assert_eq!(other.read("CACHE.LOCKGET k").status, "hit");
    assert_eq!(tracker.call("PING"), "PONG");
    clock.step(300_001);
    assert_told(&mut tracker, "k");
}

#[test]
fn a_blocked_read_is_withdrawn_when_its_row_is_added() {
    let server = Server::start();
    let (mut tracker, mut writer) = (tracker(&server), server.client());
    writer.ok("GUARD.CREATE rows ERROR 0.000001");
    writer.pipeline(["GUARD.ADD rows 1", "GUARD.ARM rows"]);
    assert_eq!(tracker.read("GUARD.GET rows k 2").status, "blocked");
    writer.ok("GUARD.ADD rows 2");
    assert_told(&mut tracker, "rows");
}
