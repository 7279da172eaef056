//! Bad input gets a clear error and changes nothing. `module::numbers` tries the numbers.

use testkit::Server;

use crate::create;

#[test]
fn bad_options_are_refused_by_name() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "");
    let long = "x".repeat(1025);
    let zones = [
        "Mars/Olympus",
        "''",
        "Etc/Unknown",
        r#""\xff""#,
        "../UTC",
        &long,
    ];
    let paces = ["RATE 5 NOSKIP", "NOSKIP RATE 5", "NOSKIP NOSKIP"];
    let cases: [(&str, &str, &[&str]); 8] = [
        ("new PREFIX #", "PREFIX", &[&long]),
        ("new PERIOD # TZ UTC", "PERIOD", &["week", "1", "''"]),
        ("new PERIOD day TZ #", "TZ", &zones),
        ("new PERIOD #", "TZ", &["day"]),
        ("new TZ #", "PERIOD", &["UTC"]),
        ("new #", "NOSKIP", &paces),
        ("new #", "START", &["START", "START 1 START 1"]),
        ("# STEP 2", "STEP", &["new", "serial"]),
    ];
    let before = server.digest();
    for (form, word, values) in cases {
        for value in values {
            let command = format!("SEQ.CREATE {}", form.replace('#', value));
            let error = client.error(&command);
            assert!(
                error.starts_with("ERR ") && error.contains(word),
                "{command}: {error}"
            );
            assert_eq!(server.digest(), before, "{command}");
        }
    }
}

#[test]
fn a_counter_made_by_incr_is_not_taken_for_a_sequence() {
    let server = Server::start();
    let mut client = server.client();
    client.int("INCRBY serial 41");
    for command in [
        "CREATE serial",
        "NEXT serial",
        "RANGE serial 2",
        "ADVANCE serial 50",
        "INFO serial",
    ] {
        let error = client.error(format!("SEQ.{command}"));
        assert!(error.starts_with("WRONGTYPE "), "{command}: {error}");
    }
    assert_eq!(client.text("GET serial"), "41");
}
