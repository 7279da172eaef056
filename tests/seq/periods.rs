//! Days, months and years in a time zone, and clocks that step.

use testkit::{Server, frozen};

use crate::create;

/// Period, zone, a period's first moment, the label before it, and the label from then on.
const BOUNDARIES: &str = "\
    day   UTC                 2040-02-29T00:00:00Z      20400228 20400229
    day   UTC                 2100-03-01T00:00:00Z      21000228 21000301
    day   Asia/Shanghai       2040-01-03T00:00:00+08:00 20400102 20400103
    day   Asia/Kathmandu      2040-01-03T00:00:00+05:45 20400102 20400103
    day   Pacific/Kiritimati  2040-01-03T00:00:00+14:00 20400102 20400103
    day   America/New_York    2024-03-10T00:00:00-05:00 20240309 20240310
    day   America/New_York    2024-03-11T00:00:00-04:00 20240310 20240311
    day   America/New_York    2024-11-04T00:00:00-05:00 20241103 20241104
    day   America/Sao_Paulo   2018-11-04T01:00:00-02:00 20181103 20181104
    day   America/Sao_Paulo   2019-02-17T00:00:00-03:00 20190216 20190217
    day   America/Havana      2023-11-05T00:00:00-04:00 20231104 20231105
    day   Pacific/Apia        2011-12-31T00:00:00+14:00 20111229 20111231
    month Europe/Berlin       2024-04-01T00:00:00+02:00 202403   202404
    month UTC                 2040-03-01T00:00:00Z      204002   204003
    month Pacific/Auckland    2025-01-01T00:00:00+13:00 202412   202501
    year  America/Los_Angeles 2041-01-01T00:00:00-08:00 2040     2041";

#[test]
fn the_counter_restarts_at_the_first_moment_of_a_local_period() {
    let (clock, server) = frozen();
    let mut client = server.client();
    for row in BOUNDARIES.lines() {
        let [period, zone, moment, old, new] = row.split_whitespace().collect::<Vec<_>>()[..]
        else {
            panic!("five columns: {row}")
        };
        clock.set(moment);
        clock.step(-3 * 3_600_000);
        create(&mut client, &format!("PERIOD {period} TZ {zone} START 7"));
        for (step_ms, label, number) in [
            (0, old, 7),
            (3 * 3_600_000 - 1, old, 8),
            (1, new, 7),
            (3 * 3_600_000, new, 8),
        ] {
            clock.step(step_ms);
            assert_eq!(
                client.text("SEQ.NEXT serial"),
                format!("{label}{number}"),
                "{row}"
            );
        }
    }
}

#[test]
fn a_zone_that_turned_its_clocks_back_over_midnight_does_not_reopen_the_day() {
    let (clock, server) = frozen();
    let mut client = server.client();
    clock.set("2006-10-28T23:30:00-02:30");
    create(&mut client, "PERIOD day TZ America/St_Johns");
    for (moment, expected) in [
        ("2006-10-28T23:30:00-02:30", "200610281"),
        ("2006-10-29T00:00:30-02:30", "200610291"),
        ("2006-10-28T23:30:00-03:30", "200610292"),
        ("2006-10-29T00:00:30-03:30", "200610293"),
        ("2006-10-30T00:00:00-03:30", "200610301"),
    ] {
        clock.set(moment);
        client.ok("DEBUG RELOAD");
        assert_eq!(client.text("SEQ.NEXT serial"), expected, "{moment}");
    }
}

#[test]
fn a_clock_that_steps_back_never_reopens_an_earlier_period() {
    let (clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "PERIOD day TZ UTC WIDTH 2");
    for (moment, expected) in [
        ("2040-01-02T23:59:59Z", "2040010201"),
        ("2040-01-03T00:00:01Z", "2040010301"),
        ("2040-01-02T23:59:58Z", "2040010302"),
        ("2039-06-01T00:00:00Z", "2040010303"),
        ("2040-01-03T00:00:00Z", "2040010304"),
        ("2040-05-01T00:00:00Z", "2040050101"),
    ] {
        clock.set(moment);
        assert_eq!(client.text("SEQ.NEXT serial"), expected, "{moment}");
        client.ok("DEBUG RELOAD");
    }
}

#[test]
fn a_range_or_an_advance_can_be_the_first_call_of_a_period() {
    let (clock, server) = frozen();
    let mut client = server.client();
    create(&mut client, "PERIOD day TZ UTC WIDTH 3");
    assert_eq!(client.int("SEQ.ADVANCE serial 900"), 900);
    clock.set("2040-01-03T00:00:00Z");
    assert_eq!(client.int("SEQ.ADVANCE serial 40"), 40);
    assert_eq!(client.text("SEQ.NEXT serial"), "20400103041");
    clock.set("2040-01-04T00:00:00Z");
    let range = client.ok("SEQ.RANGE serial 5");
    assert_eq!(range.array(), ["20400104001", "20400104005"]);
}

#[test]
fn the_zone_owes_nothing_to_the_machine() {
    let clock = testkit::Clock::stopped_at("2040-01-02T20:00:00Z");
    let machine = Server::builder()
        .env("TZ", "HST10")
        .env("TZDIR", "/nonexistent");
    let server = machine.clock(&clock).start();
    let mut client = server.client();
    create(&mut client, "PERIOD day TZ Asia/Tokyo");
    assert_eq!(client.text("SEQ.NEXT serial"), "204001031");
}
