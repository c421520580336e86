//! Inserts rows into a rocpd database. The large tables hold only integers, and get many rows with
//! each statement, which is several times faster.

use rusqlite::{Connection, OptionalExtension, Result, ToSql};

const ROWS_A_STATEMENT: usize = 128;

/// An open database.
pub struct Tables {
    pub connection: Connection,
    /// The id of the recording, with which the name of each table ends.
    pub guid: String,
}

impl Tables {
    /// The SQL that inserts `rows` rows. `columns` are separated by commas.
    fn statement(&self, table: &str, columns: &str, rows: usize) -> String {
        let row = format!("({})", vec!["?"; columns.split(',').count()].join(","));
        format!(
            "INSERT INTO rocpd_{table}_{} ({columns}) VALUES {}",
            self.guid,
            vec![row; rows].join(",")
        )
    }

    /// The id of a string, which is inserted if it is new.
    pub fn string(&self, text: &str) -> Result<i64> {
        let mut find = self
            .connection
            .prepare_cached("SELECT id FROM rocpd_string WHERE string = ?")?;
        let known = find.query_row([text], |row| row.get(0)).optional()?;
        known.map_or_else(|| self.insert("string", "string", &[&text]), Ok)
    }

    /// Inserts one row, and returns its id.
    pub fn insert(&self, table: &str, columns: &str, values: &[&dyn ToSql]) -> Result<i64> {
        self.connection
            .prepare_cached(&self.statement(table, columns, 1))?
            .execute(values)?;
        Ok(self.connection.last_insert_rowid())
    }
}

/// Rows of `N` integers that wait to be inserted.
pub struct Batch<const N: usize> {
    table: &'static str,
    columns: &'static str,
    pub rows: Vec<[i64; N]>,
}

impl<const N: usize> Batch<N> {
    pub fn new(table: &'static str, columns: &'static str) -> Self {
        Self {
            table,
            columns,
            rows: Vec::new(),
        }
    }

    /// Adds a row from its pieces, which have `N` values together.
    pub fn push(&mut self, pieces: &[&[i64]]) {
        let mut values = pieces.iter().copied().flatten();
        self.rows.push(std::array::from_fn(|_| {
            *values.next().expect("a value for each column")
        }));
    }

    /// Inserts all rows that are waiting.
    pub fn write(&mut self, tables: &Tables) -> Result<()> {
        let (whole, rest) = self
            .rows
            .split_at(self.rows.len() / ROWS_A_STATEMENT * ROWS_A_STATEMENT);
        for (rows, at_once) in [(whole, ROWS_A_STATEMENT), (rest, 1)] {
            if rows.is_empty() {
                continue;
            }
            let sql = tables.statement(self.table, self.columns, at_once);
            let mut statement = tables.connection.prepare_cached(&sql)?;
            for rows in rows.chunks(at_once) {
                for (index, value) in rows.as_flattened().iter().enumerate() {
                    statement.raw_bind_parameter(index + 1, value)?;
                }
                statement.raw_execute()?;
            }
        }
        self.rows.clear();
        Ok(())
    }
}
