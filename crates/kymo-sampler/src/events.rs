//! What the sampler tells the thread that stores the recording.
//!
//! Process and thread ids are the system's, also in the `thread` field of a `Sample` or a `Span`. The
//! storing thread replaces them with the recording's own. Locations and call paths are numbered in the
//! order in which they are announced here.

use std::sync::Arc;

use kymo_linux::event_queue::EventQueue;
use kymo_linux::proc::Task;
use kymo_store::{Counter, Gap, LocationId, Sample, Stack, StateSpan};
use kymo_symbols::SourceFrame;

/// The queue into which the sampler puts its events.
pub type SamplerQueue = EventQueue<SamplerEvent>;

/// One thing that the sampler has seen or worked out.
#[expect(missing_docs, reason = "the variants' comments describe their fields")]
pub enum SamplerEvent {
    /// A process has been forked, or first seen. `parent_pid` is zero if the parent is not known.
    ProcessStart {
        pid: u32,
        parent_pid: u32,
        time: u64,
    },
    /// A process has called `exec`. `arguments` is empty if it was gone before they could be read.
    Exec {
        pid: u32,
        name: String,
        arguments: Vec<String>,
        time: u64,
    },
    /// The last thread of a process has ended.
    ProcessEnd { pid: u32, time: u64 },
    /// A thread has been created, or first seen.
    ThreadStart { task: Task, name: String, time: u64 },
    /// A thread has got a new name.
    ThreadName { task: Task, name: String },
    /// A thread has ended, under this name.
    ThreadEnd { task: Task, name: String, time: u64 },
    /// Defines the next location, by its module and its address there.
    Location(Arc<str>, u64),
    /// The function and line of a native location, with the inlined ones, once they have been found.
    Frames(LocationId, Vec<SourceFrame>),
    /// The function and line of a location in Python code.
    PythonFrame(LocationId, SourceFrame),
    /// Defines the next call path, as a location below a path that is known.
    Path(Stack),
    /// A sample in the process with this id.
    Sample(u32, Sample),
    /// A time in which a thread of the process with this id ran, or waited.
    Span(u32, StateSpan),
    /// The answer to a request to unwind the stack of a GPU launch, with the request's `key`.
    LaunchStack {
        pid: u32,
        key: u64,
        stack: Option<Stack>,
    },
    /// How much a thread's hardware counter has grown since its last reading.
    Reading {
        counter: Arc<Counter>,
        task: Task,
        time: u64,
        value: f64,
    },
    /// This many samples or switches were lost.
    LostSamples(u64),
    /// Data is missing, for a reason that the user should hear.
    Gap(Gap),
    /// All that threads did before this time has been queued.
    Horizon(u64),
    /// The answer to the sync of this number: all earlier events, and their names, have been queued.
    Synced(u64),
}
