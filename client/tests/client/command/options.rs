//! Connection options, help and error reports.

use testkit::Server;

use super::*;
use crate::tls::TlsServer;

#[test]
fn a_password_comes_from_the_url_then_the_option_then_the_environment() {
    let server = Server::with("--requirepass hush-right --user app on >hush-app ~* +@all");
    let url = server.url();
    let with_password = url.replace("//", "//hush-right@");
    for (status, url, words, variable) in [
        (0, &url, "status", "hush-right"),
        (0, &url, "-a hush-right status", "hush-wrong"),
        (0, &url, "status --user app", "hush-app"),
        (0, &with_password, "status -a hush-wrong", "hush-wrong"),
        (77, &url, "status", "hush-wrong"),
        (77, &url, "status", ""),
        (0, &with_password, "status --help", "hush-right"),
        (2, &format!("{with_password}/x"), "status", ""),
        (2, &url.replace("//", "//:hush-right"), "status --json", ""),
    ] {
        let outcome = expect(
            status,
            cacheguard(url, words).env("REDISCLI_AUTH", variable),
        );
        assert!(
            !(outcome.stdout + &outcome.stderr).contains("hush"),
            "{words}"
        );
    }
}

#[test]
fn a_url_in_the_wrong_place_does_not_show_its_password() {
    let server = Server::start();
    let misplaced = server.url().replace("//", "//app:hush@");
    for words in [
        "URL status",
        "lock job URL -- true",
        "status URL",
        "status --timeout URL",
    ] {
        let outcome = expect(
            2,
            &mut cacheguard(&server.url(), &words.replace("URL", &misplaced)),
        );
        assert!(
            !(outcome.stdout + &outcome.stderr).contains("hush"),
            "{words}"
        );
    }
}

#[test]
fn tls_takes_the_options_of_redis_cli() {
    let server = TlsServer::start();
    let files = "--cacert ca.crt --cert client.crt --key client.key";
    let plain = server.url().replace("rediss", "redis");
    for (status, url, words) in [
        (0, &server.url(), format!("lock job {files} -- true")),
        (0, &plain, format!("--tls {files} status")),
        (69, &server.url(), "status".into()),
        (2, &server.url(), "status --cacert missing.crt".into()),
    ] {
        expect(status, cacheguard(url, &words).current_dir(server.file("")));
    }
}

#[test]
fn failures_have_their_own_statuses_and_a_json_form() {
    let mut server = Server::builder().without_module().start();
    let url = server.url();
    for words in ["status", "lock job -- true"] {
        assert!(
            expect(1, &mut cacheguard(&url, words))
                .stderr
                .contains("module")
        );
    }
    expect(
        2,
        &mut cacheguard(&url, &format!("-u {url} status -u {url}")),
    );
    assert!(
        expect(2, &mut cacheguard(&url, "lock job --ttl 30 -- true"))
            .stderr
            .contains("unit")
    );
    server.kill();
    let stderr = expect(69, &mut cacheguard(&url, "status --json")).stderr;
    let error: serde_json::Value = serde_json::from_str(&stderr).unwrap();
    assert_eq!(error["exit"], 69);
    assert!(
        error["error"]
            .as_str()
            .unwrap()
            .contains(&server.port().to_string())
    );
}

#[test]
fn help_has_examples() {
    for subcommand in ["lock", "status"] {
        let help = expect(0, &mut cacheguard("", &format!("{subcommand} --help"))).stdout;
        assert!(help.contains(&format!("  cacheguard {subcommand} ")) && help.contains("--url"));
    }
}
