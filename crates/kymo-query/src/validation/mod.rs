//! Checks a rocpd database against AMD's validation rules, without changing anything.

mod rules;

use std::cell::LazyCell;
use std::path::Path;

pub use rules::Rules;
use rules::{Query, Table};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::Value;

/// How one check went.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

/// Runs all checks of `rules`, and gives each one's verdict and description to `tell`. An error
/// means that checking cannot go on.
///
/// `offered` gives the names of this machine's GPU metrics, if they can be found.
pub fn check(
    database: &Path,
    rules: &[Rules],
    offered: fn() -> Option<Vec<String>>,
    tell: &mut dyn FnMut(Verdict, String),
) -> Result<(), String> {
    let unreadable = |error| {
        format!(
            "cannot read {database:?} as a database: {error}. Make one with `kymo export \
             --format rocpd`"
        )
    };
    let (connection, names) = super::query::open(database).map_err(unreadable)?;
    let mut checker = Checker {
        connection,
        offered: LazyCell::new(offered),
        tell,
    };
    for table in rules.iter().flat_map(|file| &file.required_tables) {
        let matching: Vec<_> = names.iter().filter(|name| table.matches(name)).collect();
        if matching.is_empty() {
            checker.judge(false, format!("{table}: there is no such table or view"));
        }
        matching
            .into_iter()
            .try_for_each(|name| checker.table(table, name))?;
    }
    Ok(())
}

/// Runs the checks on one database.
struct Checker<'a> {
    connection: Connection,
    offered: LazyCell<Option<Vec<String>>>,
    tell: &'a mut dyn FnMut(Verdict, String),
}

impl Checker<'_> {
    fn judge(&mut self, has_passed: bool, words: String) {
        (self.tell)(
            if has_passed {
                Verdict::Passed
            } else {
                Verdict::Failed
            },
            words,
        );
    }

    /// Checks the table or view `name` against the rules for it.
    fn table(&mut self, table: &Table, name: &str) -> Result<(), String> {
        let result = self.columns_and_rows(table, &crate::sqlite::identifier(name));
        let (Ok(words) | Err(words)) = &result;
        self.judge(result.is_ok(), format!("{name}: {words}"));
        if result.is_ok() {
            for query in &table.validation_queries {
                self.query(query, name)?;
            }
        }
        Ok(())
    }

    /// Checks that a table has its columns and enough rows. Either result says what was found.
    fn columns_and_rows(&self, table: &Table, quoted: &str) -> Result<String, String> {
        let all = self
            .connection
            .prepare(&format!("SELECT * FROM {quoted}"))
            .map_err(|error| error.to_string())?;
        let (columns, needed) = (Vec::from_iter(all.column_names()), table.min_rows);
        let missing = Vec::from_iter(
            table
                .required_columns
                .iter()
                .map(|name| &**name)
                .filter(|name| !columns.contains(name)),
        );
        if !missing.is_empty() {
            return Err(format!("it lacks the column(s) {}", missing.join(", ")));
        }
        let count = format!("SELECT COUNT(*) FROM (SELECT 1 FROM {quoted} LIMIT {needed})");
        match self
            .connection
            .query_row(&count, [], |row| row.get::<_, i64>(0))
            .map_err(|error| error.to_string())?
        {
            rows if rows < needed.into() => {
                Err(format!("it has {rows} row(s), and needs {needed}"))
            }
            _ => Ok(format!("it has its columns, and at least {needed} row(s)")),
        }
    }

    fn query(&mut self, query: &Query, name: &str) -> Result<(), String> {
        let Query {
            description,
            expected_result: expected,
            comparison,
            ..
        } = query;
        if let Some(metric) = &query.requires
            && self.offered.as_ref().is_some_and(|all| {
                all.iter()
                    .all(|offered| !offered.contains(&metric.to_lowercase()))
            })
        {
            (self.tell)(
                Verdict::Skipped,
                format!("{name}: {description}: no GPU here has {metric}"),
            );
            return Ok(());
        }
        // The name may come from the database, so any but a plain one is quoted.
        let is_plain = name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || character == '_');
        let table = if is_plain {
            name.into()
        } else {
            crate::sqlite::identifier(name)
        };
        match self.value_of(&query.query.replace("{table_name}", &table)) {
            Ok(found) => {
                let holds = comparison.holds(&found, expected).ok_or_else(|| {
                    format!("{name}: {description}: {found} and {expected} have no order. Make the query give a number, as with COALESCE")
                })?;
                let words = if holds {
                    description
                } else {
                    &query.error_message
                };
                self.judge(
                    holds,
                    format!("{name}: {words} (found {found}, wanted {comparison} {expected})"),
                )
            }
            Err(error) => self.judge(false, format!("{name}: {description}: {error}")),
        };
        Ok(())
    }

    /// The value in the first row of a query: in its column `count`, or else in its first.
    fn value_of(&self, sql: &str) -> Result<Value, Box<dyn std::error::Error>> {
        let mut statement = self.connection.prepare(sql)?;
        if !statement.readonly() {
            return Err("a rule may only read. Write a SELECT".into());
        }
        let column = statement.column_index("count").unwrap_or(0);
        Ok(
            match statement
                .query([])?
                .next()?
                .map(|row| row.get_ref(column))
                .transpose()?
            {
                None | Some(ValueRef::Null) => Value::Null,
                Some(ValueRef::Integer(integer)) => integer.into(),
                Some(ValueRef::Real(real)) => real.into(),
                Some(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => {
                    String::from_utf8_lossy(bytes).into()
                }
            },
        )
    }
}
