//! The harness must notice what it promises to notice.

use testkit::{ClusterClient, Reply, Server, cmd, report_skip, split_words};

fn plain() -> Server {
    Server::builder().without_module().start()
}

#[test]
fn lines_split_as_in_redis_cli() {
    let words = split_words(r#" SET  "a b\x00\n" '\n' "" "#);
    assert_eq!(words, [&b"SET"[..], b"a b\0\n", b"\\n", b""]);
}

#[test]
fn io_threads_serve_even_a_lone_client() {
    let server = Server::builder().without_module().io_threads(2).start();
    if !server.is_valkey() && server.version() < (8, 0) {
        return report_skip("this server uses its I/O threads only under load");
    }
    let mut client = server.client();
    for _ in 0..100 {
        client.ok("PING");
    }
    assert!(client.info("stats").int("io_threaded_reads_processed") >= 100);
}

#[test]
fn replies_keep_their_protocol_type() {
    let server = plain();
    let mut client = server.client();
    assert_eq!(client.call(cmd!["HSET", String::from("h"), b"f", 7]), 1);
    assert!(matches!(client.call("HGETALL h"), Reply::Array(_)));
    let mut client = client.resp3();
    assert!(matches!(client.call("HGETALL h"), Reply::Map(_)));
    assert_eq!(client.map("HGETALL h")["f"], "7");
}

#[test]
fn a_parked_call_is_answered_later() {
    let server = plain();
    let (mut waiter, mut client) = (server.client(), server.client());
    waiter.send("BLPOP list 0");
    client.await_blocked(1);
    assert!(!waiter.has_reply());
    client.ok("LPUSH list x");
    assert_eq!(waiter.receive().array()[1], "x");
}

#[test]
fn a_restart_keeps_only_what_was_saved() {
    let mut server = plain();
    server.client().ok("SET saved 1");
    server.shutdown("SAVE");
    server.restart();
    server.client().ok("SET lost 1");
    server.restart();
    let replies = server.client().pipeline(["EXISTS saved", "EXISTS lost"]);
    assert_eq!(replies, [1, 0]);
}

#[test]
#[should_panic(expected = "BUG REPORT")]
fn a_crash_fails_the_test() {
    let server = plain();
    let _ = server.client().try_call("DEBUG SEGFAULT");
}

#[test]
#[should_panic(expected = "the replica differs")]
fn a_replica_that_drifts_fails_the_test() {
    let trio = testkit::Trio::from(Server::builder().without_module());
    trio.client().ok("SET a 1");
    trio.assert_replica_agrees();
    let drift = ["CONFIG SET replica-read-only no", "SET a 2"];
    assert_eq!(trio.replica.client().pipeline(drift), ["OK", "OK"]);
    trio.assert_replica_agrees();
}

/// `UNSUBSCRIBE` replies once for each channel.
#[test]
#[should_panic(expected = "a reply too many")]
fn a_doubled_reply_in_a_pipeline_is_noticed() {
    let server = plain();
    let mut client = ClusterClient::new(vec![server.port()]);
    client.try_pipeline("key", ["UNSUBSCRIBE a b"]).unwrap();
}
