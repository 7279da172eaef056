//! `cacheguard status --listen`.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use testkit::{Cluster, PATIENCE, Process, Server, TempDir, eventually_some, tempdir};

use super::*;

pub struct Exporter {
    pub address: SocketAddr,
    process: Process,
    dir: TempDir,
}

impl Exporter {
    pub fn start(url: &str, arguments: &str) -> Self {
        let dir = tempdir().unwrap();
        let log = dir.path().join("log");
        let mut command = cacheguard(url, &format!("status --listen 0 {arguments}"));
        let process = Process::spawn(&mut command, &log);
        let address = eventually_some("it listens", || {
            let log = fs::read_to_string(&log).unwrap();
            log.split_once("http://")?.1.split_once('/')?.0.parse().ok()
        });
        Self {
            address,
            process,
            dir,
        }
    }

    fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Scrapes until the page has all these lines, less their `cacheguard_`.
    #[track_caller]
    pub fn await_lines(&self, lines: &[impl AsRef<str>]) -> String {
        let wanted = lines
            .iter()
            .map(|line| format!("\ncacheguard_{}\n", line.as_ref()));
        let wanted: Vec<_> = wanted.collect();
        eventually_some(&wanted.concat(), || {
            Some(response(self.send(SCRAPE))).filter(|page| wanted.iter().all(|l| page.contains(l)))
        })
    }
}

const SCRAPE: &str = "GET /metrics HTTP/1.0\r\n\r\n";

fn response(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn node(server: &Server) -> String {
    format!("node=\"127.0.0.1:{}\"", server.port())
}

fn up(server: &Server, value: u8) -> String {
    format!("up{{{}}} {value}.0", node(server))
}

fn calls(server: &Server, command: &str) -> usize {
    let stats = server.client().info("commandstats");
    let line = stats.get(&format!("cmdstat_{command}"));
    line.map_or(0, |line| {
        line.split(['=', ',']).nth(1).unwrap().parse().unwrap()
    })
}

#[test]
fn counters_guards_and_followers_are_served_on_loopback() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline([
        "GUARD.ADD users 1 2 3",
        "GUARD.ARM users",
        r#"GUARD.ADD "\xfe" 1"#,
        r#"GUARD.ADD "\xff" 1"#,
        "CACHEGUARD.HEARTBEAT shop 1500",
        r#"CACHE.SET "a\"}\n:1" v"#,
        r#"CACHE.LOCKGET "a\"}\n:1""#,
    ]);
    let token = client.read("CACHE.LOCKGET user:1 LEASE 600000").token();
    client.ok(format!("CACHE.FILL user:1 {token} v"));
    let (mut exporter, node) = (Exporter::start(&server.url(), ""), node(&server));
    assert!(exporter.address.ip().is_loopback());
    let page = exporter.await_lines(&[
        &up(&server, 1),
        &format!(r#"reads_total{{{node},status="hit"}} 1.0"#),
        &format!(r#"refused_fills_total{{{node}}} 0.0"#),
        &format!(r#"leases{{{node}}} 0.0"#),
        &format!(r#"load_duration_seconds_bucket{{le="+Inf",{node}}} 1"#),
        &format!(r#"prefix_loads_total{{{node},prefix="user"}} 1.0"#),
        &format!(r#"prefix_hits_total{{{node},prefix="a\\\"}}\\n"}} 1.0"#),
        r#"guard_blocking{guard="users"} 1.0"#,
        r#"guard_items{guard="users"} 3.0"#,
        r#"guard_blocking{guard="\\xfe"} 0.0"#,
        r#"guard_faults{guard="\\xff",reason="never armed"} 1.0"#,
        r#"follower_lag_seconds{follower="shop"} 1.5"#,
    ]);
    assert!(page.starts_with("HTTP/1.0 200"), "{page}");
    for (request, status) in [("GET /", "404"), ("POST /metrics", "405"), ("\0", "400")] {
        let answer = response(exporter.send(&format!("{request} HTTP/1.1\r\n\r\n")));
        assert_eq!(answer.split(' ').nth(1), Some(status));
    }
    exporter.process.terminate();
    assert_eq!(exporter.process.wait().code(), Some(0));
}

#[test]
fn an_outage_is_a_figure_even_at_the_start() {
    let mut server = Server::with("--user monitor on >secret ~* +@all");
    server.kill();
    let url = server.url().replace("//", "//monitor:secret@");
    let exporter = Exporter::start(&url, "users --timeout 3s");
    let not_blocking = r#"guard_blocking{guard="users"} 0.0"#;
    let page = exporter.await_lines(&[&up(&server, 0), not_blocking]);
    server.restart();
    exporter.await_lines(&[up(&server, 1)]);
    server.pause();
    exporter.await_lines(&[up(&server, 0)]);
    server.resume();
    exporter.await_lines(&[up(&server, 1)]);
    let log = fs::read_to_string(exporter.dir.path().join("log")).unwrap();
    assert!(log.contains("failed to connect"), "{log}");
    assert!(!(log + &page).contains("secret"));
    assert_eq!(calls(&server, "scan"), 0);
}

#[test]
fn each_primary_of_a_cluster_is_reported_while_another_is_down() {
    let mut cluster = Cluster::start();
    let exporter = Exporter::start(&cluster.url(), "");
    let mut lines: Vec<_> = cluster.nodes.iter().map(|node| up(node, 1)).collect();
    exporter.await_lines(&lines);
    cluster.kill(0);
    lines[0] = up(&cluster.nodes[0], 0);
    let page = exporter.await_lines(&lines);
    assert_eq!(
        page.matches("\ncacheguard_waiters{").count(),
        lines.len() - 1
    );
}

#[test]
fn idle_and_many_scrapers_keep_nobody_out_and_cost_redis_little() {
    let server = Server::start();
    let start = std::time::Instant::now();
    let exporter = Exporter::start(&server.url(), "");
    let mut idle: Vec<_> = (0..300).map(|_| exporter.send("GET /met")).collect();
    let scrapes: Vec<_> = (0..100).map(|_| exporter.send(SCRAPE)).collect();
    for scrape in scrapes {
        assert!(response(scrape).ends_with("# EOF\n"));
    }
    let oldest = idle[0].read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(
        oldest,
        Ok(0) | Err(std::io::ErrorKind::ConnectionReset)
    ));
    let (reads, scans) = (calls(&server, "cache.stats"), calls(&server, "scan"));
    let seconds = start.elapsed().as_secs() as usize;
    assert!((1..=1 + seconds).contains(&reads), "{reads}");
    assert!(scans <= 1 + seconds / 10, "{scans}");
}

#[test]
fn a_bad_or_taken_address_is_refused() {
    let server = Server::start();
    let listen = |address: &str| cacheguard(&server.url(), &format!("status --listen {address}"));
    for address in [":9737", "70000", "127.0.0.1"] {
        assert!(
            expect(2, &mut listen(address))
                .stderr
                .contains("give a port")
        );
    }
    let taken = expect(1, &mut listen(&server.port().to_string()));
    assert!(taken.stderr.contains("cannot listen on 127.0.0.1:"));
}
