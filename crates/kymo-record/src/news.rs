//! What the threads that observe the program tell the thread that stores. Ids are the system's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kymo_store::{Category, Counter, DeviceId, LocationId, NameId, Sample, Span, Stack};
use kymo_symbols::SourceFrame;

use crate::proc::Task;

/// Past this, observers pause, so that slow storage costs samples and not memory.
const MAX_WAITING: usize = 400_000;

pub enum News {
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
        subject: Subject,
        time: u64,
        value: f64,
    },
    BetterName {
        name: NameId,
        category: Category,
        text: String,
    },
    Trial(kymo_store::TrialStep),
    LostSamples(u64),
    Gap(String),
    /// All that threads did before this time has been told.
    Horizon(u64),
    /// The same, with the names, for the sync of this number.
    Synced(u64),
}

#[derive(Clone, Copy)]
pub enum Subject {
    Host,
    Process(u32),
    Thread(Task),
    Device(DeviceId),
}

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Vec<News>>>);

impl Mailbox {
    fn waiting(&self) -> MutexGuard<'_, Vec<News>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leaves `news` empty.
    pub fn post(&self, news: &mut Vec<News>) {
        self.waiting().append(news);
    }

    pub fn gap(&self, message: String) {
        self.waiting().push(News::Gap(message));
    }

    pub fn is_full(&self) -> bool {
        self.waiting().len() > MAX_WAITING
    }

    pub fn collect(&self) -> Vec<News> {
        std::mem::take(&mut self.waiting())
    }
}
