//! Records the counters that the kernel keeps anyway, such as each process's CPU time and memory, and the
//! machine's network traffic. A thread of its own polls them, as some files are slow to read.

pub mod machine;
mod poller;
mod process;
mod readings;

use std::time::Duration;

use kymo_config::Options;
use kymo_linux::event_queue::EventQueue;
use kymo_store::Owner;

use super::source::{Flush, Source, Start, thread_failed};
use crate::process::changes::ProcessChange;
use crate::process::table::Processes;
use crate::process::target::CommandExit;
use crate::recording::Recording;
use poller::{Poller, PollerSettings};
use readings::{Baseline, CounterReading, Subject};

/// The source of the kernel's counters.
pub struct CounterSource {
    /// The time between readings, if the user has set it.
    period: Option<Duration>,
    /// The CPUs whose frequencies are wanted one by one.
    single_cpus: Vec<u32>,
    /// The id of the parallel job's launch, if this recorder is part of one.
    launch: Option<u64>,
    /// The process that Kymo has launched or attached to.
    root_pid: u32,
    is_attached: bool,
    poller: Option<Poller>,
    queue: EventQueue<CounterReading>,
    fetched: Vec<CounterReading>,
    /// Is set when the last readings are due.
    stop: Option<Stop>,
}

struct Stop {
    exit: Option<CommandExit>,
}

impl CounterSource {
    /// A source that polls nothing yet.
    pub fn new(options: &Options) -> Self {
        Self {
            period: options.counter_period,
            single_cpus: options.single_cpus.clone(),
            launch: options.job.map(|job| job.id),
            root_pid: 0,
            is_attached: false,
            poller: None,
            queue: EventQueue::default(),
            fetched: Vec::new(),
            stop: None,
        }
    }
}

impl Source for CounterSource {
    fn start(&mut self, start: &Start, recording: &mut Recording) {
        (self.root_pid, self.is_attached) = (start.pid, start.is_attached);
        let settings = PollerSettings {
            period: self.period,
            single_cpus: self.single_cpus.clone(),
            launch: self.launch,
        };
        match Poller::start(settings, self.queue.clone()) {
            Ok(poller) => self.poller = Some(poller),
            Err(error) => recording.part.add_gap(thread_failed("Counters", &error)),
        }
    }

    fn process_changed(&mut self, change: &ProcessChange, _: &mut Recording) {
        let Some(poller) = &self.poller else {
            return;
        };
        match *change {
            ProcessChange::Added { pid, is_root } => {
                let has_unrecorded_past = is_root && self.is_attached;
                poller.watch(
                    pid,
                    if has_unrecorded_past {
                        Baseline::FirstReading
                    } else {
                        Baseline::Zero
                    },
                );
            }
            ProcessChange::ImageStarted(ref image) => {
                poller.set_shared_bytes(image.pid, image.shared_bytes)
            }
            ProcessChange::ProgramWithoutAgent { .. } => {}
        }
    }

    fn fetch_events(&mut self) {
        self.fetched = self.queue.take_all();
    }

    fn store_events(&mut self, processes: &mut Processes, recording: &mut Recording) {
        // The last readings have waited until now, when the sampler has told of all processes.
        if let Some(Stop { exit }) = self.stop.take()
            && let Some(poller) = self.poller.take()
        {
            // A command's usage includes its children's, so it is the process's own only if it had none.
            if let Some(exit) = exit.filter(|_| processes.count() == 1) {
                poller.set_final_usage(self.root_pid, exit.usage);
            }
            poller.finish();
            self.fetched.extend(self.queue.take_all());
        }
        for CounterReading {
            counter,
            subject,
            time,
            value,
        } in self.fetched.drain(..)
        {
            let owner = match subject {
                Subject::Host => Some(Owner::Host(0)),
                Subject::Process(pid) => {
                    processes.get(pid).map(|process| Owner::Process(process.id))
                }
            };
            if let Some(owner) = owner {
                recording.add_reading(&counter, owner, time, value);
            }
        }
    }

    fn flush(&mut self, _: Flush, processes: &Processes, _: &mut Recording) {
        // The ring buffers grow as they are written.
        if let Some(poller) = &self.poller {
            for process in processes
                .running()
                .filter(|process| process.image.is_some())
            {
                poller.set_shared_bytes(process.record.pid, process.shared_bytes());
            }
        }
    }

    fn stop(&mut self, exit: Option<CommandExit>, _: &mut Recording) {
        self.stop = Some(Stop { exit });
    }
}
