//! A save that goes wrong inside the module must not pass for a good one.

use std::fs;

use testkit::{Server, cmd, eventually, report_skip};

#[test]
fn a_panic_while_saving_fails_the_save_and_keeps_the_last_files() {
    let mut server =
        Server::with("--appendonly yes --aof-use-rdb-preamble no --stop-writes-on-bgsave-error no");
    let mut client = server.client();
    if client.ok("COMMAND INFO cacheguard.panic").array()[0].is_nil() {
        return report_skip("a release build can't be made to panic");
    }
    server.expect_panics();
    client.run_recipe("SEQ.CREATE serial; SAVE");
    let snapshot = fs::read(server.dir().join("dump.rdb")).unwrap();
    client.ok("CACHEGUARD.PANIC SAVES");

    assert!(client.call("SAVE").is_error());
    for (command, status) in [
        ("BGSAVE", "rdb_last_bgsave_status"),
        ("BGREWRITEAOF", "aof_last_bgrewrite_status"),
    ] {
        client.ok(command);
        eventually(status, || {
            let info = client.info("persistence");
            info.text(status) == "err" && info.int("rdb_bgsave_in_progress") == 0
        });
    }
    assert_eq!(fs::read(server.dir().join("dump.rdb")).unwrap(), snapshot);
    let payload = client.bytes("DUMP serial");
    assert!(client.call(cmd!["RESTORE", "copy", 0, payload]).is_error());
    assert_eq!(client.int("SEQ.NEXT serial"), 1);
}
