//! [`Poller`]: the thread that reads the counters of the profiled processes and of the machine.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kymo_linux::claim::Claim;
use kymo_linux::event_queue::EventQueue;

use super::machine::MachineCounters;
use super::process::ProcessCounters;
use super::readings::{Baseline, CounterReading};

/// The pause between readings doubles from the first to the usual, so that short programs get some too.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const USUAL_PAUSE: Duration = Duration::from_millis(100);
/// A pause is at least this many times as long as the reading took, up to [`MAX_FORCED_PAUSE`].
const PAUSE_FACTOR: u32 = 30;
const MAX_FORCED_PAUSE: Duration = Duration::from_secs(1);

/// What to poll, and how often.
pub struct PollerSettings {
    /// The time between readings, if the user has set it.
    pub period: Option<Duration>,
    /// The CPUs whose frequencies are wanted one by one.
    pub single_cpus: Vec<u32>,
    /// The id of the parallel job's launch. Of its recorders on one host, one reads the machine's counters.
    pub launch: Option<u64>,
}

/// Commands wait for the next reading. Waking the thread for each would slow a program that forks often.
enum Command {
    Watch {
        pid: u32,
        counters: Box<ProcessCounters>,
    },
    SharedBytes {
        pid: u32,
        bytes: u64,
    },
    FinalUsage {
        pid: u32,
        usage: Box<libc::rusage>,
    },
}

/// The handle on the polling thread.
pub struct Poller {
    commands: Sender<Command>,
    /// Dropping this asks for the last reading.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Poller {
    /// Starts the thread, which adds its readings to `queue`.
    pub fn start(settings: PollerSettings, queue: EventQueue<CounterReading>) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let (running, ending) = mpsc::channel();
        let builder = thread::Builder::new().name("kymo-counters".into());
        let thread = builder.spawn(move || poll(settings, &inbox, &ending, &queue))?;
        Ok(Self {
            commands,
            running,
            thread,
        })
    }

    /// Has a process polled until it is gone.
    pub fn watch(&self, pid: u32, baseline: Baseline) {
        let counters = Box::new(ProcessCounters::new(pid, baseline));
        let _ = self.commands.send(Command::Watch { pid, counters });
    }

    /// Says how much of a process's address space is Kymo's, and so does not count as the program's.
    pub fn set_shared_bytes(&self, pid: u32, bytes: u64) {
        let _ = self.commands.send(Command::SharedBytes { pid, bytes });
    }

    /// Passes on the kernel's totals for a process that has ended.
    pub fn set_final_usage(&self, pid: u32, usage: libc::rusage) {
        let _ = self.commands.send(Command::FinalUsage {
            pid,
            usage: Box::new(usage),
        });
    }

    /// Returns once the last readings are in the queue.
    pub fn finish(self) {
        drop(self.running);
        let _ = self.thread.join();
    }
}

/// All that is polled.
struct Watched {
    /// The machine's counters, unless another recorder reads those.
    machine: Option<MachineCounters>,
    processes: BTreeMap<u32, Box<ProcessCounters>>,
}

impl Watched {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Watch { pid, counters } => {
                if let Some(machine) = &mut self.machine {
                    machine.note_process(pid);
                }
                self.processes.insert(pid, counters);
            }
            Command::SharedBytes { pid, bytes } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.shared_bytes = Some(bytes);
                }
            }
            Command::FinalUsage { pid, usage } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.final_usage = Some(usage);
                }
            }
        }
    }

    fn read(&mut self, is_last: bool, queue: &EventQueue<CounterReading>) {
        let mut readings = Vec::new();
        self.processes
            .retain(|_, process| process.read(&mut readings));
        if let Some(machine) = &mut self.machine {
            machine.read(is_last, &mut readings);
        }
        queue.append(&mut readings);
    }
}

fn poll(
    settings: PollerSettings,
    inbox: &Receiver<Command>,
    ending: &Receiver<()>,
    queue: &EventQueue<CounterReading>,
) {
    let claim = Claim::of("machine", settings.launch);
    let machine = claim
        .as_ref()
        .map(|_| MachineCounters::new(settings.single_cpus));
    let mut watched = Watched {
        machine,
        processes: BTreeMap::new(),
    };
    let mut pause = settings.period.unwrap_or(FIRST_PAUSE);
    let mut wait = Duration::ZERO;
    loop {
        let is_last = ending.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
        for command in inbox.try_iter() {
            watched.obey(command);
        }
        let began = Instant::now();
        if is_last || !queue.is_full() {
            watched.read(is_last, queue);
        }
        if is_last {
            return;
        }
        wait = pause.max((began.elapsed() * PAUSE_FACTOR).min(MAX_FORCED_PAUSE));
        pause = settings.period.unwrap_or(USUAL_PAUSE.min(pause * 2));
    }
}
