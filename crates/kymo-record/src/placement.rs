//! Where a recording goes: the run's name, the part in it, and perhaps a spool on the way.

use std::path::{Path, PathBuf};

use kymo_store::{Destination, PartWriter, Result};

use kymo_config::{Job, Options, expand};
use kymo_linux::clock;
use kymo_linux::host;

pub struct Placement {
    pub home: Destination,
    spool: Option<Destination>,
}

impl Placement {
    pub fn new(options: &Options, program: &str) -> Result<Self> {
        let home = options.output.make(program, options.force, options.job)?;
        match options
            .spool
            .as_ref()
            .map(|folder| spool(folder, &home, options.job))
            .transpose()
        {
            Ok(spool) => Ok(Self { home, spool }),
            Err(error) => {
                home.abandon();
                Err(error)
            }
        }
    }

    /// Where the part is written.
    pub fn current(&self) -> &Destination {
        self.spool.as_ref().unwrap_or(&self.home)
    }

    /// Where the recorder says how to reach it: in the run, and in the spool if there is one.
    pub fn control_files(&self) -> Vec<PathBuf> {
        let files = [&self.home]
            .into_iter()
            .chain(&self.spool)
            .map(kymo_store::control_file);
        let real =
            |file: PathBuf| Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
        files
            .map(|file| real(file.clone()).unwrap_or(file))
            .collect()
    }

    pub fn abandon(self) {
        self.spool
            .into_iter()
            .chain([self.home])
            .for_each(Destination::abandon);
    }

    /// Returns a warning if the part stays in the spool.
    pub fn bring_home(&self) -> Option<String> {
        let spool = self.spool.as_ref()?;
        let error = self.home.take_from(spool).err()?;
        Some(format!(
            "the recording could not be moved into the run ({error}). It stays in {:?}",
            spool.run()
        ))
    }
}

/// Leaves word at home, for the case that the recorder is killed.
fn spool(folder: &Path, home: &Destination, job: Option<Job>) -> Result<Destination> {
    let folder = std::path::absolute(expand(folder, job)).unwrap_or(folder.into());
    let _ = std::fs::create_dir_all(&folder);
    let spool = Destination::at(
        &folder
            .join(home.part().file_name().unwrap_or_default())
            .with_extension("kymo"),
        false,
    )?;
    let (host, path) = (host::describe(), spool.run().display());
    let gap = format!(
        "A part is still in its spool, {path} on {}. Name that beside this run, or move its part here",
        host.name
    );
    let mut word = PartWriter::create(home, host, clock::anchor(), u64::MAX)?;
    word.gap(gap);
    word.flush();
    Ok(spool)
}
