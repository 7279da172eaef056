//! `SENTINEL FAILOVER`, with an application that goes on writing to the old primary.

use testkit::{Clock, Sentinels, Server};

use crate::MARGIN_MS;

const ROWS: i64 = 50;

#[test]
fn rows_and_prices_that_went_to_the_old_primary_are_right_after_the_margin() {
    let clock = Clock::running();
    let mut servers = Sentinels::with(Server::builder().clock(&clock), "");
    let mut application = servers.primary.client();
    application.run_recipe("GUARD.ADD rows 0; GUARD.ARM rows");
    // Keeps Sentinel from demoting it, and so from closing the application's connection.
    application.ok("ACL SETUSER default -slaveof -replicaof");
    servers.primary.client().ok("WAIT 1 0");
    servers.fail_over();

    let mut reader = servers.primary.client();
    for n in 1..=ROWS {
        reader.run_recipe(&format!(
            "CACHE.LOCKGET price:{n}; CACHE.FILL price:{n} $token old EX 3600"
        ));
        assert!(reader.error("GUARD.REBUILD rows").starts_with("TRYAGAIN"));
        application.run_recipe(&format!("GUARD.ADD rows {n}; CACHE.INVALIDATE price:{n}"));
        assert_eq!(reader.ok(format!("GUARD.CHECK rows {n}")), "unguarded");
    }
    clock.step(MARGIN_MS);
    for n in 1..=ROWS {
        assert_eq!(
            reader.read(format!("CACHE.GET price:{n} NOSTALE")).status,
            "miss"
        );
    }
    reader.int("GUARD.REBUILD rows");
}
