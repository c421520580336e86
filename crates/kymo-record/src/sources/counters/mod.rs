//! Reads counters from time to time. It has a thread of its own, as some files are slow to read.

pub(crate) mod deltas;
pub(crate) mod machine;
pub(crate) mod process;

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::sources::counters::machine::Machine;
pub use crate::sources::counters::machine::{cpu_frequency, rdma_ports};
use crate::sources::counters::process::ProcessCounters;

use crate::Options;
use crate::news::Mailbox;
use kymo_linux::claim::Claim;

/// The first pause doubles up to the period, so that short programs get readings too.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PERIOD: Duration = Duration::from_millis(100);
/// A pause is at least this many times as long as reading took.
const PAUSE_FACTOR: u32 = 30;

/// These wait for the next reading. Waking the thread for each would slow a program that forks often.
enum Order {
    Watch(u32, Box<ProcessCounters>),
    Reserved(u32, u64),
    /// The kernel's last word on a process that had no children.
    LastUsage(u32, Box<libc::rusage>),
}

/// Whether what a process did before it was watched belongs to the run.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    Counts,
    IsLeftOut,
}

pub struct Poller {
    orders: Sender<Order>,
    /// Dropping it asks for the last reading.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Poller {
    /// Of the recorders of one `launch` on a host, one reads the machine's counters.
    pub fn start(mailbox: Mailbox, launch: Option<u64>, options: &Options) -> io::Result<Self> {
        let (period, single_cpus) = (options.counter_period, options.single_cpus.clone());
        let (orders, inbox) = mpsc::channel();
        let (running, ending) = mpsc::channel();
        let thread = std::thread::Builder::new().name("kymo-counters".into());
        Ok(Self {
            orders,
            running,
            thread: thread.spawn(move || {
                poll(
                    &inbox,
                    &ending,
                    &mailbox,
                    Claim::of("machine", launch),
                    period,
                    single_cpus,
                )
            })?,
        })
    }

    pub fn watch(&self, pid: u32, past: Past) {
        let _ = self
            .orders
            .send(Order::Watch(pid, Box::new(ProcessCounters::new(pid, past))));
    }

    /// Says how much of a process's address space is the agent's.
    pub fn reserved(&self, pid: u32, bytes: u64) {
        let _ = self.orders.send(Order::Reserved(pid, bytes));
    }

    /// Returns once the last readings have been posted.
    pub fn finish(self, usage: Option<(u32, libc::rusage)>) {
        if let Some((pid, usage)) = usage {
            let _ = self.orders.send(Order::LastUsage(pid, Box::new(usage)));
        }
        drop(self.running);
        let _ = self.thread.join();
    }
}

fn poll(
    inbox: &Receiver<Order>,
    ending: &Receiver<()>,
    mailbox: &Mailbox,
    claim: Option<Claim>,
    period: Option<Duration>,
    single_cpus: Vec<u32>,
) {
    let (mut machine, mut processes) = (
        claim.as_ref().map(|_| Machine::new(single_cpus)),
        BTreeMap::new(),
    );
    let (mut pause, mut due, mut news) =
        (period.unwrap_or(FIRST_PAUSE), Instant::now(), Vec::new());
    loop {
        let waited = ending.recv_timeout(due.saturating_duration_since(Instant::now()));
        let is_last = waited != Err(RecvTimeoutError::Timeout);
        for order in inbox.try_iter() {
            match order {
                Order::Watch(pid, counters) => {
                    machine.iter_mut().for_each(|machine| machine.watch(pid));
                    processes.insert(pid, counters);
                }
                Order::Reserved(pid, bytes) => {
                    processes
                        .entry(pid)
                        .and_modify(|process| process.reserved = Some(bytes));
                }
                Order::LastUsage(pid, usage) => {
                    processes
                        .entry(pid)
                        .and_modify(|process| process.last_usage = Some(usage));
                }
            }
        }
        let began = Instant::now();
        if is_last || !mailbox.is_full() {
            processes.retain(|_, process| process.read(&mut news).is_some());
            machine
                .iter_mut()
                .for_each(|it| it.read(is_last, &mut news));
            mailbox.post(&mut news);
        }
        if is_last {
            return;
        }
        due = Instant::now() + pause.max((began.elapsed() * PAUSE_FACTOR).min(PERIOD * 10));
        pause = period.unwrap_or(PERIOD.min(pause * 2));
    }
}
