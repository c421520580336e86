//! Precautions for SQLite databases that come from users.

use rusqlite::Connection;

/// Call it on a user's database before reading columns' names, as rusqlite panics at one that is not UTF-8.
pub fn check_schema(connection: &Connection) -> rusqlite::Result<()> {
    let mut all = connection.prepare("SELECT CAST(sql AS TEXT) FROM sqlite_master")?;
    all.query_map([], |row| row.get::<_, Option<String>>(0))?
        .try_for_each(|it| it.map(drop))
}

/// Any name of a table, as SQL takes it.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
