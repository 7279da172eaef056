//! Splits table map and row events into raw column values, without decoding them.
//!
//! The driver's own row decoder builds every value and a column list for each row, reads negative
//! `MEDIUMINT`s as positive, and knows none of MariaDB's compressed forms.

use std::borrow::Cow;
use std::io::Read;

use crate::follow::schema::TableName;

/// How a column is laid out in a row image.
#[derive(Clone, Copy)]
pub enum ColumnFormat {
    Integer(u8),
    Decimal {
        whole: u8,
        fraction: u8,
    },
    Date,
    Enum(u8),
    /// After a length of this many bytes.
    Bytes(u8),
    Json,
    OtherFixed(u8),
    OtherPrefixed(u8),
}

/// A table map event, which describes the table of the row events that follow.
pub struct TableMap {
    pub id: u64,
    pub name: TableName,
    /// `None` if a column has an unknown type.
    pub layout: Option<Vec<ColumnFormat>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

/// What an event's type number says about its rows.
#[derive(Clone, Copy)]
pub struct RowsKind {
    pub action: Action,
    has_extra: bool,
    compressed: bool,
    partial_json: bool,
}

/// A row before or after a change. Each column is omitted (`None`), NULL (`Some(None)`) or a value.
#[derive(Default)]
pub struct Image<'a>(Vec<Option<Option<&'a [u8]>>>);

struct Cursor<'a>(&'a [u8]);

impl TableMap {
    pub fn parse(event: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(event.get(8..)?);
        let mut name = || {
            let name = String::from_utf8_lossy(cursor.prefixed(1)?);
            cursor.take(1).map(|_| name)
        };
        let name = TableName::new(&name()?, &name()?);
        let types = cursor.packed().and_then(|count| cursor.take(count))?;
        let mut metadata = Cursor(cursor.packed().and_then(|size| cursor.take(size))?);
        let layout = types
            .iter()
            .map(|&code| ColumnFormat::parse(code, &mut metadata));
        Some(Self {
            id: table_id(event)?,
            name,
            layout: layout.collect(),
        })
    }
}

pub fn table_id(event: &[u8]) -> Option<u64> {
    Cursor(event).number(6).map(|id| id as u64)
}

impl ColumnFormat {
    /// The codes are those of `enum_field_types`.
    fn parse(code: u8, metadata: &mut Cursor) -> Option<Self> {
        let mut next = || metadata.take(1).map(|byte| byte[0]);
        let prefix_for = |longer_than_255| 1 + u8::from(longer_than_255);
        Some(match code {
            1 | 2 => Self::Integer(code),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            10 | 14 => Self::Date,
            // FLOAT, DOUBLE; YEAR and the old TIME, TIMESTAMP and DATETIME; their newer forms; BIT
            4 | 5 => Self::OtherFixed(next()?),
            13 => Self::OtherFixed(1),
            11 => Self::OtherFixed(3),
            7 => Self::OtherFixed(4),
            12 => Self::OtherFixed(8),
            19 => Self::OtherFixed(3 + next()?.div_ceil(2)),
            17 => Self::OtherFixed(4 + next()?.div_ceil(2)),
            18 => Self::OtherFixed(5 + next()?.div_ceil(2)),
            16 => Self::OtherFixed(next()?.min(1).checked_add(next()?)?),
            // VARCHAR, BLOB; MariaDB's compressed forms of them; VECTOR, GEOMETRY
            15 => Self::Bytes(prefix_for([next()?, next()?][1] > 0)),
            252 => Self::Bytes(next()?),
            141 => Self::OtherPrefixed(prefix_for([next()?, next()?][1] > 0)),
            140 | 242 | 255 => Self::OtherPrefixed(next()?),
            245 => next().map(|_| Self::Json)?,
            246 => {
                let (precision, fraction) = (next()?, next()?);
                let whole = precision.checked_sub(fraction).filter(|_| precision > 0)?;
                Self::Decimal { whole, fraction }
            }
            // ENUM, SET or CHAR, which keeps its length's top bits, inverted, in its type.
            254 => match (next()?, next()?) {
                (247, size @ 1..=2) => Self::Enum(size),
                (248, size) => Self::OtherFixed(size),
                (real_type, _) => Self::Bytes(prefix_for(real_type & 0x30 != 0x30)),
            },
            _ => return None,
        })
    }

    fn take<'a>(self, cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Integer(n) | Self::Enum(n) | Self::OtherFixed(n) => cursor.take(n.into()),
            Self::Bytes(n) | Self::OtherPrefixed(n) => cursor.prefixed(n.into()),
            Self::Json => cursor.prefixed(4),
            Self::Date => cursor.take(3),
            Self::Decimal { whole, fraction } => {
                cursor.take(decimal_groups(whole, fraction).map(|(_, size)| size).sum())
            }
        }
    }
}

