//! tests/README.md names a test for every cell of the table in docs/guarantees.md.

use std::fs;

use testkit::workspace_root;

fn read(path: &str) -> String {
    fs::read_to_string(workspace_root().join(path)).unwrap_or_default()
}

fn exists(test: &str) -> bool {
    let (module, name) = test.rsplit_once("::").unwrap();
    let source = read(&format!("tests/{}.rs", module.replace("::", "/")));
    source.contains(&format!("#[test]\nfn {name}("))
}

/// The cells of the table of promises, by row, with the heading first.
fn table(page: &str) -> Vec<Vec<&str>> {
    let lines = page.lines().skip_while(|it| !it.starts_with("| promise |"));
    let rows = lines.take_while(|line| line.starts_with('|'));
    rows.filter(|row| !row.starts_with("|---"))
        .map(|row| row.trim_matches('|').split('|').map(str::trim).collect())
        .collect()
}

#[test]
fn the_index_has_the_promises_and_events_of_the_manual() {
    let pages = ["tests/README.md", "docs/guarantees.md"].map(read);
    let [index, manual] = pages.each_ref().map(|page| table(page));
    assert_eq!(index[0], manual[0]);
    let promises = |table: &[Vec<&str>]| Vec::from_iter(table.iter().map(|row| row[0].to_owned()));
    assert_eq!(promises(&index), promises(&manual));
}

#[test]
fn every_cell_of_the_index_cites_tests_that_exist() {
    let page = read("tests/README.md");
    let cited = |number: &str| {
        let start = format!("{number}. `");
        page.lines()
            .find_map(|line| line.strip_prefix(&start)?.strip_suffix('`'))
    };
    let rows = table(&page);
    assert!(rows.len() > 1);
    for row in &rows[1..] {
        assert_eq!(row.len(), rows[0].len(), "{row:?}");
        for number in row[1..].iter().flat_map(|cell| cell.split(", ")) {
            let found = cited(number).is_some_and(exists);
            assert!(found, "no test {number:?}, for: {}", row[0]);
        }
    }
    assert!(!exists("recovery::guarantees::exists"));
}
