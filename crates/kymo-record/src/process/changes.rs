//! [`ProcessChange`]: what the table of profiled processes announces to the *sources*, each of which
//! records one kind of data.

use std::path::PathBuf;

/// Something that has happened to a profiled process.
pub enum ProcessChange {
    /// A process has become known.
    Added {
        pid: u32,
        /// Whether it is the process that Kymo has launched or attached to.
        is_root: bool,
    },
    /// Kymo's library in a process has announced the program that this now runs.
    ImageStarted(ImageStart),
    /// A process runs a program that has not loaded Kymo's library, and perhaps never will.
    ProgramWithoutAgent {
        executable: PathBuf,
        /// Whether the process belongs to a rank of a parallel job.
        is_rank: bool,
    },
}

/// The start of an *image*, which is one process from its start or an `exec` to the next or its end.
pub struct ImageStart {
    /// The process, by its system id.
    pub pid: u32,
    pub time: u64,
    pub executable: PathBuf,
    /// The system id of the process that this one is a fork of.
    pub forked_from: Option<u32>,

    /// Whether the image has ring buffers. One without is idle, and has no patches either.
    pub has_rings: bool,
    /// Whether the process's environment gives it a rank in a parallel job.
    pub is_rank: bool,
    /// How much of the process's address space is shared with the recorder.
    pub shared_bytes: u64,
}
