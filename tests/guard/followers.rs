//! A guard that a follower feeds blocks only while that follower is alive and caught up.

use testkit::{Client, Server, Trio, eventually};

const TIE: &str = "GUARD.ADD f 1; GUARD.ARM f; GUARD.ARM f FOLLOWER shop";

fn reason(client: &mut Client) -> String {
    client.map("GUARD.INFO f")["reason"].text()
}

#[test]
fn it_blocks_only_on_a_recent_heartbeat_with_little_lag() {
    let trio = Trio::start();
    let mut client = trio.client();
    client.run_recipe(TIE);
    let check = |client: &mut Client, heartbeat: &str| {
        let replies = client.pipeline([
            &format!("CACHEGUARD.HEARTBEAT {heartbeat}"),
            "GUARD.CHECK f ghost",
        ]);
        replies[1].text()
    };
    assert_eq!(check(&mut client, "other 0"), "unguarded");
    assert_eq!(reason(&mut client), "its follower is down or behind");
    assert_eq!(check(&mut client, "shop 0"), "blocked");
    assert_eq!(check(&mut client, "shop 2500"), "unguarded");
    assert_eq!(check(&mut client, "shop 2000"), "blocked");
    eventually("the heartbeat is too old", || {
        client.ok("GUARD.CHECK f ghost") == "unguarded"
    });

    check(&mut client, "other 0 RETIRE");
    let followers = client.ok("CACHEGUARD.FOLLOWERS");
    let [shop] = followers.array() else {
        panic!("{followers:?}")
    };
    assert_eq!(
        (
            shop.map()["name"].text().as_str(),
            shop.map()["lag-ms"].int()
        ),
        ("shop", 2_000)
    );
    assert!(shop.map()["age-ms"].int() >= 499);

    client.run_recipe("GUARD.REBUILD f; GUARD.ARM f TOKEN $token MINITEMS 0");
    assert_eq!(client.map("GUARD.INFO f")["follower"], "shop");
    trio.assert_same_digest();
    client.ok("GUARD.ARM f MINITEMS 0 NOFOLLOWER");
    assert_eq!(client.ok("GUARD.CHECK f ghost"), "blocked");
}

#[test]
fn a_follower_arms_it_again_within_the_margin_but_not_against_a_person_or_for_cause() {
    let primary = Server::start();
    primary.client().run_recipe(TIE);
    let replica = primary.start_replica();
    let mut client = replica.client();
    client.ok("REPLICAOF NO ONE");
    assert!(
        client
            .error("GUARD.ARM f NOFOLLOWER")
            .starts_with("TRYAGAIN")
    );
    client.ok("GUARD.ARM f FOLLOWER shop");

    let token = client.run_recipe("GUARD.REBUILD f; GUARD.DISARM f REBUILD");
    assert_eq!(reason(&mut client), "disarmed until it is rebuilt");
    assert!(client.error("GUARD.ARM f FOLLOWER shop").starts_with("ERR"));
    assert!(
        client
            .error(format!("GUARD.ARM f TOKEN {token} FOLLOWER shop"))
            .starts_with("NOREBUILD")
    );

    let token = client.run_recipe("GUARD.REBUILD f; GUARD.DISARM f");
    let arm = format!("GUARD.ARM f TOKEN {token} MINITEMS 0");
    assert!(
        client
            .error(format!("{arm} FOLLOWER shop"))
            .contains("GUARD.DISARM")
    );
    client.ok(arm);
}
