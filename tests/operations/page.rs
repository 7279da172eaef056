//! The page's tables against a running server.

use std::collections::BTreeSet;

use testkit::Server;

const PAGE: &str = include_str!("../../docs/operations.md");

/// The cells of each row of the table under a heading.
fn rows_under(heading: &str) -> Vec<Vec<&'static str>> {
    let (_, section) = PAGE.split_once(&format!("## {heading}\n")).unwrap();
    let lines = section.lines().take_while(|line| !line.starts_with("## "));
    let rows = lines.filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect())
        .collect()
}

#[test]
fn every_info_field_is_explained() {
    let rows = rows_under("Monitoring");
    let names = rows.iter().flat_map(|row| row[0].split(' '));
    let explained: BTreeSet<_> = names.map(|name| name.trim_matches('`')).collect();

    let info = Server::start().client().text("INFO cacheguard");
    let fields = info
        .lines()
        .filter_map(|line| line.strip_prefix("cacheguard_")?.split(':').next());
    assert_eq!(fields.collect::<BTreeSet<_>>(), explained);
}

#[test]
fn every_setting_is_listed_with_its_default() {
    let server = Server::start();
    let mut client = server.client();
    let defaults = client.map("CONFIG GET cacheguard.*");
    let rows = rows_under("Settings");
    assert_eq!(rows.len(), defaults.len());
    for row in rows {
        client.ok(["CONFIG", "SET", row[0].trim_matches('`'), row[1]]);
    }
    assert_eq!(client.map("CONFIG GET cacheguard.*"), defaults);
}
