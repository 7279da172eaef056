//! `DEL`, and the counting behind it.

use std::iter::repeat_n;

use crate::*;

#[test]
fn a_deleted_item_is_blocked_again() {
    let (_server, mut client) = start();
    armed(&mut client, "CUCKOO", 0..10);
    assert_eq!(client.int("GUARD.DEL f 1 stranger 2 1"), 2);
    assert_eq!(client.text("GUARD.CHECK f 1"), "blocked");
    assert_eq!(info(&mut client, "items"), 8);
    assert_eq!(delete(&mut client, 0..10), 8);
    assert_eq!(
        client.text("GUARD.CHECK f 9"),
        "blocked",
        "an emptied guard stays"
    );
}

#[test]
fn a_bloom_filter_refuses_to_delete() {
    let (_server, mut client) = start();
    for layout in ["BLOOM", "COMPACT"] {
        armed(&mut client, layout, 0..10);
        assert_refused(&mut client, "GUARD.DEL f 1", "ERR", "cuckoo");
    }
}

#[test]
fn one_item_100_000_times_takes_no_room_and_as_many_deletes() {
    let (_server, mut client) = start();
    client.ok("GUARD.CREATE f CUCKOO");
    let bytes = client.int("MEMORY USAGE f");
    assert_eq!(add(&mut client, repeat_n(7, 100_000)), 1);
    assert_eq!(client.int("MEMORY USAGE f"), bytes);
    client.ok("DEBUG RELOAD");
    assert_eq!(delete(&mut client, repeat_n(7, 99_999)), 99_999);
    assert_eq!(client.int("GUARD.EXISTS f 7"), 1);
    assert_eq!(client.int("GUARD.DEL f 7 7"), 1);
    assert_eq!(client.int("GUARD.EXISTS f 7"), 0);
}

fn grow_and_delete_half(options: &str, items: u64) {
    let (_server, mut client) = start();
    client.ok(format!("GUARD.CREATE f CUCKOO {options}"));
    add(&mut client, 0..items);
    assert!(info(&mut client, "layers").int() > 2);
    assert_eq!(delete(&mut client, (0..items).step_by(2)), items as i64 / 2);
    assert_holds(&mut client, (1..items).step_by(2));
    let lingering = count_present(&mut client, (0..items).step_by(2));
    assert!((lingering as f64) < info(&mut client, "error").float() * items as f64 / 2.0);
}

#[test]
fn deleting_half_of_a_grown_filter_leaves_the_rest() {
    grow_and_delete_half("CAPACITY 100 ERROR 0.1", 100_000);
}

#[test]
#[ignore = "needs a release build; `make test-large` runs it"]
fn the_default_filter_takes_ten_million_items() {
    grow_and_delete_half("", 10_000_000);
}
