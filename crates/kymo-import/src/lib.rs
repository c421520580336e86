//! Turns other tools' files into a run. Each reader streams into a [`Capture`], which is one part.

mod capture;
mod chrome;
mod csv;
mod cursor;
mod decimal;
mod error;
mod gpus;
mod input;
mod nesting;
mod options;
mod parts;
pub mod query;
mod rocpd;
mod samples;
mod sources;
mod sqlite;
mod staging;
mod tool_json;
pub mod validation;

use std::path::{Path, PathBuf};

pub use error::ImportError;
use error::Result;
use kymo_store::{Destination, Host, fingerprint};
pub use options::ImportOptions;
use parts::Parts;
use sources::{Source, Sources};

impl Parts<'_> {
    fn read(&mut self, source: &Source, options: ImportOptions) -> Result<()> {
        let (path, result) = match source {
            Source::Database(path) => (path, rocpd::read(path, self)),
            Source::ToolJson(path) => (path, tool_json::read(path, self)),
            Source::Chrome(path) => (path, chrome::read(path, self)),
            Source::Tables(group) => {
                return self.add(Host::default(), |it| csv::read(group, options, it));
            }
        };
        result.map_err(|it| it.within(path))
    }
}

/// Files that have been looked at, and are ready to be imported.
pub struct Import {
    first: PathBuf,
    sources: Sources,
}

impl Import {
    /// Finds what `paths` hold. They are files and folders, and at least one.
    pub fn of(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let first = paths
            .first()
            .map(|it| it.as_ref().into())
            .unwrap_or_default();
        Ok(Self {
            first,
            sources: Sources::find(paths)?,
        })
    }

    /// The files that will not be read, each with the reason.
    pub fn skipped(&self) -> &[(PathBuf, String)] {
        &self.sources.skipped
    }

    /// Writes the run, and returns how many records it took. After a failure, abandon `destination`.
    pub fn write(&self, destination: &Destination, options: ImportOptions) -> Result<u64> {
        let place = destination.part().as_os_str().as_encoded_bytes();
        let launch = fingerprint(&Vec::from_iter(place.iter().map(|it| u64::from(*it))));
        let mut parts = Parts {
            first: destination,
            others: Vec::new(),
            first_host: None,
            launch,
            records: 0,
        };
        let failure = match self
            .sources
            .all
            .iter()
            .try_for_each(|it| parts.read(it, options))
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
