//! `REBUILD`, `CANCEL` and `ARM TOKEN`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use testkit::eventually;

use crate::*;

fn swap_in(client: &mut Client, token: i64) -> i64 {
    client.int(format!("GUARD.ARM f TOKEN {token}"))
}

#[track_caller]
pub fn assert_void(client: &mut Client, token: i64) {
    assert_refused(client, load_command(token, 0..1), "NOREBUILD", "token");
    assert_refused(
        client,
        format!("GUARD.ARM f TOKEN {token} MINITEMS 0"),
        "NOREBUILD",
        "token",
    );
    assert_eq!(client.int(format!("GUARD.CANCEL f {token}")), 0);
}

#[test]
fn the_old_generation_answers_until_the_swap() {
    let (_server, mut client) = start();
    armed(&mut client, "CUCKOO", 0..3);
    let token = client.int("GUARD.REBUILD f");
    client.ok(format!(r#"GUARD.LOAD f {token} "0\n1\nloaded""#));
    assert_eq!(client.int("GUARD.ADD f added"), 1);
    assert_eq!(client.int("GUARD.DEL f 1"), 1);
    let question = "GUARD.MEXISTS f 0 1 2 loaded added";
    assert_eq!(client.ok(question).ints(), [1, 0, 1, 0, 1]);
    assert_eq!(verdict_on_stranger(&mut client), "blocked");
    assert_eq!(info(&mut client, "rebuilding"), 1);
    assert_eq!(info(&mut client, "rebuild-items"), 4);

    assert_eq!(swap_in(&mut client, token), 4);
    assert_eq!(client.ok(question).ints(), [1, 1, 0, 1, 1]);
    assert_eq!(info(&mut client, "rebuilding"), 0);
    assert_void(&mut client, token);
}

#[test]
fn an_add_that_the_old_generation_knows_still_reaches_the_new_one() {
    let (_server, mut client) = start();
    armed(&mut client, "", 0..10);
    let token = client.int("GUARD.REBUILD f");
    assert_eq!(add(&mut client, 0..10), 0);
    swap_in(&mut client, token);
    assert_holds(&mut client, 0..10);
}

#[test]
fn a_first_build_blocks_nothing_while_it_is_half_loaded() {
    let (_server, mut client) = start();
    let token = client.int("GUARD.REBUILD f ERROR 1e-9");
    load(&mut client, token, 0..50);
    assert_refused(&mut client, "GUARD.ARM f", "ERR", "");
    assert_refused(
        &mut client,
        format!("GUARD.ARM f TOKEN {token} MINITEMS 100"),
        "ERR",
        "MINITEMS",
    );
    assert_eq!(verdict_on_stranger(&mut client), "unguarded");
    load(&mut client, token, 50..100);
    assert_eq!(
        client.int(format!("GUARD.ARM f MINITEMS 100 KEEP TOKEN {token}")),
        100
    );
    assert_eq!(verdict_on_stranger(&mut client), "blocked");
    assert_eq!(info(&mut client, "keep"), 1);
}

#[test]
fn a_first_build_does_not_pay_for_two_generations() {
    let (_server, mut client) = start();
    client.ok("GUARD.CREATE one CAPACITY 10000000");
    client.ok("GUARD.REBUILD f CAPACITY 10000000");
    assert!(client.int("MEMORY USAGE f") < client.int("MEMORY USAGE one") * 11 / 10);
}

#[test]
fn options_left_out_are_inherited() {
    let (_server, mut client) = start();
    client.ok("GUARD.CREATE f COMPACT CAPACITY 500 ERROR 0.02");
    for (options, layout, capacity, error) in [
        ("", "compact", 500, 0.02),
        ("ERROR 0.001", "compact", 500, 0.001),
        ("CUCKOO", "packed", 500, 0.001),
        ("CAPACITY 50", "packed", 50, 0.001),
        ("BLOOM", "blocked", 50, 0.001),
        ("COMPACT", "compact", 50, 0.001),
    ] {
        let token = client.int(format!("GUARD.REBUILD f {options}"));
        load(&mut client, token, 0..10);
        swap_in(&mut client, token);
        let info = client.map("GUARD.INFO f");
        assert_eq!(info["layout"], layout, "{options}");
        assert_eq!(
            (info["capacity"].int(), info["error"].float()),
            (capacity, error),
            "{options}"
        );
    }
}

#[test]
fn a_restarted_first_build_inherits_from_the_one_it_voids() {
    let (_server, mut client) = start();
    client.ok("GUARD.REBUILD f CAPACITY 1000000");
    let token = client.int("GUARD.REBUILD f");
    load(&mut client, token, 0..10);
    swap_in(&mut client, token);
    assert_eq!(client.map("GUARD.INFO f")["capacity"], 1_000_000);
}

/// At a high error rate many items were never counted, and they too must fit.
#[test]
fn a_rebuild_folds_a_grown_filter_into_one_layer() {
    let (_server, mut client) = start();
    for layout in LAYOUTS {
        for (error, options) in [
            (0.5, ""),
            (0.01, ""),
            (0.01, "CAPACITY 10"),
            (0.5, "ERROR 1e-6"),
        ] {
            client.ok(format!("GUARD.CREATE f {layout} CAPACITY 10 ERROR {error}"));
            add(&mut client, 0..20_000);
            let token = client.int(format!("GUARD.REBUILD f {options}"));
            load(&mut client, token, 0..20_000);
            swap_in(&mut client, token);
            assert_eq!(info(&mut client, "layers"), 1, "{layout} {error} {options}");
            assert_eq!(info(&mut client, "rebuild-due"), 0);
            client.ok("DEL f");
        }
    }
}

#[test]
fn cancel_frees_the_rebuild_and_leaves_the_guard_as_it_was() {
    let (server, mut client) = start();
    armed(&mut client, "", 0..10);
    let before = (server.digest(), client.int("MEMORY USAGE f"));
    let token = client.int("GUARD.REBUILD f CAPACITY 100000");
    load(&mut client, token, 10..20);
    assert_eq!(client.int(format!("GUARD.CANCEL f {}", token + 1)), 0);
    assert_eq!(client.int(format!("GUARD.CANCEL f {token}")), 1);
    assert_eq!((server.digest(), client.int("MEMORY USAGE f")), before);
    assert_void(&mut client, token);
}

#[test]
fn a_newer_rebuild_or_the_loss_of_the_key_voids_the_token() {
    let (_server, mut client) = start();
    for commands in [
        &["GUARD.REBUILD f"][..],
        &["DEL f"],
        &["FLUSHALL", "GUARD.ADD f 1"],
        &["DEL f", "GUARD.REBUILD f"],
    ] {
        let token = client.int("GUARD.REBUILD f");
        load(&mut client, token, 0..10);
        commands.iter().for_each(|command| drop(client.ok(command)));
        assert_void(&mut client, token);
    }
}

/// A table whose rows are numbered from zero, with one writer that keeps appending.
struct Table {
    rows: AtomicU64,
    done: AtomicBool,
}

impl Table {
    fn append(&self, client: &mut Client) {
        let rows = self.rows.load(SeqCst);
        add(client, rows..rows + 5);
        self.rows.store(rows + 5, SeqCst);
    }

    fn read(&self, client: &mut Client, rng: &mut fastrand::Rng) {
        let rows = self.rows.load(SeqCst);
        for row in [rng.u64(..rows), rows - 1] {
            assert_eq!(client.text(format!("GUARD.CHECK f {row}")), "pass");
        }
    }

    fn await_more_rows(&self) {
        let rows = self.rows.load(SeqCst);
        eventually("rows are added", || self.rows.load(SeqCst) > rows + 10);
    }

    fn rebuild(&self, client: &mut Client, layout: &str) {
        let token = client.int(format!("GUARD.REBUILD f {layout}"));
        // The append under way may have missed the rebuild, so the scan waits for it.
        self.await_more_rows();
        load(client, token, 0..self.rows.load(SeqCst));
        self.await_more_rows();
        swap_in(client, token);
        self.await_more_rows();
        assert_holds(client, 0..self.rows.load(SeqCst));
    }
}

fn rebuild_under_traffic(rows: u64) {
    let (server, mut client) = start();
    add(&mut client, 0..rows);
    client.ok("GUARD.ARM f");
    let table = Table {
        rows: rows.into(),
        done: false.into(),
    };
    let repeat = |step: &mut dyn FnMut(&mut Client)| {
        let mut client = server.client();
        while !table.done.load(SeqCst) {
            step(&mut client);
        }
    };
    let mut rng = fastrand::Rng::with_seed(1);
    thread::scope(|scope| {
        scope.spawn(|| repeat(&mut |client| table.append(client)));
        scope.spawn(|| repeat(&mut |client| table.read(client, &mut rng)));
        let rebuilds = scope.spawn(|| LAYOUTS.map(|layout| table.rebuild(&mut client, layout)));
        let outcome = rebuilds.join();
        table.done.store(true, SeqCst);
        outcome.expect("the rebuilds succeed");
    });
}

#[test]
fn a_rebuild_under_adds_and_reads_blocks_no_row() {
    rebuild_under_traffic(50_000);
}

#[test]
#[ignore = "needs a release build; `make test-large` runs it"]
fn a_rebuild_of_ten_million_items_under_adds_and_reads_blocks_no_row() {
    rebuild_under_traffic(10_000_000);
}
