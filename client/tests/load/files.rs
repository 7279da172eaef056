//! Files as people save them give the same guard, or a message that names the cause.

use testkit::Server;

use crate::{EXACT, assert_guard, lines, load};

const COLUMN: [&str; 3] = [EXACT, "--column", "id"];
const IDS: [&str; 3] = ["7", "0042", "zoë"];

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

#[track_caller]
fn assert_reads_ids(server: &Server, arguments: &[&str], file: &[u8]) {
    let mut redis = server.client();
    redis.ok("DEL users");
    let outcome = load(&server.url(), arguments, file);
    let file = file.escape_ascii();
    assert_eq!(outcome.output, "users is armed with 3 ids\n", "{file}");
    assert_guard(&mut redis, "pass", IDS);
    assert_guard(&mut redis, "blocked", ["42", "Ann", "id", "\"7\""]);
}

#[test]
fn a_list_is_read_however_it_was_saved() {
    let server = Server::start();
    for file in [
        "7\n0042\nzoë\n",
        "7\n0042\nzoë",
        "7\r\n0042\r\nzoë\r\n\u{1a}",
        "7\r0042\rzoë\r",
        "7\n0042\nzoe\u{308}\n",
        "\u{feff}7\n\u{feff}0042\r\r\n\n  \nzoë\n",
        " 7 \n\t0042\u{a0}\n zoë\n",
        "\"7\"\n\"0042\"\n\"\"\n\"zoë\"\n",
        "7,,\n0042,,\n,,\nzoë,,\n",
    ] {
        assert_reads_ids(&server, &[EXACT], file.as_bytes());
    }
    let marked = "\u{feff}7\r\n0042\r\nzoë\r\n";
    assert_reads_ids(&server, &[EXACT], &utf16(marked, u16::to_le_bytes));
    assert_reads_ids(&server, &[EXACT], &utf16(marked, u16::to_be_bytes));
    assert_reads_ids(&server, &[EXACT, "--encoding=latin1"], b"7\n0042\nzo\xeb");
}

#[test]
fn a_table_is_read_however_it_was_saved() {
    let server = Server::start();
    for file in [
        "name,id\nAnn,7\nBo,0042\nCy,zoë\n",
        "id\n7\n0042\nzoë\n",
        "\u{feff}ID;name\r\n7;Ann, Jr\r\n0042;Bo\r\n;\r\nzoë;Cy",
        "name\tid\r\"Weird\" Al\t7\r5'11\"\t0042\r\tzoë\r",
        "sep=;\nname;id\nAnn;7\nBo;0042\nCy;zoë\n",
        "\"Users\" by id, 2027\n\n,,\nname,id,\nAnn,7,\n\nBo,0042\nCy,zoë,,\n",
        "\"full\nname\",\"id\"\n\"Ann, \"\"A\"\"\",\"7\"\n\"B\r\n1,2\",0042\n\"\",\"zoë\"\n",
        "name , id\n \"Ann, Jr\" , 7\nBo , 0042 \nCy , zoë\n",
        "name|id\nAnn|7\nBo|0042\nCy|zoë\n",
    ] {
        assert_reads_ids(&server, &COLUMN, file.as_bytes());
    }
    let excel = "\u{feff}name\tid\r\nAnn\t7\r\nBo\t0042\r\nCy\tzoë\r\n";
    assert_reads_ids(&server, &COLUMN, &utf16(excel, u16::to_le_bytes));
    let titled = "sorted by,id\nid,name\n7,Ann\n0042,Bo\nzoë,Cy\n";
    let chosen = [&COLUMN[..], &["--header-line=2"]].concat();
    assert_reads_ids(&server, &chosen, titled.as_bytes());
}

