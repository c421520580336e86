//! Turns other tools' files into a Kymo run: rocpd databases, rocprofv3's CSV and JSON, and Chrome
//! traces.
//!
//! `discovery` decides which files to read. Each format's reader then passes its events, in any
//! order, to a `PartBuilder`. That sorts them on disk, finds how they nest, and writes one *part*
//! of the run.

mod chrome;
mod csv;
mod cursor;
mod decimal;
mod discovery;
mod error;
mod gpus;
mod input;
mod nesting;
mod options;
mod part_builder;
mod parts;
mod rocpd;
mod samples;
mod staging;
mod tool_json;

use std::path::{Path, PathBuf};

use discovery::{FoundFiles, TraceFile};
pub use error::ImportError;
use error::Result;
use kymo_store::{Destination, Host, fingerprint};
pub use options::ImportOptions;
use parts::Parts;

impl Parts<'_> {
    fn read(&mut self, file: &TraceFile, options: ImportOptions) -> Result<()> {
        let (path, result) = match file {
            TraceFile::Database(path) => (path, rocpd::read(path, self)),
            TraceFile::ToolJson(path) => (path, tool_json::read(path, self)),
            TraceFile::Chrome(path) => (path, chrome::read(path, self)),
            TraceFile::Tables(group) => {
                return self.add(Host::default(), |builder| {
                    csv::read(group, options, builder)
                });
            }
        };
        result.map_err(|error| error.within(path))
    }
}

/// Files that have been looked at, and are ready to be imported.
pub struct Import {
    /// The first path that was named, for an error that concerns no single file.
    first: PathBuf,
    files: FoundFiles,
}

impl Import {
    /// Finds what `paths` hold. They are files and folders, and at least one.
    pub fn of(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let first = paths
            .first()
            .map(|path| path.as_ref().into())
            .unwrap_or_default();
        Ok(Self {
            first,
            files: FoundFiles::find(paths)?,
        })
    }

    /// The files that will not be read, each with the reason.
    pub fn skipped(&self) -> &[(PathBuf, String)] {
        &self.files.skipped
    }

    /// Writes the run, and returns how many records it took. After a failure, abandon
    /// `destination`.
    pub fn write(&self, destination: &Destination, options: ImportOptions) -> Result<u64> {
        let place = destination.part().as_os_str().as_encoded_bytes();
        let launch = fingerprint(&Vec::from_iter(place.iter().map(|byte| u64::from(*byte))));
        let mut parts = Parts {
            first: destination,
            others: Vec::new(),
            first_host: None,
            launch,
            records: 0,
        };
        let failure = match self
            .files
            .all
            .iter()
            .try_for_each(|file| parts.read(file, options))
        {
            Ok(()) if parts.records > 0 => return Ok(parts.records),
            Ok(()) => {
                ImportError::new("it holds no events. Name a trace, a counter or a PC-sample file")
                    .within(&self.first)
            }
            Err(failure) => failure,
        };
        parts.others.into_iter().for_each(Destination::abandon);
        Err(failure)
    }
}
