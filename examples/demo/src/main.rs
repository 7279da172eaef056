//! Five bad moments for a database, each played with plain cache-aside and with cacheguard.
//!
//! `app.rs` is the part that an application would write. `IO_THREADS` sets the server's
//! `io-threads`, and `REPLICAS` attaches that many replicas, which must end with the same data.

mod app;
mod crowd;
mod database;
mod keys;
mod report;
mod scenes;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use testkit::{Server, setting};

const GENERATED_KEYS: usize = 100_000;
const BAD_INPUT: u8 = 2;

fn main() -> ExitCode {
    match table_keys() {
        Ok(keys) => play(&keys),
        Err(message) => {
            eprintln!("demo: {message}");
            ExitCode::from(BAD_INPUT)
        }
    }
}

fn table_keys() -> Result<Vec<String>, String> {
    let args: Vec<_> = env::args_os().skip(1).collect();
    match args.as_slice() {
        [] => Ok(keys::numbered(GENERATED_KEYS)),
        [file] => keys::read(Path::new(file))
            .map_err(|problem| format!("KEYS file {}: {problem}", file.display())),
        _ => Err("takes at most one argument: a file with one key a line".into()),
    }
}

fn play(keys: &[String]) -> ExitCode {
    let (count, first, last) = (keys.len(), &keys[0], &keys[keys.len() - 1]);
    println!("Keys in the table: {count}, from {first:?} to {last:?}.");
    println!(
        "SQLite plays the database: {} connections, and a stated delay added to each query.",
        database::CONNECTIONS
    );
    let server = Server::start();
    let replicas = (0..setting("REPLICAS", 0)).map(|_| server.start_replica());
    let replicas: Vec<_> = replicas.collect();
    describe(&server);
    let kept = scenes::ALL.map(|scene| scene(&server, keys).print());
    if kept.contains(&false) {
        eprintln!("\ndemo: cacheguard broke a promise.");
        return ExitCode::FAILURE;
    }
    for replica in &replicas {
        server.assert_agrees("a replica", || {
            replica.await_sync(&server);
            replica.digest()
        });
    }
    ExitCode::SUCCESS
}

fn describe(server: &Server) {
    let name = server.name_and_version();
    let mut client = server.client();
    let threads = client.map("CONFIG GET io-threads")["io-threads"].text();
    let replicas = client.info("replication").int("connected_slaves");
    println!("The server is {name}; io-threads: {threads}, replicas: {replicas}.");
}
