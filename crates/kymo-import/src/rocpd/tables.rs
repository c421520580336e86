//! Runs queries on the tables of a rocpd database.
//!
//! The name of each table ends in a suffix, and one set of tables may hold several recordings and
//! hosts. Queries are written without regard to that, and completed here.

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use rustc_hash::FxHashMap;

use crate::error::{ImportError, Result};

/// The SQL joins that add each row's event, with its category and arguments, to a table of work
/// that the query calls `R`.
pub const EVENT: &str = "LEFT JOIN {event} E ON E.id = R.event_id LEFT JOIN {string} C ON C.id = E.category_id
    LEFT JOIN (SELECT event_id, json_group_array(json_array(type, name, IFNULL(value, '') || '') ORDER BY position) AS list
        FROM {arg} GROUP BY event_id) A ON A.event_id = R.event_id";
pub const EVENT_COLUMNS: &str =
    "E.stack_id, E.extdata AS notes, C.string AS category, A.list AS arguments";

/// The rows of one recording on one host, which rocpd calls a *node*.
pub struct Tables<'a> {
    pub connection: &'a Connection,
    /// What follows the name of each table.
    pub suffix: String,
    /// The id of the recording.
    pub guid: String,
    pub node: i64,
}

impl Tables<'_> {
    /// Calls `take` for each row of a query. In `sql`, `[name]` is a whole table, `{name}` is its
    /// rows of this recording, and `?2` is the node.
    pub fn each(&self, sql: &str, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut pieces = sql.split(['{', '[']);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find(['}', ']']).unwrap_or(0));
            let table = format!("rocpd_{name}{}", self.suffix);
            // A view of that name could run for ever.
            if !self.connection.table_exists(None, &*table)? {
                return Err(ImportError::damaged(format_args!(
                    "it lacks the table {table}"
                )));
            }
            let table = kymo_query::sqlite::identifier(&table);
            text += &if rest.starts_with(']') {
                table
            } else {
                format!("(SELECT * FROM {table} WHERE guid = ?1)")
            };
            text += &rest[1..];
        }
        let mut query = self.connection.prepare(&text)?;
        // Of several columns with one name, the first counts.
        let columns = query
            .column_names()
            .map(String::from)
            .enumerate()
            .rev()
            .map(|(index, name)| (name, index))
            .collect();
        let values: [&dyn rusqlite::ToSql; 2] = [&self.guid, &self.node];
        let wanted = query.parameter_count();
        let mut rows = query.query(&values[..wanted])?;
        while let Some(row) = rows.next()? {
            take(&Row {
                row,
                columns: &columns,
            })?;
        }
        Ok(())
    }

    /// Calls `take` for each row of a table of work, with its event, and with further `columns`
    /// from further `joins`.
    pub fn work(
        &self,
        table: &str,
        [columns, joins]: [&str; 2],
        take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        self.each(&format!("SELECT {EVENT_COLUMNS}, R.* {columns} FROM {{{table}}} R {EVENT} {joins} WHERE R.nid = ?2"), take)
    }
}

/// One row of a result. A column that is null or absent reads as zero, or as empty.
pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    columns: &'a FxHashMap<String, usize>,
}

impl Row<'_> {
    pub fn cell(&self, name: &str) -> ValueRef<'_> {
        self.columns
            .get(name)
            .map_or(ValueRef::Null, |index| self.row.get_ref_unwrap(*index))
    }

    pub fn id(&self, name: &str) -> Option<u64> {
        self.cell(name).as_i64().ok().map(|number| number as u64)
    }

    pub fn number(&self, name: &str) -> u64 {
        self.id(name).unwrap_or(0)
    }

    pub fn number_u32(&self, name: &str) -> u32 {
        self.number(name) as u32
    }

    pub fn real(&self, name: &str) -> Option<f64> {
        self.cell(name)
            .as_f64()
            .ok()
            .or(self.id(name).map(|number| number as i64 as f64))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.cell(name).as_bytes().unwrap_or_default()).into()
    }

    pub fn json<T: serde::de::DeserializeOwned + Default>(&self, name: &str) -> T {
        serde_json::from_str(&self.text(name)).unwrap_or_default()
    }

    /// The columns `start` and `end`.
    pub fn times(&self) -> Result<[u64; 2]> {
        let times = self.id("start").zip(self.id("end")).map(Into::into);
        times.ok_or_else(|| {
            ImportError::damaged(format_args!(
                "the times in row {} of a table are not whole numbers",
                self.number("id")
            ))
        })
    }
}