/// The digits and the bytes of each group of a decimal. The short groups are the outer ones.
pub fn decimal_groups(whole: u8, fraction: u8) -> impl Iterator<Item = (usize, usize)> {
    const BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let full = std::iter::repeat_n(9, usize::from(whole / 9 + fraction / 9));
    let groups = [whole % 9].into_iter().chain(full).chain([fraction % 9]);
    let digits = groups.filter(|&digits| digits > 0).map(usize::from);
    digits.map(|digits| (digits, BYTES[digits]))
}

impl RowsKind {
    pub fn of(event_type: u8) -> Option<Self> {
        let (offset, has_extra, compressed) = match event_type {
            23..=25 => (event_type - 23, false, false),
            30..=32 => (event_type - 30, true, false),
            39 => (1, true, false),
            166..=168 => (event_type - 166, false, true),
            169..=171 => (event_type - 169, true, true),
            _ => return None,
        };
        Some(Self {
            action: [Action::Insert, Action::Update, Action::Delete][usize::from(offset)],
            has_extra,
            compressed,
            partial_json: event_type == 39,
        })
    }

    /// Calls `visit` with each row's old and new image. `None` if the event doesn't fit the layout.
    pub fn for_each(
        self,
        event: &[u8],
        layout: &[ColumnFormat],
        mut visit: impl for<'a> FnMut(Option<&'a Image<'a>>, Option<&'a Image<'a>>),
    ) -> Option<()> {
        let mut cursor = Cursor(event.get(8..)?);
        if self.has_extra {
            cursor
                .number(2)
                .and_then(|size| cursor.take(size.checked_sub(2)?))?;
        }
        let count = cursor.packed().filter(|&count| count == layout.len())?;
        let mut columns_unless = |action| match self.action == action {
            true => Some(None),
            false => cursor.take(count.div_ceil(8)).map(Some),
        };
        let (in_old, in_new) = (
            columns_unless(Action::Insert)?,
            columns_unless(Action::Delete)?,
        );
        let rows = if self.compressed {
            Cow::Owned(inflate(cursor.0)?)
        } else {
            cursor.0.into()
        };
        let mut cursor = Cursor(&rows);
        let (mut old, mut new) = (Image::default(), Image::default());
        // An insert of nothing but defaults can have an empty image.
        loop {
            let left = cursor.0.len();
            if let Some(columns) = in_old {
                old.read(&mut cursor, columns, layout)?;
            }
            if let Some(columns) = in_new {
                if self.partial_json && cursor.packed()? & 1 != 0 {
                    let json = layout
                        .iter()
                        .filter(|column| matches!(column, ColumnFormat::Json));
                    cursor.take(json.count().div_ceil(8))?;
                }
                new.read(&mut cursor, columns, layout)?;
                new.inherit(&old);
            }
            visit(in_old.map(|_| &old), in_new.map(|_| &new));
            if cursor.0.is_empty() || cursor.0.len() == left {
                return cursor.0.is_empty().then_some(());
            }
        }
    }
}

/// MariaDB's `log_bin_compress`: a byte that gives the size of a length, the length, then zlib.
pub fn inflate(packed: &[u8]) -> Option<Vec<u8>> {
    let stream = packed.get(1 + usize::from(packed.first()? & 7)..)?;
    let mut plain = Vec::new();
    let read = flate2::bufread::ZlibDecoder::new(stream).read_to_end(&mut plain);
    read.ok().map(|_| plain)
}

impl<'a> Image<'a> {
    pub fn value(&self, index: usize) -> Option<Option<&'a [u8]>> {
        *self.0.get(index)?
    }

    fn read(
        &mut self,
        cursor: &mut Cursor<'a>,
        columns: &[u8],
        layout: &[ColumnFormat],
    ) -> Option<()> {
        let bit = |bits: &[u8], index: usize| bits[index / 8] >> (index % 8) & 1 == 1;
        let present = (0..layout.len()).filter(|&index| bit(columns, index));
        let nulls = cursor.take(present.clone().count().div_ceil(8))?;
        self.0.clear();
        self.0.resize(layout.len(), None);
        for (place, index) in present.enumerate() {
            self.0[index] = Some(match bit(nulls, place) {
                true => None,
                false => Some(layout[index].take(cursor)?),
            });
        }
        Some(())
    }

    /// A minimal image of an update leaves out what didn't change.
    fn inherit(&mut self, old: &Self) {
        for (new, old) in self.0.iter_mut().zip(&old.0) {
            *new = new.or(*old);
        }
    }
}

impl<'a> Cursor<'a> {
    fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    fn number(&mut self, size: usize) -> Option<usize> {
        let bytes = self.take(size)?.iter().rev();
        Some(bytes.fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    fn prefixed(&mut self, size: usize) -> Option<&'a [u8]> {
        self.number(size).and_then(|length| self.take(length))
    }

    /// The protocol's length-encoded integer.
    fn packed(&mut self) -> Option<usize> {
        match self.number(1)? {
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            small => Some(small),
        }
    }
}
