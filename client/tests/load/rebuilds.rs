//! The old guard serves until the new one is whole.

use cacheguard_client::slot::Shards;
use testkit::{Cluster, Server, eventually};

use crate::{EXACT, Load, assert_guard, is_rebuilding, lines, load};

/// A guard of the ids below 100, and a load from a pipe that has sent it 100,000 others.
fn half_loaded(server: &Server) -> Load {
    load(&server.url(), &[EXACT], lines(0..100)).assert(0, "armed");
    let mut running = Load::start(&server.url(), &[], None);
    running.feed(lines(1000..101_000).as_bytes());
    let mut redis = server.client();
    eventually("ids arrive", || {
        redis.map("GUARD.INFO users")["rebuild-items"].int() > 0
    });
    running
}

#[track_caller]
fn assert_old_guard_serves(server: &Server) {
    assert_guard(&mut server.client(), "pass", 0..100);
    assert_guard(&mut server.client(), "blocked", [1000]);
}

#[test]
fn the_new_ids_replace_the_old_at_the_end_with_the_rows_added_meanwhile() {
    let server = Server::start();
    let running = half_loaded(&server);
    assert_old_guard_serves(&server);
    let mut redis = server.client();
    redis.ok("GUARD.ADD users meanwhile");
    running.finish().assert(0, "users is armed with 100000 ids");
    assert_guard(&mut redis, "pass", 1000..101_000);
    assert_guard(&mut redis, "pass", ["meanwhile"]);
    assert_guard(&mut redis, "blocked", 0..100);
}

#[test]
fn an_interrupted_load_frees_its_generation() {
    let server = Server::start();
    let mut running = half_loaded(&server);
    running.process.terminate();
    running.process.wait();
    running.finish().assert(130, "is unchanged: interrupted");
    assert_old_guard_serves(&server);
    assert!(!is_rebuilding(&mut server.client()));
}

#[test]
fn a_killed_or_overtaken_load_arms_nothing() {
    let server = Server::start();
    half_loaded(&server).process.kill();
    assert_old_guard_serves(&server);

    let running = half_loaded(&server);
    server.client().ok("GUARD.REBUILD users");
    running.finish().assert(1, "NOREBUILD");
    assert_old_guard_serves(&server);
}

#[test]
fn too_few_ids_are_refused() {
    let server = Server::start();
    load(&server.url(), &[EXACT], lines(0..100)).assert(0, "armed");
    let pipe = |arguments: &[&str], ids| {
        let mut running = Load::start(&server.url(), arguments, None);
        running.feed(lines(ids).as_bytes());
        running.finish()
    };
    pipe(&[], 0..0).assert(65, "no ids");
    pipe(&[], 1000..1010).assert(65, "read 10 ids, but the guard holds 100");
    load(&server.url(), &[], lines(1000..1049)).assert(65, "read 49 ids");
    pipe(&["--min-items=500"], 1000..1200).assert(65, "read 200 ids");
    assert_old_guard_serves(&server);
    pipe(&["--min-items=1", "--json"], 1000..1010).assert(0, r#""ids":10"#);
    assert_guard(&mut server.client(), "pass", 1000..1010);
}

#[test]
fn the_margin_after_a_promotion_is_waited_out_unless_the_set_never_changes() {
    let promoted = |margin_ms: u32| {
        let primary = Server::start();
        load(&primary.url(), &[], "1").assert(0, "armed");
        let replica = Server::with(&format!("--cacheguard.recovery-margin-ms {margin_ms}"));
        replica.replica_of(&primary);
        replica.client().ok("REPLICAOF NO ONE");
        replica
    };
    let server = promoted(3_600_000);
    load(&server.url(), &[], "2").assert(69, "margin outlasts --wait");
    let waiting = Load::start(&server.url(), &["--wait=2h"], Some(b"2"));
    eventually("the load says why it waits", || {
        waiting.output().contains("after a failover")
    });
    drop(waiting);
    load(&server.url(), &[EXACT, "--keep"], "2").assert(0, "armed");

    let server = promoted(1000);
    load(&server.url(), &[EXACT], "2").assert(0, "armed");
    assert_guard(&mut server.client(), "blocked", [1]);
}

#[test]
fn a_file_sizes_the_guard_and_options_shape_it() {
    let server = Server::start();
    let mut redis = server.client();
    load(&server.url(), &[], lines(0..50_000)).assert(0, "armed");
    assert_eq!(redis.map("GUARD.INFO users")["layers"], 1);
    let options = ["--kind=cuckoo", "--keep", "--min-items=1"];
    load(&server.url(), &options, "1").assert(0, "armed");
    let info = redis.map("GUARD.INFO users");
    assert_eq!(
        (info["kind"].text(), info["keep"].int()),
        ("cuckoo".into(), 1)
    );
    load(&server.url(), &["--error=2"], "1").assert(1, "ERROR");
}

#[test]
fn a_key_prefix_arms_a_small_shard_in_every_slot() {
    let cluster = Cluster::start();
    let arguments = [EXACT, "--key-prefix=user:", "--key-suffix=:row"];
    load(&cluster.url(), &arguments, lines(0..5000)).assert(0, "5000 ids in 16384 shards");
    let (mut redis, shards) = (cluster.client(), Shards::new("users").unwrap());
    for id in (0..10_000).step_by(3) {
        let key = format!("user:{id}:row");
        let shard = String::from_utf8(shards.for_key(key.as_bytes())).unwrap();
        let read = redis.ok(format!("GUARD.GET {shard} {key} {id}")).read();
        assert_eq!(
            read.status,
            if id < 5000 { "miss" } else { "blocked" },
            "{key}"
        );
    }
    let bytes = redis.ok("GUARD.INFO users{0}").map()["bytes"].int();
    assert!(bytes < 2000, "a shard takes {bytes} bytes");
}
