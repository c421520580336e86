//! Files that AMD's tools have made, and runs that are imported.

use super::{Folder, Recorded, shared_data, succeed, text};

/// `None` where the shared data is missing.
pub fn amd_file(path: &str) -> Option<String> {
    shared_data(&format!("amd/{path}")).map(|it| it.to_string_lossy().into())
}

impl Folder {
    /// Imports into `run.kymo`, which must succeed.
    pub fn import(&self, arguments: &[&str]) -> Recorded<'_> {
        let output = self
            .kymo(&["import", "-o", "run.kymo", "--force"])
            .args(arguments)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            text(&output.stderr)
        );
        Recorded::new(self, output)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Writes a file that is to be executed. Another process does so: a child that a parallel test
    /// forks would inherit this one's open file, and `exec` would then fail with `ETXTBSY`.
    pub fn write_program(&self, name: &str, contents: impl AsRef<[u8]>) {
        let staged = format!("{name}.staged");
        self.write(&staged, contents);
        succeed(&mut self.command(&["install", "-m", "755", &staged, name]));
        std::fs::remove_file(self.path(&staged)).unwrap();
    }

    /// The rows of queries by SQLite's own shell, which leaves the database as it is.
    pub fn query(&self, database: &str, queries: &[&str]) -> Vec<String> {
        let mut shell = self.command(&["sqlite3", &format!("file:{database}?immutable=1")]);
        succeed(shell.args(queries))
            .lines()
            .map(Into::into)
            .collect()
    }

    /// The same for a CSV file, as the table `t`.
    pub fn query_table(&self, file: &str, query: &str) -> Vec<String> {
        let import = format!(".import --csv '{file}' t");
        succeed(&mut self.command(&["sqlite3", ":memory:", &import, query]))
            .lines()
            .map(Into::into)
            .collect()
    }

    /// The path of a table in the `csv` export of `run.kymo`, which has one process.
    pub fn exported_table(&self, name: &str) -> String {
        self.shell("rm -rf tables");
        succeed(&mut self.kymo(&["export", "run.kymo", "--format", "csv", "-o", "tables"]));
        self.shell(&format!("ls tables/*_{name}.csv")).trim().into()
    }
}
