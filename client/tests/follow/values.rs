//! A column is written into a key as the database itself writes it for an application.

use testkit::Mariadb;

use crate::{Database, Rig};

/// A type, values for it, and the style. Only MariaDB has the last.
const KEY_COLUMNS: &[(&str, &str, &str)] = &[
    ("tinyint", "-128|-1|0|127", ""),
    ("tinyint unsigned", "255|128", ""),
    ("smallint", "-32768|32767", ""),
    ("mediumint", "-8388608|-1|8388607", ""),
    ("mediumint unsigned", "16777215", ""),
    ("int unsigned", "4294967295", ""),
    ("bigint", "-9223372036854775808|9223372036854775807", ""),
    ("bigint unsigned", "18446744073709551615", ""),
    ("decimal(10,2)", "0|1.5|-0.01|-99999999.99", ""),
    ("decimal(20,0)", "7|1000000000|-10000000000000000001", ""),
    ("decimal(9,9)", "0|0.000000001|-0.5", ""),
    (
        "decimal(65,30)",
        "1|-12345678901234567890.000000000100000000020000000003",
        "",
    ),
    ("date", "'2027-01-02'|'0001-12-31'", ""),
    ("enum('a','it''s','x,y','é')", "'a'|'it''s'|'x,y'|'é'", ""),
    ("char(5)", "'ab  '|''|'😀'", ""),
    ("char(100)", "repeat('é', 100)|'a'", ""),
    ("varchar(5)", "'ab  '|' {x}'", ""),
    ("varchar(64)", "'ÅSA@X.no'", ":lower"),
    ("varchar(9) CHARACTER SET latin1", "'zoë €'", ""),
    ("mediumtext", "repeat('x', 70000)", ""),
    ("binary(4)", "x'ab000000'|x'00ff0020'|x''", ":hex"),
    ("varbinary(4)", "x'ab00'", ":hex"),
    ("blob", "'raw'", ":raw"),
    ("binary(16)", "x'123e4567e89b12d3a456426614174000'", ":uuid"),
    ("uuid", UUIDS, ""),
];
const UUIDS: &str = "'123e4567-e89b-12d3-a456-426614174000'|'f47ac10b-58cc-4372-a567-0e02b2c3d479'|\
    '017f22e2-79b0-7cc3-98c4-dc0c0c070000'|'00000000-0000-0000-0000-000000000000'";

/// Every other type, to be stepped over on the way to the key.
const OTHER_COLUMNS: &str = "a float DEFAULT 1, b double DEFAULT 1, c year DEFAULT 2027, \
    d time(3) DEFAULT '1:2:3', e timestamp(6) DEFAULT now(6), f datetime(1) DEFAULT now(1), \
    g bit(9) DEFAULT 1, h bit(8) DEFAULT 1, i set('a','b') DEFAULT 'a', j json DEFAULT ('[1]'), \
    k point DEFAULT (point(1, 2)), o int, p int AS (1) VIRTUAL, q int INVISIBLE DEFAULT 1";
const MARIADB_COLUMNS: &str = "l inet6 DEFAULT '::1', m varchar(300) COMPRESSED DEFAULT 'x', \
    n blob COMPRESSED DEFAULT 'x'";
const UUID_TEXT: &str = "insert(insert(insert(insert(lower(hex(v)), \
    21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')";

#[test]
fn every_supported_type_gives_the_databases_own_text() {
    let (columns, own) = match Mariadb::is_mysql() {
        true => (&KEY_COLUMNS[..KEY_COLUMNS.len() - 1], "l int"),
        false => (KEY_COLUMNS, MARIADB_COLUMNS),
    };
    let (mut schema, mut config) = (String::new(), String::new());
    for (n, (kind, _, style)) in columns.iter().enumerate() {
        schema += &format!("CREATE TABLE t{n} ({OTHER_COLUMNS}, {own}, v {kind});");
        let is_text = style.is_empty() && (kind.contains("char") || kind.contains("text"));
        config += &table(n, if is_text { ":stored" } else { style });
    }
    let mut rig = Rig::new(Mariadb::start(), &schema, &config);
    let mut session = rig.database.session();
    let mut keys = Vec::new();
    session.run("BEGIN");
    for (n, (_, values, style)) in columns.iter().enumerate() {
        let text = match *style {
            ":lower" => "lower(v)",
            ":hex" => "lower(hex(v))",
            ":uuid" => UUID_TEXT,
            _ => "v",
        };
        session.run(&format!(
            "INSERT INTO t{n} (v) VALUES ({})",
            values.replace('|', "), (")
        ));
        let rows = session.run(&format!("SELECT {text} FROM t{n}"));
        keys.extend(rows.iter().map(|row| format!("{{{n}}}:{}.", row[0])));
    }
    assert_spelled_alike(&mut rig, &keys, |_| drop(session.run("COMMIT")));
    assert_eq!(
        rig.follower.sweeps(),
        columns.len(),
        "only those at the start"
    );
}

/// Table `t{n}` has keys and items like `{7}:value.`.
pub fn table(n: usize, style: &str) -> String {
    let template = format!("{{{{{n}}}}}:{{v{style}}}.");
    format!(
        "[[table]]\nname = 't{n}'\nkeys = ['{template}']\n\
         guards = [{{ filter = 'users', item = '{template}' }}]\n"
    )
}

/// The log and a scan must both give these keys for the rows that `commit` makes.
pub fn assert_spelled_alike<D: Database>(
    rig: &mut Rig<D>,
    keys: &[String],
    commit: impl FnOnce(&D),
) {
    rig.redis
        .pipeline(keys.iter().map(|key| ["CACHE.SET", key, "old"]));
    commit(&rig.database);
    rig.catch_up();
    for key in keys {
        assert_eq!(rig.redis.read(["CACHE.GET", key]).status, "miss", "{key}");
    }
    rig.redis.ok("DEL users");
    rig.await_guard("nobody", "blocked");
    for key in keys {
        assert_eq!(rig.guard(key), "pass", "{key}");
    }
}
