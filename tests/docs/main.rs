//! The manual must be true: its transcripts run, and its links lead somewhere.

mod links;
mod transcript;

use std::fs;
use std::path::{Path, PathBuf};

use testkit::{Server, workspace_root};

fn pages() -> Vec<PathBuf> {
    let root = workspace_root();
    let list = |dir: &str| fs::read_dir(root.join(dir)).unwrap();
    let paths = list("")
        .chain(list("docs"))
        .chain(list("tests"))
        .map(|entry| entry.unwrap().path())
        .chain(
            ["sdk", "examples/shop"]
                .into_iter()
                .flat_map(list)
                .map(|entry| entry.unwrap().path().join("README.md")),
        )
        .chain([root.join("examples/shop/README.md")])
        .filter(|path| path.is_file());
    let is_markdown = |path: &PathBuf| path.extension().is_some_and(|end| end == "md");
    paths.filter(is_markdown).collect()
}

/// Runs `check` on every page, and reports the faults of all of them.
fn check_pages(check: impl Fn(&Path, &str) -> Vec<String>) {
    let mut report = String::new();
    for page in pages() {
        for fault in check(&page, &fs::read_to_string(&page).unwrap()) {
            report += &format!("{}: {fault}\n", page.display());
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn every_transcript_is_what_the_server_says() {
    check_pages(|_, text| Vec::from_iter(transcript::replay(text, &Server::start()).err()));
}

#[test]
fn each_readme_has_a_transcript() {
    for name in ["README.md", "README.zh-CN.md"] {
        let text = fs::read_to_string(workspace_root().join(name)).unwrap();
        assert!(text.contains("```redis\n"), "{name}");
    }
}

/// Each library's own tests run the snippets of its page.
#[test]
fn a_readmes_java_and_python_come_from_the_libraries_pages() {
    let read = |path: &str| fs::read_to_string(workspace_root().join(path)).unwrap();
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    for name in ["README.md", "README.zh-CN.md"] {
        for language in ["java", "python"] {
            let text = read(name);
            let (_, rest) = text.split_once(&format!("```{language}\n")).unwrap();
            let page = words(&read(&format!("sdk/{language}/README.md")));
            assert!(
                page.contains(&words(rest.split("```").next().unwrap())),
                "{name}: {language}"
            );
        }
    }
}

#[test]
fn every_relative_link_resolves() {
    check_pages(links::broken);
}

#[test]
fn a_broken_link_is_found() {
    let dir = testkit::tempdir().unwrap();
    fs::write(dir.path().join("b.md"), "## The `TTL`, in ms").unwrap();
    let text = "[1](b.md#the-ttl-in-ms) [2](b.md#gone) ![3](c.svg) [4](https://example.com/x)";
    let broken = links::broken(&dir.path().join("a.md"), text);
    assert_eq!(broken, ["broken link b.md#gone", "broken link c.svg"]);
}

#[test]
fn only_a_true_transcript_passes() {
    let token = "> SET t 1800000000000005\nOK\n> INCR t\n(integer) 1700000000000001\n";
    let cases = [
        (true, "> ECHO \"a\\x00\"  # why\n\"a\\x00\"\n".into()),
        (false, "> ECHO a\n\"b\"\n".into()),
        (false, "> ECHO a\n".into()),
        (false, "> ECHO a\n\"a\"\n\"a\"\n".into()),
        (false, "ECHO a\n".into()),
        (true, "> INCR n\n(integer) 25  # varies\n".into()),
        (false, "> INCR n\n(integer) 25  # exactly\n".into()),
        (true, "> MGET a b c\n1) (nil)\n...\n".into()),
        (true, "> EVAL 'return {{1,{}},2}' 0\n1) 1) (integer) 1\n   2) (empty array)\n2) (integer) 2\n".into()),
        (true, "A> SELECT 1\nOK\nA> INCR n\n(integer) 1\nB> GET n\n(nil)\n".into()),
        (true, "> SET k v PX 20\nOK\n# 30 ms later\n> GET k\n(nil)\n".into()),
        (true, format!("{token}> DECRBY t 1700000000000001\n(integer) 0\n")),
        (true, format!("{token}> INCR t\n(integer) 1700000000000009\n")),
        (false, format!("{token}> INCR t\n(integer) 1700000000000001\n")),
        (false, format!("{token}> DECR t\n(integer) 1700000000000009\n")),
        (false, "> INCR n\n(integer) 1700000000000001\n".into()),
    ];
    let server = Server::builder().without_module().start();
    for (is_true, lines) in cases {
        server.client().ok("FLUSHALL");
        let outcome = transcript::replay(&format!("```redis\n{lines}```"), &server);
        assert_eq!(outcome.is_ok(), is_true, "{lines}{outcome:?}");
    }
}
