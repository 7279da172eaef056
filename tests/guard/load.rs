//! The text that `LOAD` takes.

use testkit::cmd;

use crate::rebuild::assert_void;
use crate::*;

#[test]
fn a_file_gives_the_same_items_however_it_was_saved() {
    let (_server, mut client) = start();
    for text in [
        "1\nAnn Lee\nÅsa\n",
        "1\nAnn Lee\nÅsa",
        "1\r\nAnn Lee\r\nÅsa\r\n",
        "1\r\nAnn Lee\nÅsa\r",
        "\u{feff}1\r\nAnn Lee\r\nÅsa\r\n",
        "\u{feff}\n1\n\u{feff}Ann Lee\nÅsa",
        "\n\r\n1\n\n\nAnn Lee\r\n\r\nÅsa\n\n",
    ] {
        let token = client.int("GUARD.REBUILD f ERROR 1e-9");
        assert_eq!(
            client.int(cmd!["GUARD.LOAD", "f", token, text]),
            3,
            "{text:?}"
        );
        assert_eq!(client.int(format!("GUARD.ARM f TOKEN {token}")), 3);
        let answers = client.ok(["GUARD.MEXISTS", "f", "1", "Ann Lee", "Åsa", ""]);
        assert_eq!(answers.ints(), [1, 1, 1, 0], "{text:?}");
    }
}

#[test]
fn a_line_is_otherwise_taken_byte_for_byte() {
    let (_server, mut client) = start();
    let token = client.int("GUARD.REBUILD f ERROR 1e-9");
    assert_eq!(
        client.int(format!(
            r#"GUARD.LOAD f {token} " a \n\xe9\x00\nb,c\n\t\nb,c""#
        )),
        5
    );
    assert_eq!(client.int(format!("GUARD.ARM f TOKEN {token}")), 4);
    let answers = client.ok(r#"GUARD.MEXISTS f " a " "\xe9\x00" b,c "\t" a b"#);
    assert_eq!(answers.ints(), [1, 1, 1, 1, 0, 0]);
}

#[test]
fn an_empty_file_loads_nothing_and_does_not_arm() {
    let (_server, mut client) = start();
    let token = client.int("GUARD.REBUILD f");
    for text in ["", "\r\n\n", "\u{feff}"] {
        assert_eq!(client.int(cmd!["GUARD.LOAD", "f", token, text]), 0);
    }
    assert_refused(
        &mut client,
        format!("GUARD.ARM f TOKEN {token}"),
        "ERR",
        "MINITEMS",
    );
}

/// Such lines would load as other items, and the guard would block every real row.
#[test]
fn text_that_would_be_misread_is_refused_by_name_and_voids_the_rebuild() {
    let (_server, mut client) = start();
    let utf16: Vec<_> = "\u{feff}1\r\n2\r\n".encode_utf16().collect();
    let encoded = |order: fn(u16) -> [u8; 2]| utf16.iter().copied().flat_map(order).collect();
    for (text, cause) in [
        (encoded(u16::to_le_bytes), "UTF-16"),
        (encoded(u16::to_be_bytes), "UTF-16"),
        (b"1\r2\r3\r".to_vec(), "carriage return"),
    ] {
        let token = client.int("GUARD.REBUILD f");
        let message = client.error(cmd!["GUARD.LOAD", "f", token, text]);
        assert!(
            message.starts_with("ERR") && message.contains(cause),
            "{message}"
        );
        assert_void(&mut client, token);
    }
}
