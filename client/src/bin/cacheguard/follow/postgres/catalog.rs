//! Reads table definitions from PostgreSQL's catalog. These queries lock no table, so they never
//! wait behind a migration.

use anyhow::ensure;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Postgres;
use crate::collation::ignored_by_postgres;
use crate::follow::schema::TableName;
use crate::follow::template::Field;
use crate::follow::value::{Codec, Style};

/// A table, then its partitions and heirs at any depth. A partition is published with its ancestors.
const RELATIONS: &str = "\
    WITH RECURSIVE tree (oid, path) AS ( \
        SELECT c.oid, ARRAY[c.oid] || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) \
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
        WHERE nspname = $1::name AND relname = $2::name \
      UNION ALL \
        SELECT c.oid, c.oid || CASE WHEN relispartition THEN path END \
        FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid) \
    SELECT c.oid, format('%I.%I', nspname, relname) AS quoted, relkind::text AS kind, \
      relpersistence = 'p' AS is_logged, relreplident = 'f' AS has_full_identity, \
      ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute \
          ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) \
        WHERE indrelid = c.oid AND indisvalid AND indimmediate AND CASE relreplident \
          WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS identity, \
      has_table_privilege(c.oid, 'SELECT') AS is_readable, \
      (SELECT concat(p.oid, ' ', p.xmin, ' ', r.oid) FROM pg_publication p \
        LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = ANY (path) \
        WHERE pubname = $3::name AND (puballtables OR r.oid IS NOT NULL) \
        ORDER BY r.oid LIMIT 1) AS publication, \
      EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid \
        WHERE pubname = $3::name AND prrelid = ANY (path) \
        AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL) AS is_filtered \
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace \
    ORDER BY (nspname, relname) <> ($1::name, $2::name), c.oid";

/// The columns, with domains resolved to their base types.
const COLUMNS: &str = "\
    WITH RECURSIVE base (attnum, oid) AS ( \
        SELECT attnum, atttypid FROM pg_attribute \
        WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped \
      UNION ALL \
        SELECT attnum, typbasetype FROM base JOIN pg_type USING (oid) WHERE typtype = 'd') \
    SELECT attname::text AS name, typname::text AS kind, typtype = 'e' AS is_enum, \
      concat(attnum, ' ', a.xmin) AS version, attgenerated <> '' AS is_generated, \
      ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid) AS labels, \
      coalesce(collisdeterministic, true) AS is_deterministic, s.* \
    FROM base JOIN pg_type t USING (oid) JOIN pg_attribute a USING (attnum) \
    LEFT JOIN pg_collation c ON c.oid = attcollation \
    LEFT JOIN LATERAL (SELECT seqrelid::regclass::text AS sequence, \
        has_table_privilege(seqrelid, 'SELECT') AS is_readable \
      FROM pg_sequence WHERE seqincrement > 0 AND seqrelid IN ( \
        SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i' \
          AND refclassid = 'pg_class'::regclass AND refobjid = $1 AND refobjsubid = attnum \
        UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid \
          AND classid = 'pg_attrdef'::regclass WHERE adrelid = $1 AND adnum = attnum) \
      LIMIT 1) s ON true \
    WHERE attrelid = $1 AND typtype <> 'd' ORDER BY attnum";

/// A table or a partition.
pub struct Relation {
    pub oid: u32,
    pub quoted: String,
    /// As `pg_class.relkind`.
    pub kind: String,
    pub is_logged: bool,
    /// The columns whose old values are logged. `None` means all of them.
    pub identity: Option<Vec<String>>,
    pub is_readable: bool,
    /// `None` unless it is published. Changes if it may have been left out for a while.
    pub publication: Option<String>,
    /// Whether the publication leaves out some of its rows or columns.
    pub is_filtered: bool,
}

pub struct Column {
    pub name: String,
    /// Changes with each `ALTER` of the column, even one that rewrites its values in the same type.
    pub version: String,
    /// The sequence that fills it, and whether we may read that.
    pub sequence: Option<(String, bool)>,
    kind: String,
    labels: Option<Vec<String>>,
    is_generated: bool,
    is_deterministic: bool,
}

impl Postgres {
    /// The table comes first. Empty if there is none.
    pub(super) async fn relations(&self, name: &TableName) -> anyhow::Result<Vec<Relation>> {
        let names = [&name.database, &name.table, &self.slot];
        let rows = self
            .rows(RELATIONS, &names.map(|name| (name as _, Type::TEXT)))
            .await?;
        let relation = |row: &Row| Relation {
            oid: row.get("oid"),
            quoted: row.get("quoted"),
            kind: row.get("kind"),
            is_logged: row.get("is_logged"),
            identity: (!row.get::<_, bool>("has_full_identity")).then(|| row.get("identity")),
            // NULL if it was dropped during the query.
            is_readable: row.get::<_, Option<bool>>("is_readable") != Some(false),
            publication: row.get("publication"),
            is_filtered: row.get("is_filtered"),
        };
        Ok(rows.iter().map(relation).collect())
    }

    pub(super) async fn columns(&self, table: u32) -> anyhow::Result<Vec<Column>> {
        let column = |row: &Row| Column {
            name: row.get("name"),
            version: row.get("version"),
            sequence: Option::zip(row.get("sequence"), row.get("is_readable")),
            kind: row.get("kind"),
            labels: row.get::<_, bool>("is_enum").then(|| row.get("labels")),
            is_generated: row.get("is_generated"),
            is_deterministic: row.get("is_deterministic"),
        };
        let rows = self.rows(COLUMNS, &[(&table, Type::OID)]).await?;
        Ok(rows.iter().map(column).collect())
    }
}

impl Column {
    /// Refuses a column whose text differs from one driver or time zone to the next.
    pub fn field(&self, style: Style) -> anyhow::Result<Field> {
        use Style::*;
        let Self { name, kind, .. } = self;
        ensure!(
            !self.is_generated,
            "{name} is a generated column, which the log leaves out"
        );
        let is_text = matches!(kind.as_str(), "text" | "varchar" | "citext");
        let codec = match (kind.as_str(), style) {
            (_, Plain) if self.labels.is_some() => Codec::Enum(Vec::new()),
            ("int2" | "int4" | "int8", Plain) => Codec::Integer { unsigned: false },
            ("numeric", Plain) => Codec::Decimal,
            ("date", Plain) => Codec::Date,
            ("uuid", Plain) => Codec::HexDigits(Uuid),
            ("uuid" | "bytea", Hex | Uuid | Raw) => Codec::HexDigits(style),
            (_, Plain | Stored | Lower) if is_text => Codec::Text {
                latin1: false,
                lower: style == Lower,
            },
            (_, Hex | Raw) if is_text => Codec::Bytes { length: 0, style },
            _ => return Err(style.refusal(name, kind, kind == "bytea")),
        };
        let quoted = escape_identifier(name);
        let shown = match kind.as_str() {
            "bytea" => format!("encode({quoted}, 'hex')"),
            _ => format!("{quoted}::text"),
        };
        let is_integer = matches!(codec, Codec::Integer { .. });
        Ok(Field {
            name: name.clone(),
            index: 0,
            codec,
            definition: format!("{} {kind} {:?}", self.version, self.labels),
            hex_sql: format!("encode(convert_to({shown}, 'UTF8'), 'hex')"),
            quoted,
            ignores: ignored_by_postgres(kind, self.is_deterministic).filter(|_| style == Plain),
            counter: (self.sequence.clone())
                .filter(|_| is_integer)
                .map(|(name, _)| name),
        })
    }
}
