//! Appends to any number of files in a folder, with few of them open and little in memory.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

const BUFFER_BYTES: usize = 1 << 20;

/// A file's name in three parts: a pid, a stem and an ending, as in `4242_kernel_trace.csv`.
pub type Key = (u32, &'static str, &'static str);

/// The lines that wait to be appended to the files of one folder.
pub struct Spool {
    folder: PathBuf,
    unwritten: BTreeMap<Key, String>,
    bytes: usize,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            unwritten: BTreeMap::new(),
            bytes: 0,
        }
    }

    pub fn path(&self, (pid, stem, ending): Key) -> PathBuf {
        self.folder.join(format!("{pid}_{stem}{ending}"))
    }

    /// Adds a line for a file.
    pub fn add(&mut self, key: Key, line: fmt::Arguments) {
        let text = self.unwritten.entry(key).or_default();
        let before = text.len();
        let _ = writeln!(text, "{line}");
        self.bytes += text.len() - before;
    }

    pub fn write_if_full(&mut self) -> io::Result<()> {
        if self.bytes >= BUFFER_BYTES {
            self.write()
        } else {
            Ok(())
        }
    }

    pub fn write(&mut self) -> io::Result<()> {
        self.bytes = 0;
        for (key, text) in std::mem::take(&mut self.unwritten) {
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(self.path(key))?;
            file.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}