#[test]
fn an_ambiguous_file_is_refused_with_its_cause_and_changes_nothing() {
    let server = Server::start();
    load(&server.url(), &[EXACT], "old").assert(0, "armed");
    let lists: &[(&[u8], &str)] = &[
        (
            b"1\n1.2E+15\n",
            "line 2: \"1.2E+15\" looks like an id that a spreadsheet",
        ),
        (b"1,23457E+15", "spreadsheet"),
        (b"42.0", "spreadsheet"),
        (b"\"1,234,567\"", "spreadsheet"),
        (b"1 234", "spreadsheet"),
        (b"=\"0042\"", "spreadsheet"),
        (b"'0042", "spreadsheet"),
        (b"#####", "spreadsheet"),
        (
            b"1234567890123450000\n1234567890123460000",
            "rounded them to 15 digits",
        ),
        (b"id,name\n1,Ann", "--column"),
        (b"1 Ann", "--column"),
        (b"zo\xeb", "--encoding"),
        (b"7\0\n\08\0", "UTF-16"),
        (b"PK\x03\x04\x14\0", "workbook"),
        (b"\"1\n2\n3", "line 1: a quote is never closed"),
        (b"\"1\n2\"\n3", "line break"),
        (b"\n \n", "no ids"),
    ];
    let tables: &[(&[u8], &str)] = &[
        (
            b"Users\nuser_id,name\n1,Ann",
            "line 2 has \"user_id, name\"",
        ),
        (b"id,id\n1,2", "two columns"),
        (b"sorted by,id\nid,name\n1,Ann", "--header-line"),
        (
            b"name,id\nAnn, Jr,1",
            "line 2: the header on line 1 has 2 columns",
        ),
        (b"name,id\nAnn\nJr,1", "has 1"),
        (b"id,name\n1,Ann\n2;Bo", "line 3"),
        (
            b"id,name\n1,\"Ann\n2,Bo\n3,\"Cy\"",
            "line 2: text follows a closing quote",
        ),
        (b"id\tname\n1\t\"Ann\n2\t5'11\"", "line 2: a quote runs on"),
        (b"id,name\n", "no ids"),
    ];
    for (arguments, cases) in [(&[][..], lists), (&COLUMN, tables)] {
        for (file, cause) in cases {
            load(&server.url(), arguments, file).assert(65, cause);
        }
    }
    let mut redis = server.client();
    assert_guard(&mut redis, "pass", ["old"]);
    assert_guard(&mut redis, "blocked", ["1"]);
    assert!(!crate::is_rebuilding(&mut redis));
}

#[test]
fn real_ids_that_resemble_mangled_ones_load_as_they_are() {
    let server = Server::start();
    let ids = [
        "12e45",
        "192.168.100.200",
        "1.2.3",
        "+4712345678",
        "New York",
        "o'brien@example.com",
        "1234567890123450000",
        "1234567890123450001",
        "padded ",
    ];
    load(&server.url(), &[EXACT], lines(ids)).assert(0, "with 9 ids");
    assert_guard(&mut server.client(), "pass", ids);

    let odd = ["1.2E+15", "a,b", "\"quoted\"", " 7", "\u{feff}x"];
    load(&server.url(), &[EXACT, "--verbatim"], lines(odd)).assert(0, "with 5 ids");
    assert_guard(&mut server.client(), "pass", odd);
    assert_guard(&mut server.client(), "blocked", ["quoted", "7"]);
}

#[test]
fn an_odd_line_among_many_plain_ones_is_still_seen() {
    let server = Server::start();
    let around = |odd: &str| format!("{}{odd}\n{}", lines(0..40_000), lines(40_000..50_000));
    load(&server.url(), &[EXACT], around("\n \"odd\"\r\n")).assert(0, "with 50001 ids");
    assert_guard(&mut server.client(), "pass", 0..50_000);
    assert_guard(&mut server.client(), "pass", ["odd"]);
    load(&server.url(), &[], around("4.2E+15")).assert(65, "line 40001:");
    load(&server.url(), &[], around("1234567890123450000000")).assert(65, "rounded");
}

#[test]
fn an_id_with_a_line_break_inside_is_loaded_whole() {
    let server = Server::start();
    let file = "id\n\"a\rb\"\n\"c\nd\"\n\"e\r\nf\"\n";
    load(
        &server.url(),
        &[EXACT, "--column", "id", "--verbatim"],
        file,
    )
    .assert(0, "with 3 ids");
    assert_guard(&mut server.client(), "pass", ["a\rb", "c\nd", "e\r\nf"]);
    assert_guard(&mut server.client(), "blocked", ["a", "c"]);
}

#[test]
fn a_long_table_loses_no_row_between_buffers() {
    let server = Server::start();
    let rows = (0..60_000).map(|id| format!("\"a\r\nb\",{id}\r"));
    let file = format!("name,id\r\nnobody,\r\n{}", lines(rows));
    load(&server.url(), &COLUMN, file).assert(0, "with 60000 ids; rows without an id: 1");
    assert_guard(&mut server.client(), "pass", 0..60_000);
}
