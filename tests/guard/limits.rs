//! Bad options, and the cap on a filter's size.

use crate::rebuild::assert_void;
use crate::*;

#[test]
fn unknown_repeated_conflicting_and_missing_arguments_are_refused() {
    let (_server, mut client) = start();
    armed(&mut client, "", 0..10);
    for (options, topic) in [
        ("EXPANSION 2", "EXPANSION"),
        ("CAPACITY", "CAPACITY"),
        ("CAPACITY 1 CAPACITY 2", "CAPACITY"),
        ("BLOOM CUCKOO", "CUCKOO"),
        ("CUCKOO COMPACT", "COMPACT"),
        ("COMPACT CUCKOO", "COMPACT"),
    ] {
        for command in ["CREATE new", "CREATE f", "REBUILD new", "REBUILD f"] {
            assert_refused(
                &mut client,
                format!("GUARD.{command} {options}"),
                "ERR",
                topic,
            );
        }
    }
    assert_refused(&mut client, "GUARD.ARM f KEEP KEEP", "ERR", "KEEP");
    for command in [
        "CREATE",
        "ADD f",
        "EXISTS f",
        "EXISTS f a b",
        "MEXISTS f",
        "DEL f",
        "CHECK f",
        "CHECK f a b",
        "GET f k",
        "GET f k a b",
        "ARM",
        "DISARM",
        "REBUILD",
        "LOAD f 1",
        "LOAD f 1 a b",
        "CANCEL f",
        "INFO",
        "INFO f x",
    ] {
        assert_refused(
            &mut client,
            format!("GUARD.{command}"),
            "ERR",
            "number of arguments",
        );
    }
}

#[test]
fn a_filter_above_the_cap_is_refused_before_it_is_allocated() {
    let (_server, mut client) = start();
    armed(&mut client, "", 0..10);
    for layout in LAYOUTS {
        for command in ["CREATE new", "REBUILD new", "REBUILD f"] {
            let command = format!("GUARD.{command} {layout} CAPACITY 100000000000");
            assert_refused(&mut client, command, "OOM", "max-filter-bytes");
        }
    }
    assert!(client.info("memory").int("used_memory_peak") < 50 << 20);
}

/// Adds numbers from `next` on until an `ADD` is refused. Gives its error and its first item.
pub fn add_until_refused(client: &mut Client, next: u64) -> (String, u64) {
    let mut starts = (next..5_000_000).step_by(1000);
    let refusal = starts.find_map(|start| {
        let reply = client.call(format!("GUARD.ADD f {}", joined(start..start + 1000, " ")));
        reply.is_error().then(|| (reply.error().into(), start))
    });
    refusal.expect("an ADD is refused")
}

#[test]
fn an_add_past_the_cap_disarms_even_a_kept_guard_and_voids_its_rebuild() {
    let (_server, mut client) = start_with("--cacheguard.max-filter-bytes 1mb");
    for layout in LAYOUTS {
        armed(&mut client, layout, 0..10);
        client.ok("GUARD.ARM f KEEP");
        let token = client.int("GUARD.REBUILD f ERROR 0.1");
        let (message, taken) = add_until_refused(&mut client, 10);
        assert!(
            message.starts_with("OOM") && message.contains("disarmed"),
            "{message}"
        );
        assert_eq!(verdict_on_stranger(&mut client), "unguarded");
        assert_eq!(info(&mut client, "rebuild-due"), 1);
        assert!(info(&mut client, "bytes").int() <= 1 << 20);
        assert_holds(&mut client, 0..taken);
        assert_void(&mut client, token);
    }
    assert_eq!(client.stat("disarms"), 3);
}

#[test]
fn a_rebuild_that_runs_out_of_room_is_void_and_the_guard_goes_on() {
    let (_server, mut client) = start_with("--cacheguard.max-filter-bytes 1mb");
    client.ok("GUARD.CREATE f CAPACITY 200000");
    client.ok("GUARD.ARM f MINITEMS 0");
    let rebuild = "GUARD.REBUILD f CAPACITY 1000 ERROR 1e-9";

    let token = client.int(rebuild);
    assert!(
        client
            .error(load_command(token, 0..150_000))
            .starts_with("OOM")
    );
    assert_void(&mut client, token);

    let token = client.int(rebuild);
    add(&mut client, 0..150_000);
    assert_void(&mut client, token);
    assert_eq!(info(&mut client, "blocking"), 1);
    assert_holds(&mut client, 0..150_000);
}

#[test]
fn lowering_the_cap_keeps_stored_filters_loadable_and_usable() {
    let (mut server, mut client) = start();
    armed(&mut client, "CAPACITY 200000", 0..1000);
    assert!(info(&mut client, "bytes").int() > 1 << 20);
    server.shutdown("SAVE");
    let restart =
        server.try_restart_with(|options| options.args("--cacheguard.max-filter-bytes 1mb"));
    assert_eq!(restart, Ok(()));
    let mut client = server.client();
    add(&mut client, 1000..2000);
    let payload = client.bytes("DUMP f");
    client.ok(testkit::cmd!["RESTORE", "f", 0, payload, "REPLACE"]);
    assert_holds(&mut client, 0..2000);
    assert_eq!(verdict_on_stranger(&mut client), "blocked");
}
