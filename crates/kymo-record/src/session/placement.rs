//! Where a recording is written. A *run* is a folder with one *part* for each recorder.
//!
//! With `--spool`, the part is first written to a run of its own on fast local storage, the *spool*, and is
//! moved into the real run at the end.

use std::fs;
use std::path::{Path, PathBuf};

use kymo_config::{Job, Options, expand};
use kymo_linux::{clock, host};
use kymo_store::{Destination, Gap, PartWriter, Result, control_file};

/// The folders of one recorder's part.
pub struct Placement {
    /// The run, and the part in it, where the recording ends up.
    pub home: Destination,
    spool: Option<Destination>,
}

impl Placement {
    /// Creates the folders. `program` is the name that the run gets by default.
    pub fn create(options: &Options, program: &str) -> Result<Self> {
        let home = options.output.create(program, options.force, options.job)?;
        let spool = options
            .spool
            .as_ref()
            .map(|folder| create_spool(folder, &home, options.job));
        match spool.transpose() {
            Ok(spool) => Ok(Self { home, spool }),
            Err(error) => {
                home.abandon();
                Err(error)
            }
        }
    }

    /// Where the part is being written.
    pub fn current(&self) -> &Destination {
        self.spool.as_ref().unwrap_or(&self.home)
    }

    /// The files in which the recorder says how to reach it: in the run, and then in any spool.
    pub fn control_files(&self) -> Vec<PathBuf> {
        let files = [&self.home]
            .into_iter()
            .chain(&self.spool)
            .map(control_file);
        files
            .map(|file| with_real_folder(&file).unwrap_or(file))
            .collect()
    }

    /// Removes the folders again, as the recording could not start.
    pub fn abandon(self) {
        if let Some(spool) = self.spool {
            spool.abandon();
        }
        self.home.abandon();
    }

    /// Moves the part from its spool into the run. Returns a warning if it stays in the spool.
    pub fn bring_home(&self) -> Option<String> {
        let spool = self.spool.as_ref()?;
        let error = self.home.take_from(spool).err()?;
        Some(format!(
            "the recording could not be moved into the run ({error}). It stays in {:?}",
            spool.run()
        ))
    }
}

/// The absolute path of a file that need not exist yet, without links.
fn with_real_folder(file: &Path) -> Option<PathBuf> {
    Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
}

/// Creates a spool in `folder`, and leaves a note of it in the run, in case the recorder is killed.
fn create_spool(folder: &Path, home: &Destination, job: Option<Job>) -> Result<Destination> {
    let folder = std::path::absolute(expand(folder, job)).unwrap_or(folder.into());
    // If this fails, so does the next step, with a better message.
    let _ = fs::create_dir_all(&folder);
    let name = home.part().file_name().unwrap_or_default();
    let spool = Destination::at(&folder.join(name).with_extension("kymo"), false)?;

    let host = host::describe();
    let text = format!(
        "A part is still in its spool, {} on {}. Name that beside this run, or move its part here",
        spool.run().display(),
        host.name
    );
    let mut note = PartWriter::create(home, host, clock::anchor(), u64::MAX)?;
    note.add_gap(Gap::new("part_in_spool", text));
    note.flush();
    Ok(spool)
}
