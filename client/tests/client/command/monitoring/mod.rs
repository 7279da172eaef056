//! The alert rules and the dashboard, on a real Prometheus. `make test-monitoring` runs these.

use std::fs;

use serde_json::{Value, json};
use testkit::{Client, Port, Process, Server, eventually, tempdir, workspace_root};

use super::exporter::Exporter;
use super::*;

const ALERTS: &str = "packaging/monitoring/alerts.yml";
const ALERT_TESTS: &str = "client/tests/client/command/monitoring/alerts.test.yml";
const DASHBOARD: &str = "packaging/monitoring/dashboard.json";

fn read(path: &str) -> String {
    fs::read_to_string(workspace_root().join(path)).unwrap()
}

fn promtool(args: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.current_dir(workspace_root()).args(args);
    command
}

#[test]
#[ignore = "needs Prometheus"]
fn each_alert_fires_when_it_should_and_only_then() {
    expect(0, &mut promtool(&["check", "rules", ALERTS]));
    expect(0, &mut promtool(&["test", "rules", ALERT_TESTS]));
    let (rules, tests) = (read(ALERTS), read(ALERT_TESTS));
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(tests.contains(&format!("alertname={name:?}")), "{name}");
    }
}

/// A load, a hit and a heartbeat, under a prefix that would break a label if it weren't escaped.
fn make_traffic(client: &mut Client) {
    let key = r#""a\"}\n\xff:1""#;
    client.ok(format!("CACHE.INVALIDATE {key}"));
    let token = client.read(format!("CACHE.LOCKGET {key}")).token();
    client.ok(format!("CACHE.FILL {key} {token} row"));
    client.ok(format!("CACHE.LOCKGET {key}"));
    client.ok("CACHEGUARD.HEARTBEAT shop 10");
}

#[test]
#[ignore = "needs Prometheus"]
fn every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("GUARD.ADD users 1");
    let exporter = Exporter::start(&server.url(), "");
    let (dir, port) = (tempdir().unwrap(), Port::reserve());
    let config = json!({
        "global": { "scrape_interval": "2s" },
        "rule_files": [workspace_root().join(ALERTS)],
        "scrape_configs": [{ "job_name": "cache", "static_configs": [{ "targets": [exporter.address] }] }],
    });
    fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
    let address = format!("127.0.0.1:{}", port.number());
    let _prometheus = Process::spawn(
        Command::new("prometheus")
            .current_dir(&dir)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}")),
        &dir.path().join("log"),
    );

    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let panels = panels.filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let in_panels = targets.map(|target| target["expr"].as_str().unwrap());
    let others = read(ALERTS) + &dashboard["templating"].to_string();
    let words = others.split(|c: char| !c.is_alphanumeric() && c != '_');
    let metrics = words.filter(|word| word.starts_with("cacheguard_"));
    let odd_prefix = r#"cacheguard_prefix_hits_total{prefix=`a\"}\n\xff`}"#;
    for query in in_panels.chain(metrics).chain([odd_prefix]) {
        let query = query
            .replace("$instance", &exporter.address.to_string())
            .replace("$__rate_interval", "1m");
        eventually(&query, || {
            make_traffic(&mut client);
            let url = format!("http://{address}");
            let answer = outcome(&mut promtool(&["query", "instant", &url, &query]));
            answer.stdout.contains("=>") && !answer.stdout.contains("NaN")
        });
    }
}
