//! Finds what to import in the files and folders that the user has named.
//!
//! rocprofv3 can write the same events in several formats at once. Only the fullest is read, so
//! that nothing counts twice.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::csv::{self, Group, Table};
use super::{chrome, rocpd, tool_json};
use crate::cursor::Cursor;
use crate::error::{ImportError, Result};
use crate::input::{self, Syntax};

/// How many levels of folders are searched. rocprofv3 writes to `DIR/pmc_N/HOST/`.
const MAX_DEPTH: usize = 3;
const EXTENSIONS: [&str; 4] = ["csv", "tsv", "db", "json"];

/// A file to read, by its format, or the CSV tables of one process.
pub enum TraceFile {
    Database(PathBuf),
    ToolJson(PathBuf),
    Chrome(PathBuf),
    Tables(Group),
}

/// The files to read, and those that are passed over.
#[derive(Default)]
pub struct FoundFiles {
    pub all: Vec<TraceFile>,
    /// The files that are passed over, each with the reason.
    pub skipped: Vec<(PathBuf, String)>,
    /// The real paths of all files so far, as one may be named twice.
    seen: BTreeSet<PathBuf>,
    /// rocprofv3's files, by their path up to the end of the prefix that it gives each process.
    outputs: BTreeMap<PathBuf, Output>,
}

/// What rocprofv3 has written for one process, perhaps in several formats.
#[derive(Default)]
struct Output {
    json: Option<PathBuf>,
    database: Option<PathBuf>,
    tables: Vec<(Table, PathBuf)>,
}

/// A file's stem and its extension in lower case, without any `.gz`.
fn split_name(path: &Path) -> (String, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (stem.into(), extension.to_lowercase())
}

impl FoundFiles {
    /// Looks at each of `paths`, and inside those that are folders.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut found = Self::default();
        for path in paths.iter().map(AsRef::as_ref) {
            found.add_named(path).map_err(|error| error.within(path))?;
        }
        for (prefix, output) in std::mem::take(&mut found.outputs) {
            found.choose(&prefix, output);
        }
        Ok(found)
    }

    fn add_named(&mut self, path: &Path) -> Result<()> {
        let refusal = if kymo_store::is_run(path) {
            "it is a Kymo run already. Reports and exports take it beside other runs and files"
        } else if !path.is_dir() {
            return if self.add_file(path)? {
                Ok(())
            } else {
                Err(input::foreign().at(1))
            };
        } else if self.add_folder(path, MAX_DEPTH)? {
            return Ok(());
        } else {
            "it is not a Kymo run, and has no rocpd, rocprofv3 or Chrome files. Name a directory \
             that `kymo run` or rocprofv3 wrote"
        };
        Err(ImportError::new(refusal))
    }

    /// Adds the files in a folder, and returns whether any is of a known kind.
    fn add_folder(&mut self, folder: &Path, depth: usize) -> Result<bool> {
        let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut has_any = false;
        for path in entries.collect::<Result<BTreeSet<_>>>()? {
            let (stem, extension) = split_name(&path);
            let result = match path.is_dir() {
                _ if stem.is_empty() || stem.starts_with('.') => continue,
                true if depth > 1 && !kymo_store::is_run(&path) => {
                    self.add_folder(&path, depth - 1)
                }
                false if EXTENSIONS.contains(&&*extension) => self.add_file(&path),
                _ => continue,
            };
            if result.map_err(|error| error.within(&path))? {
                has_any = true;
            } else if !path.is_dir() {
                self.skipped
                    .push((path, "it is of no kind that Kymo reads".into()));
            }
        }
        Ok(has_any)
    }

    /// Adds a file, and returns whether it is of a known kind.
    fn add_file(&mut self, file: &Path) -> Result<bool> {
        let syntax = input::syntax(file)?;
        let path = file.to_owned();
        let (stem, _) = split_name(file);
        let real = file.canonicalize()?;
        if !self.seen.insert(real) {
            return Ok(true);
        }
        let folder = std::path::absolute(file)?.with_file_name("");
        let key = |prefix: &str| folder.join(format!("{prefix}_"));
        let prefix = stem.strip_suffix("_results").map(key);
        let output = prefix.map(|prefix| self.outputs.entry(prefix).or_default());
        match syntax {
            Syntax::Other => return Ok(false),
            Syntax::Database if !rocpd::is_rocpd(file)? => return Ok(false),
            Syntax::Database => match output.filter(|output| output.database.is_none()) {
                Some(output) => output.database = Some(path),
                None => self.all.push(TraceFile::Database(path)),
            },
            Syntax::Json => match (Cursor::open(file)?.read(is_tool_json)?, output) {
                (None, _) => return Ok(false),
                (Some(false), _) => self.all.push(TraceFile::Chrome(path)),
                (Some(true), None) => self.all.push(TraceFile::ToolJson(path)),
                (Some(true), Some(output)) => {
                    if let Some(earlier) = output.json.replace(path) {
                        self.skipped.push((earlier, "it is there twice".into()));
                    }
                }
            },
            Syntax::Table => match csv::table_of(file)? {
                None => return Ok(false),
                Some(Table::Summary) => self
                    .skipped
                    .push((path, "it is a summary, without events".into())),
                Some(table) => {
                    let tables = &mut self
                        .outputs
                        .entry(key(csv::prefix(&stem)))
                        .or_default()
                        .tables;
                    match tables.iter().any(|(_, other)| split_name(other).0 == stem) {
                        true => self.skipped.push((path, "it is there twice".into())),
                        false => tables.push((table, path)),
                    }
                }
            },
        }
        Ok(true)
    }

    /// Takes the fullest format of one process, and skips the others. Databases have no PC samples.
    fn choose(
        &mut self,
        prefix: &Path,
        Output {
            json,
            database,
            mut tables,
        }: Output,
    ) {
        let has_samples = tables.iter().any(|(table, _)| *table == Table::Samples);
        let mut rest = Vec::from_iter(
            database
                .iter()
                .chain(tables.iter().map(|(_, path)| path))
                .cloned(),
        );
        let source = match (json, database) {
            (Some(path), _) => TraceFile::ToolJson(path),
            (None, Some(path)) if !has_samples => {
                rest.retain(|other| *other != path);
                TraceFile::Database(path)
            }
            _ if tables.is_empty() => return,
            (None, database) => {
                rest = Vec::from_iter(database);
                tables.sort();
                let pid = split_name(prefix).0.trim_end_matches('_').parse().ok();
                TraceFile::Tables(Group { pid, tables })
            }
        };
        self.all.push(source);
        self.skipped.extend(
            rest.into_iter()
                .map(|path| (path, "its events are read in another format".into())),
        );
    }
}

/// Whether the JSON is rocprofv3's. It is false for a Chrome trace, and `None` for any other.
fn is_tool_json(cursor: &mut Cursor) -> Result<Option<bool>> {
    if cursor.peek()? == Some(b'[') {
        cursor.enter(b'[')?;
        let is_event = cursor.has_item()? && cursor.value::<serde_json::Value>()?["ph"].is_string();
        return Ok(is_event.then_some(false));
    }
    cursor.enter(b'{')?;
    while let Some(key) = cursor.key()? {
        if [tool_json::TOP_KEY, chrome::EVENTS_KEY].contains(&&*key) {
            return Ok(Some(key == tool_json::TOP_KEY));
        }
        cursor.skip()?;
    }
    Ok(None)
}
