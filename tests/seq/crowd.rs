//! Many clients at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use testkit::{Clock, Command, Server};

use crate::create;

const CLIENTS: usize = 50;
const BATCHES_EACH: usize = 100;
const BATCH: usize = 200;
const BATCHES: usize = CLIENTS * BATCHES_EACH;

/// One client's numbers, as day and counter. Whoever sends certain batches moves the clock.
fn draw(server: &Server, clock: &Clock, sent: &AtomicUsize) -> Vec<(u32, usize)> {
    let mut batch = Vec::new();
    "SEQ.NEXT serial".encode(&mut batch);
    let batch = batch.repeat(BATCH);
    let mut client = server.client();
    let mut numbers = Vec::new();
    for _ in 0..BATCHES_EACH {
        match sent.fetch_add(1, SeqCst) {
            n if n == BATCHES / 4 => clock.set("2040-01-03T00:00:00+08:00"),
            n if n == BATCHES / 2 => clock.set("2040-01-02T23:00:00+08:00"),
            n if n == BATCHES * 3 / 4 => clock.set("2040-01-03T00:00:00+08:00"),
            _ => {}
        }
        client.send_encoded(&batch);
        numbers.extend((0..BATCH).map(|_| parse(&client.receive().text())));
    }
    numbers
}

fn parse(text: &str) -> (u32, usize) {
    let (day, counter) = text.split_at("yyyymmdd".len());
    (
        day.parse().expect("a day"),
        counter.parse().expect("a counter"),
    )
}

#[test]
fn a_million_numbers_across_midnight_and_a_backward_step_have_no_repeat_and_no_gap() {
    let clock = Clock::running();
    clock.set("2040-01-02T23:00:00+08:00");
    let server = Server::builder().clock(&clock).start();
    create(&mut server.client(), "PERIOD day TZ Asia/Shanghai WIDTH 4");

    let sent = AtomicUsize::new(0);
    let drawn = thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(|| draw(&server, &clock, &sent)));
        clients.map(|client| client.join().expect("every draw succeeds"))
    });

    let mut days = BTreeMap::<u32, Vec<usize>>::new();
    for numbers in drawn {
        assert!(numbers.is_sorted(), "each client sees rising numbers");
        for (day, counter) in numbers {
            days.entry(day).or_default().push(counter);
        }
    }
    assert!(days.keys().eq(&[20400102, 20400103]));
    assert_eq!(days.values().map(Vec::len).sum::<usize>(), 1_000_000);
    for mut counters in days.into_values() {
        counters.sort();
        assert!(counters.iter().copied().eq(1..=counters.len()));
    }
}
