//! Reads a file of AMD's validation rules, which say what a rocpd database must hold. Keys that are
//! not named here are ignored.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

const MAX_BYTES: u64 = 4 << 20;

/// The rules of one file.
#[derive(Deserialize)]
#[serde(expecting = "an object with the key required_tables")]
pub struct Rules {
    #[serde(deserialize_with = "named_tables")]
    pub(super) required_tables: Vec<Table>,
}

/// The rules for the table or view of one name, or for all whose names have one prefix.
#[derive(Deserialize)]
pub struct Table {
    name: Option<String>,
    name_prefix: Option<String>,
    pub required_columns: Vec<String>,
    #[serde(default = "one")]
    pub min_rows: u32,
    #[serde(default)]
    pub validation_queries: Vec<Query>,
}

fn one() -> u32 {
    1
}

/// Reads the list of tables. Each is checked as it is read, so that an error has the table's line.
fn named_tables<'a, D: Deserializer<'a>>(source: D) -> Result<Vec<Table>, D::Error> {
    struct Tables;
    impl<'a> de::Visitor<'a> for Tables {
        type Value = Vec<Table>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a list of tables")
        }

        fn visit_seq<S: de::SeqAccess<'a>>(self, mut list: S) -> Result<Vec<Table>, S::Error> {
            let mut tables = Vec::new();
            while let Some(table) = list.next_element::<Table>()? {
                if table.name.is_some() == table.name_prefix.is_some() {
                    return Err(de::Error::custom(
                        "a table needs either `name` or `name_prefix`, in the one that ends",
                    ));
                }
                tables.push(table);
            }
            Ok(tables)
        }
    }
    source.deserialize_seq(Tables)
}

/// An SQL query whose result is compared with an expected one.
#[derive(Deserialize)]
pub struct Query {
    pub description: String,
    pub error_message: String,
    pub query: String,
    pub expected_result: Value,
    #[serde(default)]
    pub comparison: Comparison,
    /// A GPU metric without which the check is skipped.
    pub requires: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    #[default]
    Equals,
    NotEquals,
    GreaterThan,
    GreaterThanOrEqual,
    LessThan,
    LessThanOrEqual,
}

impl Rules {
    /// Reads a file. An error names it, and the line if there is one.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = kymo_input::text::read_text(path, MAX_BYTES).map_err(|error| {
            format!("cannot read the rules {path:?}: {error}. Name a file with -r")
        })?;
        serde_json::from_str(&text).map_err(|error| {
            format!("the rules {path:?} are malformed: {error}. Correct that place")
        })
    }

    /// Whether the file checks nothing.
    pub fn is_empty(&self) -> bool {
        self.required_tables.is_empty()
    }
}

impl Table {
    pub fn matches(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
            || self
                .name_prefix
                .as_ref()
                .is_some_and(|prefix| name.starts_with(prefix))
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.name.iter().try_for_each(|name| out.write_str(name))?;
        self.name_prefix
            .iter()
            .try_for_each(|prefix| write!(out, "{prefix}*"))
    }
}

impl Comparison {
    /// Whether `found` compares with `expected` in this way. `None` if that needs an order, and the
    /// two have none.
    pub fn holds(self, found: &Value, expected: &Value) -> Option<bool> {
        let order = order(found, expected);
        let is_equal = order == Some(Equal) || found == expected;
        Some(match self {
            Self::Equals => is_equal,
            Self::NotEquals => !is_equal,
            Self::GreaterThan => order? == Greater,
            Self::GreaterThanOrEqual => order? != Less,
            Self::LessThan => order? == Less,
            Self::LessThanOrEqual => order? != Greater,
        })
    }
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let real = |value: &Value| {
        value
            .as_f64()
            .or(value.as_bool().map(|flag| u8::from(flag).into()))
    };
    let (texts, wholes) = (
        left.as_str().zip(right.as_str()),
        left.as_i64().zip(right.as_i64()),
    );
    texts
        .map(|(a, b)| a.cmp(b))
        .or(wholes.map(|(a, b)| a.cmp(&b)))
        .or_else(|| real(left)?.partial_cmp(&real(right)?))
}

impl Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["=", "≠", ">", "≥", "<", "≤"][*self as usize])
    }
}
