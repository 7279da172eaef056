//! `RATE`: the bound that lets a recovery skip every number that may have been lost.

use testkit::{Client, Reply, frozen};

use crate::create;

/// Draws until the limit refuses, and returns how many it got.
fn drain(client: &mut Client) -> usize {
    let replies = client.pipeline(["SEQ.NEXT serial"; 300]);
    let issued = replies.iter().position(Reply::is_error).expect("a refusal");
    for refusal in &replies[issued..] {
        assert!(refusal.error().starts_with("RATELIMIT "), "{refusal:?}");
    }
    issued
}

#[test]
fn the_allowance_refills_with_time_up_to_one_second_of_it() {
    let (clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "RATE 100");
    let mut total = 0;
    for (step_ms, allowed) in [(0, 100), (9, 0), (1, 1), (250, 25), (3_600_000, 100)] {
        clock.step(step_ms);
        assert_eq!(drain(&mut client), allowed, "after {step_ms} ms");
        total += allowed as i64;
        assert_eq!(client.map("SEQ.INFO serial")["counter"], total);
    }
}

#[test]
fn a_slow_rate_keeps_the_fractions() {
    let (clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "RATE 3");
    assert_eq!(drain(&mut client), 3);
    let issued = (0..20).map(|_| {
        clock.step(150);
        drain(&mut client)
    });
    assert_eq!(issued.sum::<usize>(), 9);
}

#[test]
fn a_range_counts_in_full_and_is_all_or_nothing() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "RATE 100");
    assert_eq!(client.ok("SEQ.RANGE serial 60").ints(), [1, 60]);
    assert!(
        client
            .error("SEQ.RANGE serial 41")
            .starts_with("RATELIMIT ")
    );
    assert_eq!(client.ok("SEQ.RANGE serial 40").ints(), [61, 100]);
}

#[test]
fn a_range_that_can_never_fit_does_not_invite_a_retry() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "RATE 100");
    let error = client.error("SEQ.RANGE serial 101");
    assert!(
        error.starts_with("ERR ") && error.contains("100"),
        "{error}"
    );
}

#[test]
fn the_default_is_a_million_and_the_most_a_hundred_million() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for (options, rate) in [("", 1_000_000), ("RATE 100000000", 100_000_000)] {
        create(&mut client, options);
        for _ in 0..2 {
            // Valkey's clock wavers by up to a millisecond, even when ours stands still.
            client.ok(format!("SEQ.RANGE serial {}", rate - rate / 200));
            let error = client.error(format!("SEQ.RANGE serial {}", rate / 100));
            assert!(error.starts_with("RATELIMIT "), "{error}");
            clock.step(20 * 365 * 86_400_000);
        }
    }
}

#[test]
fn noskip_has_no_limit() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "NOSKIP");
    let range = client.ok("SEQ.RANGE serial 1000000000");
    assert_eq!(range.ints(), [1, 1_000_000_000]);
    assert_eq!(client.int("SEQ.NEXT serial"), 1_000_000_001);
}

#[test]
fn an_advance_costs_no_allowance() {
    let (_clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "RATE 100");
    client.int("SEQ.ADVANCE serial 5000000");
    assert_eq!(drain(&mut client), 100);
}

#[test]
fn a_clock_that_steps_back_does_not_stop_the_sequence() {
    let (clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "RATE 100");
    assert_eq!(drain(&mut client), 100);
    clock.step(-3_600_000);
    assert_eq!(drain(&mut client), 100);
    clock.step(-10);
    assert!(client.call("SEQ.RANGE serial 100").is_error());
    assert_eq!(drain(&mut client), 1, "a tiny step earns no burst");
    for _ in 0..3 {
        clock.step(500);
        assert_eq!(drain(&mut client), 50);
    }
}
