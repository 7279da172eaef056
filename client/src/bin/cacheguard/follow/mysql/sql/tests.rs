//! Tests of how logged statements are classified.

use super::*;

/// What the statement means for `shop.users`, whose guard holds `id`.
fn effect(sql: &str) -> &'static str {
    match Statement::read(sql, "shop") {
        Statement::Ddl(ddl) if !ddl.tables.contains(&TableName::new("shop", "users")) => "none",
        Statement::Ddl(ddl) if ddl.keeps_rows() => "none",
        Statement::Ddl(ddl) if ddl.may_add(&["id".into()]) => "keys and guards",
        Statement::Ddl(_) => "keys",
        Statement::DropDatabase(name) if name == "shop" => "keys",
        Statement::Write => "everything",
        _ => "none",
    }
}

#[test]
fn statements_are_judged_by_what_they_can_change() {
    let cases = [
        ("truncate users", "keys"),
        ("TRUNCATE TABLE `shop` . `Users`", "keys"),
        ("TRUNCATE other.users", "none"),
        (
            "/* app: 'x */ DROP TABLE IF EXISTS a, \"users\" /* generated */",
            "keys",
        ),
        ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS users", "none"),
        ("DROP DATABASE IF EXISTS `shop`", "keys"),
        ("-- why\nALTER TABLE users ADD age int AFTER id", "keys"),
        ("ALTER TABLE users RENAME COLUMN a TO b", "keys"),
        (
            "SET STATEMENT a=1, b=2, c=3 FOR ALTER TABLE users DROP PARTITION p",
            "keys",
        ),
        (
            "/*!50100 ALTER TABLE users MODIFY id char(9) */",
            "keys and guards",
        ),
        ("ALTER TABLE fresh RENAME users", "keys and guards"),
        (
            "ALTER TABLE log EXCHANGE PARTITION p WITH TABLE users",
            "keys and guards",
        ),
        (
            "RENAME TABLE users TO old, fresh TO users",
            "keys and guards",
        ),
        ("CREATE TABLE users AS SELECT * FROM old", "keys and guards"),
        ("ALTER TABLE shop.users COMMENT = 'a, b'", "none"),
        (
            "ALTER TABLE users ADD INDEX i (a, id), DROP KEY j, LOCK=NONE",
            "none",
        ),
        ("ALTER TABLE users ALTER COLUMN n SET DEFAULT 1", "none"),
        ("ALTER TABLE users COMMENT 'a', DROP n", "keys"),
        ("ALTER TABLE users COMMENT 'a' ENGINE=BLACKHOLE", "keys"),
        ("ALTER IGNORE TABLE users ADD UNIQUE (n)", "keys"),
        ("CREATE TABLE copy LIKE users", "none"),
        (
            "ALTER TABLE orders ADD users int REFERENCES users (id) COMMENT 'TABLE users'",
            "none",
        ),
        ("CREATE UNIQUE INDEX i ON users (id)", "none"),
        (
            "CREATE DEFINER=`a`@`b` PROCEDURE p() TRUNCATE TABLE users",
            "none",
        ),
        ("GRANT SELECT ON TABLE users TO app", "none"),
        ("ROLLBACK TO `point`", "none"),
        (
            "INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 2)",
            "none",
        ),
        ("UPDATE some_view SET a = 1", "everything"),
        ("SELECT `shop`.`writes_rows`()", "everything"),
    ];
    for (sql, expected) in cases {
        assert_eq!(effect(sql), expected, "{sql}");
    }
}
