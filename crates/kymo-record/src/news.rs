//! What the threads that observe the program tell the thread that stores. Ids are the system's.

use std::sync::Arc;

use kymo_devices::metrics::{DeviceEvent, DeviceQueue};
use kymo_linux::event_queue::EventQueue;
use kymo_sampler::{SamplerEvent, SamplerQueue};
use kymo_store::{Category, Counter, DeviceId, LocationId, NameId, Sample, Span, Stack};
use kymo_symbols::SourceFrame;

use kymo_linux::proc::Task;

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
pub struct Mailbox {
    own: EventQueue<News>,
    pub sampler: SamplerQueue,
    pub devices: DeviceQueue,
}

impl Mailbox {
    /// Leaves `news` empty.
    pub fn post(&self, news: &mut Vec<News>) {
        self.own.append(news);
    }

    pub fn gap(&self, message: String) {
        self.own.push(News::Gap(message));
    }

    pub fn is_full(&self) -> bool {
        self.own.is_full()
    }

    pub fn collect(&self) -> Vec<News> {
        // The sampler's events come first, as they define the processes that readings refer to.
        let own = self.own.take_all();
        let mut all = Vec::from_iter(self.sampler.take_all().into_iter().map(News::from));
        all.extend(self.devices.take_all().into_iter().map(News::from));
        all.extend(own);
        all
    }
}

impl From<DeviceEvent> for News {
    fn from(event: DeviceEvent) -> Self {
        match event {
            DeviceEvent::Reading {
                counter,
                device,
                time,
                value,
            } => Self::Reading {
                counter,
                subject: Subject::Device(device),
                time: time.0,
                value,
            },
            DeviceEvent::Gap(gap) => Self::Gap(gap.text),
        }
    }
}

impl From<SamplerEvent> for News {
    fn from(event: SamplerEvent) -> Self {
        match event {
            SamplerEvent::Reading {
                counter,
                task,
                time,
                value,
            } => Self::Reading {
                counter,
                subject: Subject::Thread(task),
                time,
                value,
            },
            SamplerEvent::ProcessStart {
                pid,
                parent_pid,
                time,
            } => Self::ProcessStart {
                pid,
                parent_pid,
                time,
            },
            SamplerEvent::Exec {
                pid,
                name,
                arguments,
                time,
            } => Self::Exec {
                pid,
                name,
                arguments,
                time,
            },
            SamplerEvent::ProcessEnd { pid, time } => Self::ProcessEnd { pid, time },
            SamplerEvent::ThreadStart { task, name, time } => {
                Self::ThreadStart { task, name, time }
            }
            SamplerEvent::ThreadName { task, name } => Self::ThreadName { task, name },
            SamplerEvent::ThreadEnd { task, name, time } => Self::ThreadEnd { task, name, time },
            SamplerEvent::Location(module, address) => Self::Location(module, address),
            SamplerEvent::Frames(location, frames) => Self::Frames(location, frames),
            SamplerEvent::PythonFrame(location, frame) => Self::PythonFrame(location, frame),
            SamplerEvent::Path(stack) => Self::Path(stack),
            SamplerEvent::Sample(pid, sample) => Self::Sample(pid, sample),
            SamplerEvent::Span(pid, span) => Self::Span(pid, span),
            SamplerEvent::LaunchStack { pid, key, stack } => Self::LaunchStack { pid, key, stack },
            SamplerEvent::LostSamples(count) => Self::LostSamples(count),
            SamplerEvent::Gap(gap) => Self::Gap(gap.text),
            SamplerEvent::Horizon(time) => Self::Horizon(time),
            SamplerEvent::Synced(number) => Self::Synced(number),
        }
    }
}
