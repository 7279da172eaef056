//! Reads just enough SQL to tell what a logged statement may have touched.

use std::sync::LazyLock;

use regex::Regex;

use crate::follow::schema::TableName;

/// A logged statement, classified by what it can change.
#[derive(Debug, PartialEq)]
pub enum Statement {
    Harmless,
    /// The verb after `XA`, and the transaction's id.
    Xa(String, String),
    DropDatabase(String),
    Ddl(Ddl),
    /// A change of rows that was logged as its SQL.
    Write,
}

/// A statement that creates, alters, renames, empties or drops tables.
#[derive(Debug, PartialEq)]
pub struct Ddl {
    pub tables: Vec<TableName>,
    tokens: Vec<Token>,
}

/// A foreign key that changes its table's rows with no entry in the binlog.
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: bool,
    pub on_update: bool,
}

/// As written, quotes included.
#[derive(Clone, Debug, PartialEq)]
struct Token(String);

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    // The server runs what is inside `/*!50100 ... */`, so there only the brackets are comments.
    let comment = r"/\*M?![0-9]*|\*/|/\*.*?\*/|(--[\x00- ]|#)[^\n]*";
    let quoted = r#"'([^'\\]|\\.|'')*'|`([^`]|``)*`|"([^"]|"")*""#;
    let pattern = format!(r"(?s){comment}|{quoted}|[0-9A-Za-z_$[^\x00-\x7f]]+|[^\x00- ]");
    Regex::new(&pattern).expect("the pattern is valid")
});

fn tokens(sql: &str) -> impl Iterator<Item = Token> {
    let is_comment = |text: &&str| ["/*", "*/", "--", "#"].iter().any(|c| text.starts_with(c));
    let texts = TOKEN.find_iter(sql).map(|found| found.as_str());
    texts
        .filter(move |text| !is_comment(text))
        .map(|text| Token(text.into()))
}

/// The contents of the string literals.
pub fn strings(sql: &str) -> impl Iterator<Item = String> {
    tokens(sql)
        .filter(|token| token.0.starts_with('\''))
        .map(|token| token.unquoted())
}

impl Token {
    /// `words` are separated by spaces.
    fn is(&self, words: &str) -> bool {
        words
            .split(' ')
            .any(|word| word.eq_ignore_ascii_case(&self.0))
    }

    fn unquoted(&self) -> String {
        match self
            .0
            .get(..1)
            .filter(|first| "`\"'".contains(first) && self.0.len() > 1)
        {
            Some(quote) => self.0[1..self.0.len() - 1].replace(&quote.repeat(2), quote),
            None => self.0.clone(),
        }
    }
}

impl TableName {
    fn read(tokens: &[Token], database: &str) -> Option<Self> {
        Some(match tokens {
            [first, dot, table, ..] if dot.is(".") => {
                Self::new(&first.unquoted(), &table.unquoted())
            }
            _ => Self::new(database, &tokens.first()?.unquoted()),
        })
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.database), quote(&self.table))
    }
}

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Some servers ignore the case of names. Elsewhere a false match only invalidates too much.
pub fn same_name(one: &str, other: &str) -> bool {
    let lower = |name| str::chars(name).flat_map(char::to_lowercase);
    one == other || lower(one).eq(lower(other))
}

impl PartialEq for TableName {
    fn eq(&self, other: &Self) -> bool {
        same_name(&self.table, &other.table) && same_name(&self.database, &other.database)
    }
}

impl Statement {
    /// `database` is the session's default.
    pub fn read(sql: &str, database: &str) -> Self {
        const DDL: &str = "ALTER CREATE DROP RENAME TRUNCATE REPAIR";
        const HARMLESS: &str = "BEGIN START COMMIT SAVEPOINT RELEASE ROLLBACK GRANT REVOKE SET \
            FLUSH ANALYZE OPTIMIZE INSTALL UNINSTALL";
        let mut rest = tokens(sql);
        let mut words: Vec<Token> = rest.by_ref().take(8).collect();
        if matches!(&words[..], [set, next, ..] if set.is("SET") && next.is("STATEMENT")) {
            words.extend(rest.by_ref());
            words.drain(
                ..words
                    .iter()
                    .position(|word| word.is("FOR"))
                    .map_or(0, |at| at + 1),
            );
        }
        match &words[..] {
            [] => Self::Harmless,
            [verb, ..] if verb.is(HARMLESS) => Self::Harmless,
            [xa, verb, id @ ..] if xa.is("XA") => {
                let id = id.iter().cloned().chain(rest).map(|token| token.0);
                Self::Xa(verb.0.to_uppercase(), id.collect())
            }
            [verb, ..] if verb.is(DDL) => {
                Self::ddl(words.into_iter().chain(rest).collect(), database)
            }
            // Hosting services write heartbeats to their own tables in this way.
            [verb, after @ ..] if verb.is("INSERT REPLACE UPDATE DELETE") => {
                let skipped = after
                    .iter()
                    .take_while(|word| word.is("IGNORE INTO FROM"))
                    .count();
                match TableName::read(&after[skipped..], database) {
                    Some(target) if target.database == "mysql" => Self::Harmless,
                    _ => Self::Write,
                }
            }
            _ => Self::Write,
        }
    }

