//! Precautions for SQLite databases that come from users.

use rusqlite::Connection;

/// Fails if the database's schema is not UTF-8. Call it before reading the names of columns, as
/// rusqlite panics at such a name.
pub fn check_schema(connection: &Connection) -> rusqlite::Result<()> {
    let mut all = connection.prepare("SELECT CAST(sql AS TEXT) FROM sqlite_master")?;
    all.query_map([], |row| row.get::<_, Option<String>>(0))?
        .try_for_each(|sql| sql.map(drop))
}

/// Quotes any name of a table for use in SQL.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
