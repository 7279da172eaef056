//! Run a job once across a fleet.

use testkit::{Reply, Server, frozen};

use crate::page::{at_once, bind, new_owner, steps};

const SECOND_MS: i64 = 1000;
const DAY_MS: i64 = 86_400_000;

fn recipe() -> [&'static str; 4] {
    steps("Run a job once")
}

fn send(server: &Server, step: &str, run: &str, owner: u128) -> Reply {
    let command = bind(
        step,
        &[("name", &"report"), ("run", &run), ("owner", &owner)],
    );
    server.client().ok(command)
}

/// Twenty machines try at once. Returns the owner of the one that may run the job, if any.
fn fleet_tries(server: &Server, run: &str) -> Option<u128> {
    let [claim, ..] = recipe();
    let owners = (0..20).map(|_| new_owner()).collect();
    let won = |owner| (!send(server, claim, run, owner).is_nil()).then_some(owner);
    let mut winners = at_once(owners, won).into_iter().flatten();
    let winner = winners.next();
    assert_eq!(winners.next(), None, "two machines run the job");
    winner
}

#[test]
fn a_long_job_runs_on_one_machine_and_not_again() {
    let [_, keep_alive, succeed, _] = recipe();
    let (clock, server) = frozen();
    let runner = fleet_tries(&server, "monday").expect("one machine runs it");
    for _ in 0..12 {
        clock.step(10 * SECOND_MS);
        assert_eq!(fleet_tries(&server, "monday"), None);
        assert_eq!(send(&server, keep_alive, "monday", runner), 1);
    }
    assert_eq!(send(&server, succeed, "monday", runner), 1);
    clock.step(2 * DAY_MS - 1);
    assert_eq!(fleet_tries(&server, "monday"), None);
    assert!(fleet_tries(&server, "wednesday").is_some());
}

#[test]
fn another_machine_takes_over_from_one_that_failed_or_died() {
    let [_, keep_alive, _, fail] = recipe();
    let (clock, server) = frozen();
    let failing = fleet_tries(&server, "monday").expect("one machine runs it");
    assert_eq!(send(&server, fail, "monday", failing), 1);

    let silent = fleet_tries(&server, "monday").expect("the next try runs it");
    clock.step(60 * SECOND_MS);
    assert!(fleet_tries(&server, "monday").is_some());
    assert_eq!(send(&server, keep_alive, "monday", silent), 0);
}
