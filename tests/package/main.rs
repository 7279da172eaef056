//! What users get: the tarball, an installation, a build from git, and the sample config.
//!
//! The ignored tests need release builds; `make test-package` runs them.

#[path = "../docs/transcript/mod.rs"]
mod transcript;

use std::collections::BTreeMap;
use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Reply, Server, make, module_path, tempdir, workspace_root};

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

fn library() -> String {
    format!("libcacheguard{DLL_SUFFIX}")
}

fn assert_readme_runs(server: &Server) {
    let readme = fs::read_to_string(workspace_root().join("README.md")).unwrap();
    transcript::replay(&readme, server).unwrap();
    assert!(
        server
            .client()
            .info("cacheguard")
            .int("cacheguard_reads_hit")
            > 0
    );
}

/// The command must reach a server, and do its job there.
fn assert_command_runs(command: &Path, server: &Server) {
    let args = ["lock", "--url", &server.url(), "job", "--", "echo", "ran"];
    assert_eq!(run(Command::new(command).args(args)), "ran\n");
}

fn server_including(config: &Path) -> Server {
    Server::builder()
        .without_module()
        .arg("--include")
        .arg(config)
        .start()
}

#[test]
#[ignore = "needs release builds"]
fn the_tarball_works_outside_the_checkout() {
    let output = run(make().arg("package"));
    let tarball = workspace_root().join(output.lines().last().unwrap());
    let dir = tempdir().unwrap();
    let mut tar = Command::new("tar");
    run(tar
        .current_dir(&dir)
        .args(["--strip-components=1", "-xzf"])
        .arg(tarball));

    let names = run(Command::new("ls").env("LC_ALL", "C").arg(dir.path()));
    let expected = [
        "LICENSE",
        "cacheguard",
        "cacheguard.conf",
        &library(),
        "monitoring",
    ];
    assert_eq!(Vec::from_iter(names.lines()), expected);
    let server = Server::builder().module(dir.path().join(library())).start();
    assert_readme_runs(&server);
    assert_command_runs(&dir.path().join("cacheguard"), &server);
}

#[test]
#[ignore = "needs release builds"]
fn an_installation_staged_in_destdir_works_from_its_prefix() {
    let dir = tempdir().unwrap();
    let (stage, prefix) = (dir.path().join("stage"), dir.path().join("my prefix"));
    let places = [("DESTDIR", &stage), ("PREFIX", &prefix)];
    let places = places.map(|(name, path)| format!("{name}={}", path.display()));
    run(make().arg("install").args(places));
    assert!(!prefix.exists());
    fs::rename(stage.join(prefix.strip_prefix("/").unwrap()), &prefix).unwrap();

    assert!(
        prefix
            .join("share/cacheguard/monitoring/alerts.yml")
            .exists()
    );
    let server = server_including(&prefix.join("share/cacheguard/cacheguard.conf"));
    assert_readme_runs(&server);
    assert_command_runs(&prefix.join("bin/cacheguard"), &server);
}

#[test]
#[ignore = "needs release builds"]
fn the_module_builds_from_a_git_url() {
    let clone = tempdir().unwrap();
    let url = format!("file://{}", workspace_root().display());
    run(Command::new("git")
        .args(["clone", "--depth=1", &url])
        .arg(clone.path()));
    run(make().current_dir(&clone).env_remove("CARGO_TARGET_DIR"));

    let library = clone.path().join("target/release").join(library());
    assert_readme_runs(&Server::builder().module(library).start());
}

#[test]
fn the_sample_config_shows_every_setting_at_its_default() {
    let settings = |server: Server| -> BTreeMap<String, Reply> {
        server.client().map("CONFIG GET cacheguard.*")
    };
    let sample = include_str!("../../packaging/cacheguard.conf");
    let shown = sample.lines().filter_map(|line| line.strip_prefix("# "));
    let mut shown: Vec<_> = shown
        .filter(|line| line.starts_with("cacheguard."))
        .collect();
    shown.sort();

    let defaults = settings(Server::start());
    let names = shown.iter().filter_map(|line| line.split(' ').next());
    assert_eq!(Vec::from_iter(names), Vec::from_iter(defaults.keys()));

    let dir = tempdir().unwrap();
    let config = dir.path().join("cacheguard.conf");
    let text = format!("loadmodule {:?}\n{}\n", module_path(), shown.join("\n"));
    fs::write(&config, text).unwrap();
    assert_eq!(settings(server_including(&config)), defaults);
}
