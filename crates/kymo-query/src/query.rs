//! Runs a user's SQL on a rocpd database, which it can only read.

use std::path::Path;

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::ValueRef;
use rusqlite::{Batch, Connection, OpenFlags};
use serde_json::Value;

/// Receives the results of statements.
pub trait RowSink {
    /// Begins a statement's result.
    fn columns(&mut self, names: Vec<String>);
    /// Takes a row, and returns whether more are wanted. A blob comes as text in hexadecimal.
    fn row(&mut self, values: Vec<Value>) -> bool;
}

/// Opens a database for reading only, and lists its tables and views.
pub(super) fn open(path: &Path) -> rusqlite::Result<(Connection, Vec<String>)> {
    // A path that starts with `file:` would be taken for a URI.
    let mut connection =
        Connection::open_with_flags(Path::new(".").join(path), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    crate::sqlite::check_schema(&connection)?;
    let list = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name";
    let names = connection
        .prepare(list)?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    // A connection that is read-only still lets ATTACH and VACUUM INTO make files.
    connection.authorizer(Some(|context: AuthContext| match context.action {
        AuthAction::Attach { .. } | AuthAction::Unknown { .. } => Authorization::Deny,
        _ => Authorization::Allow,
    }))?;
    Ok((connection, names))
}

/// Runs each statement of `sql`. An error has SQLite's own words.
pub fn run(database: &Path, sql: &str, sink: &mut dyn RowSink) -> Result<(), String> {
    let (connection, names) = open(database)
        .map_err(|error| format!("cannot read {database:?} as a database: {error}"))?;
    let explain = |error: rusqlite::Error| {
        let views = Vec::from_iter(
            names
                .iter()
                .map(String::as_str)
                .filter(|name| !name.starts_with("rocpd_") && !name.starts_with("sqlite_")),
        );
        match error.to_string() {
            words if words.contains("no such table") => {
                format!("{words}. The views are {}", views.join(", "))
            }
            words if words.contains("no such column") => {
                format!("{words}. `PRAGMA table_info(VIEW)` lists a view's")
            }
            words => words,
        }
    };
    let mut statements = Batch::new(&connection, sql);
    while let Some(mut statement) = statements.next().map_err(explain)? {
        if !statement.readonly() {
            return Err("a query can only read. To change a copy, make one with `kymo export --format rocpd`".into());
        }
        let count = statement.column_count();
        sink.columns(statement.column_names().map(Into::into).collect());
        let mut rows = statement.query([]).map_err(explain)?;
        while let Some(row) = rows.next().map_err(explain)? {
            if !sink.row(
                (0..count)
                    .map(|index| value(row.get_ref_unwrap(index)))
                    .collect(),
            ) {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn value(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(real) => real.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(blob) => {
            String::from_iter(blob.iter().map(|byte| format!("{byte:02x}"))).into()
        }
    }
}
