//! Every cell of the table in docs/guarantees.md cites a test, and every such test exists.

use std::fs;

use testkit::workspace_root;

fn exists(test: &str) -> bool {
    let (module, name) = test.rsplit_once("::").unwrap();
    let path = workspace_root().join(format!("tests/{}.rs", module.replace("::", "/")));
    fs::read_to_string(path).is_ok_and(|source| source.contains(&format!("#[test]\nfn {name}(")))
}

#[test]
fn every_cell_of_the_table_cites_a_test_that_exists() {
    let page = fs::read_to_string(workspace_root().join("docs/guarantees.md")).unwrap();
    let cited = |number: &str| {
        let start = format!("{number}. `");
        page.lines()
            .find_map(|line| line.strip_prefix(&start)?.strip_suffix('`'))
    };
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("|---"))
        .skip(1);
    let rows = table.take_while(|line| line.starts_with('|'));
    let cells: Vec<_> = rows
        .flat_map(|row| row.trim_matches('|').split('|').skip(1))
        .collect();
    assert!(cells.len() >= 40);
    for cell in cells {
        let numbers = cell
            .trim()
            .strip_suffix("</sup>")
            .and_then(|cell| cell.split_once("<sup>"));
        for number in numbers
            .unwrap_or_else(|| panic!("no test for: {cell}"))
            .1
            .split(", ")
        {
            assert!(
                cited(number).is_some_and(exists),
                "no test {number}, for: {cell}"
            );
        }
    }
    assert!(!exists("recovery::guarantees::exists"));
}