    fn ddl(tokens: Vec<Token>, database: &str) -> Self {
        const OBJECTS: &str = "TABLE TABLES DATABASE SCHEMA TEMPORARY INDEX VIEW TRIGGER EVENT \
            PROCEDURE FUNCTION PACKAGE USER ROLE SEQUENCE SERVER TABLESPACE";
        let has = |words| tokens.iter().any(|token| token.is(words));
        let object = tokens.iter().find(|token| token.is(OBJECTS));
        match object {
            _ if tokens[0].is("TRUNCATE") => {}
            Some(object) if object.is("TABLE TABLES") => {}
            Some(object) if object.is("DATABASE SCHEMA") && has("DROP REPLACE") => {
                let mut after = tokens.iter().skip_while(|token| *token != object).skip(1);
                let name = after.find(|token| !token.is("IF EXISTS"));
                return Self::DropDatabase(name.map(Token::unquoted).unwrap_or_default());
            }
            _ => return Self::Harmless,
        }
        let lists_tables = tokens[0].is("DROP RENAME REPAIR");
        let before_name = |token: &Token| {
            token.is("TABLE TABLES EXISTS TRUNCATE RENAME TO AS") || lists_tables && token.is(",")
        };
        let starts = (0..tokens.len()).filter(|&at| before_name(&tokens[at]));
        let tables = starts.filter_map(|at| TableName::read(&tokens[at + 1..], database));
        Self::Ddl(Ddl {
            tables: tables.collect(),
            tokens,
        })
    }
}

impl Ddl {
    pub fn verb(&self) -> String {
        self.tokens[0].0.to_uppercase()
    }

    /// Whether it is an `ALTER TABLE` of nothing but comments, indexes, constraints and defaults.
    pub fn keeps_rows(&self) -> bool {
        const KEYS: &str = "INDEX KEY UNIQUE FULLTEXT SPATIAL FOREIGN CONSTRAINT CHECK";
        // These may follow another option with no comma, and `IGNORE` deletes duplicates.
        const RISKY: &str = "PARTITION PARTITIONING ENGINE UNION IGNORE PRIMARY VERSIONING";
        let after_name = match &self.tokens[..] {
            [verb, table, _, dot, _, rest @ ..]
                if verb.is("ALTER") && table.is("TABLE") && dot.is(".") =>
            {
                rest
            }
            [verb, table, _, rest @ ..] if verb.is("ALTER") && table.is("TABLE") => rest,
            _ => return false,
        };
        let mut depth = 0;
        let mut clauses = after_name.split(|token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0 && token.is(",")
        });
        let is_harmless = |clause: &[Token]| match clause {
            [option, ..] if option.is("COMMENT AUTO_INCREMENT ALGORITHM LOCK") => true,
            [verb, object, ..] if verb.is("ADD DROP RENAME ALTER") && object.is(KEYS) => true,
            [verb, ..] => verb.is("ALTER") && clause.iter().any(|token| token.is("DEFAULT")),
            [] => false,
        };
        !after_name.iter().any(|token| token.is(RISKY)) && clauses.all(is_harmless)
    }

    /// Whether rows, or new values of these columns, may have appeared with no row events.
    pub fn may_add(&self, columns: &[String]) -> bool {
        let has = |words| self.tokens.iter().any(|token| token.is(words));
        let is_column = |token: &Token| columns.iter().any(|c| same_name(c, &token.unquoted()));
        let renames_table = self
            .tokens
            .windows(2)
            .any(|pair| pair[0].is("RENAME") && !pair[1].is("COLUMN INDEX KEY"));
        renames_table
            || has("EXCHANGE IMPORT CONVERT SELECT UNION")
            || has("MODIFY CHANGE DROP RENAME") && self.tokens.iter().any(is_column)
    }
}

impl ForeignKey {
    /// The cascading keys in the output of `SHOW CREATE TABLE`, which has one constraint a line.
    pub fn cascading(definition: &str, database: &str) -> Vec<Self> {
        let lines = definition
            .lines()
            .map(|line| tokens(line).collect::<Vec<_>>());
        let keys = lines.filter_map(|line| Self::read(&line, database));
        keys.filter(|key| key.on_delete || key.on_update).collect()
    }

    fn read(line: &[Token], database: &str) -> Option<Self> {
        let after = |word| Some(&line[line.iter().position(|token| token.is(word))? + 1..]);
        let list = |tokens: &[Token]| {
            let inside = tokens
                .iter()
                .skip_while(|t| !t.is("("))
                .take_while(|t| !t.is(")"));
            inside
                .filter(|t| !t.is("( ,"))
                .map(Token::unquoted)
                .collect()
        };
        let cascades = |event| {
            after(event)
                .and_then(<[_]>::first)
                .is_some_and(|t| t.is("CASCADE SET"))
        };
        Some(Self {
            columns: list(after("FOREIGN")?),
            parent: TableName::read(after("REFERENCES")?, database)?,
            parent_columns: list(after("REFERENCES")?),
            on_delete: cascades("DELETE"),
            on_update: cascades("UPDATE"),
        })
    }
}

#[cfg(test)]
mod tests;
