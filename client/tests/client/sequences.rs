//! Serial numbers.

use cacheguard_client::{Period, Sequence, SequenceOptions};
use testkit::{Clock, Server};

use crate::support::*;

#[test]
fn numbers_come_singly_and_in_ranges_and_never_from_nowhere() {
    let server = Server::start();
    run(async {
        let ids = Sequence::new(&connect(&server.url()).await, "ids");
        assert_eq!(ids.next::<u64>().await.unwrap_err().code(), Some("NOSEQ"));
        let options = SequenceOptions {
            start: Some(100),
            no_skip: true,
            ..Default::default()
        };
        assert!(ids.create(&options).await.unwrap());
        assert!(!ids.create(&options).await.unwrap());
        assert_eq!(ids.next::<u64>().await.unwrap(), 100);
        assert_eq!(ids.range::<u64>(10).await.unwrap(), (101, 110));
        assert_eq!(ids.advance(500).await.unwrap(), 500);
        assert_eq!(ids.next::<u64>().await.unwrap(), 501);
    });
}

#[test]
fn formatted_numbers_come_as_text() {
    let clock = Clock::stopped_at("2040-01-31T20:00:00Z");
    let server = Server::builder().clock(&clock).start();
    let options = SequenceOptions {
        prefix: Some("ORD".into()),
        width: Some(4),
        period: Some((Period::Month, "Asia/Tokyo".into())),
        rate: Some(50),
        ..Default::default()
    };
    run(async {
        let orders = Sequence::new(&connect(&server.url()).await, "orders");
        orders.create(&options).await.unwrap();
        assert_eq!(orders.next::<String>().await.unwrap(), "ORD2040020001");
    });
    assert_eq!(server.client().map("SEQ.INFO orders")["rate"], 50);
}
