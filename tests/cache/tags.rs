//! `TAGS` and `CACHE.PURGE`, on one server.

use testkit::{Server, cmd};

use crate::timeline::play;

#[test]
fn a_purge_drops_what_has_the_tag_and_nothing_else() {
    play(
        "
        CACHE.MLOCKGET 2 list gone -> load - $a load - $b
        CACHE.FILL list $a v TAGS 2 shoes sale EX 100
        CACHE.ABSENT gone $b TAGS 1 sale
        CACHE.SET other v TAGS 1 shoes
        CACHE.SET bare v
        CACHE.PURGE sale           -> OK
        replica: CACHE.GET list    -> miss - 0
        CACHE.INFO list            -> has state=empty
        CACHE.MLOCKGET 4 other bare list gone -> hit v * hit v * load - $c load - $d
        CACHE.FILL list $c new TAGS 1 sale    -> 1
        CACHE.LOCKGET list GUARD rows 1       -> hit new *
        CACHE.PURGE sale
        CACHE.LOCKGET list GUARD rows 1       -> load - *
        CACHE.SET other untagged
        CACHE.PURGE shoes
        CACHE.GET other            -> hit untagged *
        ",
    );
}

#[test]
fn a_load_that_began_before_a_purge_cannot_store_its_tag() {
    play(
        "
        CACHE.MLOCKGET 3 a b c            -> load - $a load - $b load - $c
        B: CACHE.LOCKGET a WAIT 9000      -> parked
        CACHE.PURGE sale
        CACHE.FILL a $a old TAGS 2 x sale -> 0
        CACHE.ABSENT b $b TAGS 1 sale     -> 0
        CACHE.FILL c $c v TAGS 1 x        -> 1
        B:                                -> load - $again
        CACHE.FILL a $again new TAGS 1 sale -> 1
        CACHE.GET a                       -> hit new *
        ",
    );
}

#[test]
fn a_stale_purge_serves_the_old_value_but_revives_and_prolongs_none() {
    play(
        "
        CACHE.SET dropped v TAGS 1 t
        CACHE.PURGE t
        CACHE.SET first v TAGS 1 t
        CACHE.PURGE t STALE 100
        at 50
        CACHE.SET second v TAGS 1 t
        CACHE.SET short v PX 60 TAGS 1 t
        CACHE.PURGE t STALE 100
        CACHE.GET dropped         -> miss - 0
        CACHE.GET first NOSTALE   -> miss - 0
        CACHE.MLOCKGET 2 first first -> refresh v $a stale v 0
        at 110
        CACHE.GET first           -> miss - 0
        CACHE.GET short           -> miss - 0
        replica: CACHE.GET second -> stale v 0
        CACHE.PURGE t
        CACHE.GET second          -> miss - 0
        ",
    );
}

#[test]
fn nothing_loaded_in_a_settle_window_outlives_it() {
    play(
        "
        CACHE.PURGE t SETTLE 100
        at 10
        CACHE.MLOCKGET 3 a slow other -> load - $a load - $slow load - $other
        CACHE.FILL a $a v TAGS 1 t STALE 9000
        CACHE.FILL other $other v TAGS 1 u PX 500
        CACHE.MLOCKGET 2 a other      -> hit v 90 hit v 500
        at 100
        CACHE.FILL slow $slow v TAGS 1 t -> 0
        CACHE.LOCKGET a               -> load - $b
        CACHE.FILL a $b v TAGS 1 t PX 500
        CACHE.GET a                   -> hit v 500
        ",
    );
}

#[test]
fn purgeall_is_a_purge_of_every_tag_in_the_database() {
    play(
        "
        CACHE.SET a v TAGS 1 t
        CACHE.SET bare v
        B: SELECT 1
        B: CACHE.SET a v TAGS 1 t
        CACHE.LOCKGET raced            -> load - $raced
        CACHE.PURGEALL STALE 50 SETTLE 100 -> OK
        CACHE.FILL raced $raced v TAGS 1 u -> 0
        replica: CACHE.GET a           -> stale v 0
        CACHE.MLOCKGET 2 bare a        -> hit v * refresh v $a
        B: CACHE.GET a                 -> hit v *
        CACHE.FILL a $a new TAGS 1 t
        CACHE.GET a                    -> hit new 100
        ",
    );
}

#[test]
fn a_purge_keeps_the_version_floor() {
    play(
        "
        CACHE.SET k new VERSION 6 TAGS 1 t PERSIST
        CACHE.PURGE t
        CACHE.SET k old VERSION 5 TAGS 1 t -> 0
        CACHE.SET k new VERSION 6 PX 100   -> 1
        PTTL k                             -> 60000
        ",
    );
}

#[test]
fn tags_belong_to_a_database_and_no_copy_escapes_a_purge() {
    play(
        "
        CACHE.SET k v TAGS 1 t
        CACHE.SET moved v TAGS 1 t
        MOVE moved 1
        COPY k copy
        B: SELECT 1
        B: CACHE.SET k v TAGS 1 t
        B: CACHE.GET moved -> miss - 0
        CACHE.PURGE t
        B: CACHE.GET k     -> hit v *
        RENAME k renamed
        CACHE.GET renamed  -> miss - 0
        CACHE.GET copy     -> miss - 0
        SWAPDB 0 1
        B: CACHE.GET copy  -> miss - 0
        CACHE.GET moved    -> miss - 0
        ",
    );
}

#[test]
fn subscribers_hear_of_a_purge_by_the_hash_that_a_read_shows() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let mut client = primary.client();
    client.ok("CACHE.SET k v TAGS 2 a b");
    let read = client.ok("CACHE.GET k WITHTAGS");
    let hashes = read.array()[3].array();
    assert!(
        client.ok("CACHE.GET none WITHTAGS").array()[3]
            .array()
            .is_empty()
    );

    let mut subscribers = [&primary, &replica].map(Server::client);
    for subscriber in &mut subscribers {
        subscriber.ok("SUBSCRIBE cacheguard:purges");
    }
    client.pipeline([
        "CACHE.PURGE b SETTLE 100",
        "CACHE.PURGE a",
        "CACHE.PURGEALL",
    ]);
    for subscriber in &mut subscribers {
        let heard = [(); 3].map(|()| subscriber.receive().array()[2].text());
        assert_eq!(heard, [1, 0, 2].map(|index| hashes[index].text()));
    }
}

#[test]
fn a_wrong_list_of_tags_is_refused_and_keeps_the_lease() {
    let server = Server::start();
    let mut client = server.client();
    let token = client.read("CACHE.LOCKGET k LEASE 600000").token();
    let tags = |count| Vec::from_iter((0..count).map(|tag| format!("t{tag}"))).join(" ");
    for (options, error) in [
        ("TAGS 0".into(), "TAGS must be an integer from 1 to 64"),
        (format!("TAGS 65 {}", tags(65)), "from 1 to 64"),
        ("TAGS".into(), "TAGS is missing a value"),
        ("TAGS 2 a".into(), "TAGS is missing a value"),
        ("TAGS 1 a b".into(), "unknown option 'b'"),
        (
            format!("TAGS 1 {}", "x".repeat(1_025)),
            "at most 1024 bytes",
        ),
    ] {
        let refusal = client.error(format!("CACHE.FILL k {token} v {options}"));
        assert!(refusal.contains(error), "{refusal}");
    }
    assert_eq!(
        client.int(format!("CACHE.FILL k {token} v TAGS 64 {}", tags(64))),
        1
    );
    client.ok(cmd!["CACHE.PURGE", "t63"]);
    assert_eq!(client.read("CACHE.GET k").status, "miss");
}
