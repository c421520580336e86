//! Times SQLite alone as it inserts the rows of an export, which it is given ready in memory.
//!
//! rocpd is the SQLite format of AMD's profilers. No export to it can be faster than this, so the
//! benchmark shows this time as the export's limit.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::Connection;

/// How many rows one `INSERT` statement has.
const ROWS_PER_STATEMENT: usize = 100;

/// A table of rocpd that grows with the number of calls.
struct GrowingTable {
    /// The middle of its name, between `rocpd_` and a suffix that differs by export.
    name: &'static str,
    /// The columns that have no default.
    columns: &'static str,
}

const TABLES: [GrowingTable; 2] = [
    GrowingTable {
        name: "event",
        columns: "id, category_id, stack_id, parent_stack_id, correlation_id",
    },
    GrowingTable {
        name: "region",
        columns: "nid, pid, tid, start, end, name_id, event_id",
    },
];

/// Returns the time to insert the rows of the database `exported` into like tables in a new one at
/// `scratch`. Reading the rows is not counted.
pub fn seconds(exported: &Path, scratch: &Path) -> Result<f64> {
    let source = Connection::open(exported)?;
    let target = Connection::open(scratch)?;
    target.execute_batch(
        "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         PRAGMA locking_mode = EXCLUSIVE; PRAGMA foreign_keys = OFF; BEGIN",
    )?;
    let mut spent = Duration::ZERO;
    for table in TABLES {
        spent += copy_table(&source, &target, table)?;
    }
    let began = Instant::now();
    target.execute_batch("COMMIT")?;
    spent += began.elapsed();
    std::fs::remove_file(scratch)?;
    Ok(spent.as_secs_f64())
}

/// Copies one table, and returns the time of the inserts alone.
fn copy_table(source: &Connection, target: &Connection, table: GrowingTable) -> Result<Duration> {
    let (name, definition): (String, String) = source.query_row(
        "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name GLOB ?",
        [format!("rocpd_{}_*", table.name)],
        |row| row.try_into(),
    )?;
    target.execute_batch(&definition)?;
    let columns = table.columns;
    let width = columns.split(',').count();
    let prepare_insert = |rows: usize| {
        let row = format!("({})", vec!["?"; width].join(","));
        let values = vec![row; rows].join(",");
        target.prepare(&format!("INSERT INTO {name} ({columns}) VALUES {values}"))
    };
    let mut insert_many = prepare_insert(ROWS_PER_STATEMENT)?;
    let mut insert_one = prepare_insert(1)?;

    let mut select = source.prepare(&format!("SELECT {columns} FROM {name}"))?;
    let mut rows = select.query([])?;
    let mut values = Vec::<i64>::new();
    while let Some(row) = rows.next()? {
        for index in 0..width {
            values.push(row.get(index)?);
        }
    }

    let began = Instant::now();
    let groups = values.chunks_exact(width * ROWS_PER_STATEMENT);
    let single_rows = groups.remainder().chunks(width);
    for group in groups.chain(single_rows) {
        let statement = if group.len() == width {
            &mut insert_one
        } else {
            &mut insert_many
        };
        for (index, value) in group.iter().enumerate() {
            statement.raw_bind_parameter(index + 1, value)?;
        }
        statement.raw_execute()?;
    }
    Ok(began.elapsed())
}
