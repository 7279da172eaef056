//! The command and the library as others get them: from a git URL, outside the checkout.

use std::path::Path;
use std::process::Command;

use testkit::{Server, cargo, tempdir, workspace_root};

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Commits the working tree to a new repository, so that the test needs no history and sees edits.
fn snapshot(repository: &Path) {
    run(Command::new("git")
        .args(["init", "--quiet", "--bare"])
        .arg(repository));
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(workspace_root())
            .env("GIT_DIR", repository)
            .env("GIT_WORK_TREE", ".");
        run(git
            .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(args));
    };
    git(&["add", "--all"]);
    git(&[
        "commit",
        "--quiet",
        "--no-gpg-sign",
        "--message",
        "Snapshot",
    ]);
}

#[test]
#[ignore = "builds from scratch; `make test-package` runs it"]
fn cargo_installs_the_command_from_a_git_url() {
    let outside = tempdir().unwrap();
    let repository = outside.path().join("cacheguard.git");
    snapshot(&repository);
    let mut install = cargo();
    install
        .current_dir(outside.path())
        .env_remove("CARGO_TARGET_DIR");
    install.args(["install", "--locked", "--debug", "--root", ".", "--git"]);
    run(install
        .arg(format!("file://{}", repository.display()))
        .arg("cacheguard-client"));

    let server = Server::start();
    let mut installed = Command::new(outside.path().join("bin/cacheguard"));
    installed
        .current_dir(outside.path())
        .args(["lock", "job", "--url", &server.url()]);
    let fence = run(installed.args(["--", "printenv", "CACHEGUARD_FENCE"]));
    assert!(fence.trim().parse::<u64>().unwrap() > 0);
}

#[test]
#[ignore = "builds with other features; `make test-package` runs it"]
fn the_library_builds_without_the_commands_dependencies() {
    let library = [
        "--locked",
        "--package",
        "cacheguard-client",
        "--no-default-features",
    ];
    run(cargo().arg("check").args(library));
    let tree = run(cargo()
        .args(["tree", "--edges", "normal", "--prefix", "none"])
        .args(library));
    let has = |name| tree.lines().any(|line| line.starts_with(name));
    assert!(has("redis "), "{tree}");
    assert!(
        !["clap", "mysql", "tokio-postgres"].into_iter().any(has),
        "{tree}"
    );
}
