//! What the sampler tells the thread that stores the run. Ids are the system's.

use std::sync::Arc;

use kymo_linux::proc::Task;
use kymo_store::{Counter, LocationId, Sample, Span, Stack};
use kymo_symbols::SourceFrame;

pub enum SamplerEvent {
    ProcessStart {
        pid: u32,
        parent_pid: u32,
        time: u64,
    },
    /// `arguments` is empty if the process was gone before they could be read.
    Exec {
        pid: u32,
        name: String,
        arguments: Vec<String>,
        time: u64,
    },
    ProcessEnd {
        pid: u32,
        time: u64,
    },
    ThreadStart {
        task: Task,
        name: String,
        time: u64,
    },
    ThreadName {
        task: Task,
        name: String,
    },
    ThreadEnd {
        task: Task,
        name: String,
        time: u64,
    },
    /// The next location, by its module and address.
    Location(Arc<str>, u64),
    Frames(LocationId, Vec<SourceFrame>),
    PythonFrame(LocationId, SourceFrame),
    /// The next path.
    Path(Stack),
    /// With the pid.
    Sample(u32, Sample),
    Span(u32, Span),
    /// The answer to each `Hint::Launch`.
    LaunchStack {
        pid: u32,
        key: u64,
        stack: Option<Stack>,
    },
    Reading {
        counter: Arc<Counter>,
        task: Task,
        time: u64,
        value: f64,
    },
    LostSamples(u64),
    Gap(String),
    /// All that threads did before this time has been told.
    Horizon(u64),
    /// The same, with the names, for the sync of this number.
    Synced(u64),
}

pub type SamplerQueue = kymo_linux::event_queue::EventQueue<SamplerEvent>;
