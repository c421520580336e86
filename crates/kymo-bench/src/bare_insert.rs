//! The limit for the rocpd export: SQLite alone, given the same rows ready in memory.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::Connection;

const ROWS_A_STATEMENT: usize = 100;
/// The tables that grow with calls, and their columns that have no default.
const TABLES: [(&str, &str); 2] = [
    (
        "event",
        "id, category_id, stack_id, parent_stack_id, correlation_id",
    ),
    ("region", "nid, pid, tid, start, end, name_id, event_id"),
];

/// The time to insert the rows of `exported` into like tables. Reading them is not counted.
pub fn seconds(exported: &Path, scratch: &Path) -> Result<f64> {
    let (source, target) = (Connection::open(exported)?, Connection::open(scratch)?);
    target.execute_batch(
        "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         PRAGMA locking_mode = EXCLUSIVE; PRAGMA foreign_keys = OFF; BEGIN",
    )?;
    let mut spent = Duration::ZERO;
    for (table, columns) in TABLES {
        let (name, definition): (String, String) = source.query_row(
            "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name GLOB ?",
            [format!("rocpd_{table}_*")],
            |row| row.try_into(),
        )?;
        target.execute_batch(&definition)?;
        let width = columns.split(',').count();
        let statement = |rows: usize| {
            let row = format!("({})", vec!["?"; width].join(","));
            let values = vec![row; rows].join(",");
            target.prepare(&format!("INSERT INTO {name} ({columns}) VALUES {values}"))
        };
        let (mut many, mut one) = (statement(ROWS_A_STATEMENT)?, statement(1)?);
        let mut select = source.prepare(&format!("SELECT {columns} FROM {name}"))?;
        let (mut rows, mut values) = (select.query([])?, Vec::<i64>::new());
        while let Some(row) = rows.next()? {
            for index in 0..width {
                values.push(row.get(index)?);
            }
        }
        let began = Instant::now();
        let groups = values.chunks_exact(width * ROWS_A_STATEMENT);
        let rest = groups.remainder().chunks(width);
        for group in groups.chain(rest) {
            let statement = if group.len() == width {
                &mut one
            } else {
                &mut many
            };
            for (index, value) in group.iter().enumerate() {
                statement.raw_bind_parameter(index + 1, value)?;
            }
            statement.raw_execute()?;
        }
        spent += began.elapsed();
    }
    let began = Instant::now();
    target.execute_batch("COMMIT")?;
    spent += began.elapsed();
    std::fs::remove_file(scratch)?;
    Ok(spent.as_secs_f64())
}
