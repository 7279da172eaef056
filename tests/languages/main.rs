//! The programs in `examples/clients`, on one server and on a cluster.
//!
//! They need four toolchains, so only `make test-languages` runs them.

mod app;

use std::fs;

use app::App;
use testkit::eventually;

macro_rules! examples {
    ($($language:ident: $program:literal,)*) => {$(
        mod $language {
            #[test]
            #[ignore = "run by make test-languages"]
            fn on_one_server() {
                super::check(&super::App::on_one_server($program));
            }

            #[test]
            #[ignore = "run by make test-languages"]
            fn on_a_cluster() {
                super::check(&super::App::on_a_cluster($program));
            }
        }
    )*};
}

examples! {
    python: "python/.venv/bin/python python/main.py",
    node: "node node/main.js",
    go: "go/users",
    php: "php php/main.php",
}

fn check(app: &App) {
    a_row_is_loaded_once_until_it_is_written(app);
    an_absent_row_is_remembered_until_it_is_inserted(app);
    readers_at_the_same_time_share_one_load(app);
    a_write_during_a_load_is_not_overwritten(app);
    a_failed_load_gives_the_lease_back(app);
    a_stale_row_is_served_while_one_reader_reloads_it(app);
    an_error_from_the_server_is_not_taken_for_an_answer(app);
    an_armed_guard_blocks_unknown_ids_and_passes_new_rows(app);
    a_row_is_added_to_the_guard_again_after_its_commit(app);
    app.assert_no_command_was_redirected();
}

fn a_row_is_loaded_once_until_it_is_written(app: &App) {
    for name in ["Ada", "Zoë 张", "", "0"] {
        app.put(1, name);
        app.get(1).assert_loads(name);
        app.get(1).assert_knows(name);
        assert_eq!(
            app.redis("CACHE.GET app:user:1").read().pair(),
            ("hit", Some(name))
        );
    }
}

fn an_absent_row_is_remembered_until_it_is_inserted(app: &App) {
    app.get(2).assert_loads("not found");
    app.get(2).assert_knows("not found");
    app.put(2, "Bob");
    app.get(2).assert_loads("Bob");
}

fn readers_at_the_same_time_share_one_load(app: &App) {
    let loader = app.stall_load(3);
    let others = [(); 3].map(|()| app.get(3));
    eventually("all four have asked", || app.readers_of(3) >= 4);
    loader.finish_with("Cy");
    for reader in others {
        reader.assert_knows("Cy");
    }
}

fn a_write_during_a_load_is_not_overwritten(app: &App) {
    let loader = app.stall_load(4);
    app.put(4, "new");
    loader.finish_with("old");
    app.get(4).assert_loads("new");
}

fn a_failed_load_gives_the_lease_back(app: &App) {
    fs::create_dir(app.row(5)).expect("a writable table");
    app.get(5).assert_fails("loading 5");
    assert_eq!(app.redis("CACHE.LOCKGET app:user:5").read().status, "load");
}

fn a_stale_row_is_served_while_one_reader_reloads_it(app: &App) {
    app.redis("CACHE.SET app:user:6 old PERSIST");
    app.redis("CACHE.INVALIDATE app:user:6 STALE 600000");
    let loader = app.stall_load(6);
    app.get(6).assert_knows("old");
    loader.finish_with("new");
    app.get(6).assert_knows("new");
}

fn an_error_from_the_server_is_not_taken_for_an_answer(app: &App) {
    app.redis("RPUSH app:user:7 list");
    app.get(7).assert_fails("WRONGTYPE");
}

fn an_armed_guard_blocks_unknown_ids_and_passes_new_rows(app: &App) {
    app.redis("GUARD.ARM app:users");
    app.get(8).assert_knows("not found");
    assert_eq!(app.redis("EXISTS app:user:8"), 0);
    app.put(8, "Dee");
    app.get(8).assert_loads("Dee");
}

/// A cuckoo filter counts the adds.
fn a_row_is_added_to_the_guard_again_after_its_commit(app: &App) {
    app.redis("DEL app:users");
    app.redis("GUARD.CREATE app:users CUCKOO");
    app.put(9, "Eve");
    let deleted = [(); 3].map(|()| app.redis("GUARD.DEL app:users 9").int());
    assert_eq!(deleted, [1, 1, 0]);
}
