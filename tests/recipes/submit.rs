//! Refuse a duplicate submit.

use testkit::{Client, eventually, frozen};

use crate::page::{at_once, bind, new_owner, steps};

fn for_request(step: &str, user: u32, form: &str, owner: u128) -> String {
    bind(step, &[("user", &user), ("form", &form), ("owner", &owner)])
}

/// The owner of the request, if it is let in.
fn submit(client: &mut Client, user: u32, form: &str) -> Option<u128> {
    let ([admit, _], owner) = (steps("Refuse a duplicate"), new_owner());
    (!client.ok(for_request(admit, user, form, owner)).is_nil()).then_some(owner)
}

#[test]
fn one_of_fifty_clicks_is_let_in_and_nothing_is_left_after_ten_minutes() {
    let (clock, server) = frozen();
    let clicks = at_once(server.clients(50), |mut client| submit(&mut client, 1, "a"));
    assert_eq!(clicks.iter().flatten().count(), 1);

    let mut client = server.client();
    assert!(submit(&mut client, 1, "b").is_some(), "another form");
    assert!(submit(&mut client, 2, "a").is_some(), "another user");
    clock.step(600_000 - 1);
    assert_eq!(submit(&mut client, 1, "a"), None);
    clock.step(1000);
    eventually("the keys are gone", || client.int("DBSIZE") == 0);
}

#[test]
fn a_failed_request_can_be_sent_again() {
    let [_, fail] = steps("Refuse a duplicate");
    let (_clock, server) = frozen();
    let mut client = server.client();
    let failed = submit(&mut client, 1, "a").expect("the first is let in");
    assert_eq!(client.int(for_request(fail, 1, "a", failed)), 1);
    assert!(submit(&mut client, 1, "a").is_some());
    assert_eq!(submit(&mut client, 1, "a"), None);
}
