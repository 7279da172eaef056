//! Bad input gets a clear error and changes nothing.

use testkit::Server;

use crate::create;

#[test]
fn bad_values_and_options_are_refused_by_name() {
    let server = Server::start();
    let mut client = server.client();
    create(&mut client, "");
    let never = [
        "-1",
        "1.5",
        "nan",
        "inf",
        "''",
        "ORD1",
        "9223372036854775808",
    ];
    let long = "x".repeat(1025);
    let cases: [(&str, &str, &[&[&str]]); 18] = [
        ("CREATE new START #", "START", &[&never]),
        ("CREATE new WIDTH #", "WIDTH", &[&never, &["0", "65"]]),
        ("CREATE new RATE #", "RATE", &[&never, &["0", "100000001"]]),
        (
            "RANGE serial #",
            "1000000000",
            &[&never, &["0", "1000000001"]],
        ),
        ("ADVANCE serial #", "floor", &[&never]),
        ("CREATE new PREFIX #", "PREFIX", &[&[&long]]),
        (
            "CREATE new PERIOD # TZ UTC",
            "PERIOD",
            &[&["week", "1", "''"]],
        ),
        (
            "CREATE new PERIOD day TZ #",
            "TZ",
            &[&[
                "Mars/Olympus",
                "''",
                "Etc/Unknown",
                r#""\xff""#,
                "../UTC",
                &long,
            ]],
        ),
        ("CREATE new PERIOD #", "TZ", &[&["day"]]),
        ("CREATE new TZ #", "PERIOD", &[&["UTC"]]),
        (
            "CREATE new #",
            "NOSKIP",
            &[&["RATE 5 NOSKIP", "NOSKIP RATE 5", "NOSKIP NOSKIP"]],
        ),
        ("CREATE new #", "START", &[&["START", "START 1 START 1"]]),
        ("CREATE # STEP 2", "STEP", &[&["new", "serial"]]),
        ("CREATE#", "arguments", &[&[""]]),
        ("NEXT #", "arguments", &[&["", "serial 2"]]),
        ("RANGE #", "arguments", &[&["serial", "serial 1 2"]]),
        ("ADVANCE #", "arguments", &[&["serial", "serial 1 2"]]),
        ("INFO #", "arguments", &[&["", "serial serial"]]),
    ];
    let before = server.digest();
    for (form, word, values) in cases {
        for value in values.concat() {
            let command = format!("SEQ.{}", form.replace('#', value));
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
