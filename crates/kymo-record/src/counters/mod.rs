//! Reads counters from time to time. It has a thread of its own, as some files are slow to read.

mod ledger;
mod machine;
mod process;
mod threads;

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use machine::Machine;
pub use machine::{cpu_frequency, rdma_ports};
use process::ProcessCounters;
pub use threads::ThreadCounters;

use crate::Options;
use crate::job::Claim;
use crate::news::Mailbox;

/// The first pause doubles up to the period, so that short programs get readings too.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PERIOD: Duration = Duration::from_millis(100);
/// A pause is at least this many times as long as reading took.
const PAUSE_FACTOR: u32 = 30;

enum Order {
    Watch(u32, Past),
    Reserved(u32, u64),
    /// With the kernel's last word on a process that had no children.
    Finish(Option<(u32, Box<libc::rusage>)>),
}

/// Whether what a process did before it was watched belongs to the run.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    Counts,
    IsLeftOut,
}

pub struct Poller {
    orders: Sender<Order>,
    thread: JoinHandle<()>,
}

impl Poller {
    /// Of the recorders of one `launch` on a host, one reads the machine's counters.
    pub fn start(mailbox: Mailbox, launch: Option<u64>, options: &Options) -> io::Result<Self> {
        let (period, single_cpus) = (options.counter_period, options.single_cpus.clone());
        let (orders, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("kymo-counters".into());
        Ok(Self {
            orders,
            thread: thread.spawn(move || {
                poll(&inbox, &mailbox, Claim::of("machine", launch), period, single_cpus)
            })?,
        })
    }

    pub fn watch(&self, pid: u32, past: Past) {
        let _ = self.orders.send(Order::Watch(pid, past));
    }

    /// Says how much of a process's address space is the agent's.
    pub fn reserved(&self, pid: u32, bytes: u64) {
        let _ = self.orders.send(Order::Reserved(pid, bytes));
    }

    /// Returns once the last readings have been posted.
    pub fn finish(self, usage: Option<(u32, libc::rusage)>) {
        let _ = self.orders.send(Order::Finish(usage.map(|(pid, it)| (pid, it.into()))));
        let _ = self.thread.join();
    }
}

fn poll(
    inbox: &Receiver<Order>,
    mailbox: &Mailbox,
    claim: Option<Claim>,
    period: Option<Duration>,
    single_cpus: Vec<u32>,
) {
    let (mut machine, mut processes) =
        (claim.as_ref().map(|_| Machine::new(single_cpus)), BTreeMap::new());
    let (mut pause, mut due, mut news) =
        (period.unwrap_or(FIRST_PAUSE), Instant::now(), Vec::new());
    loop {
        let mut is_last = false;
        match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(Order::Watch(pid, past)) => {
                _ = processes.insert(pid, ProcessCounters::new(pid, past))
            }
            Ok(Order::Reserved(pid, bytes)) => {
                _ = processes.entry(pid).and_modify(|it| it.reserved = Some(bytes))
            }
            Ok(Order::Finish(usage)) => {
                is_last = true;
                if let Some((pid, usage)) = usage {
                    processes.entry(pid).and_modify(|it| it.last_usage = Some(usage));
                }
            }
            Err(error) => is_last = error == mpsc::RecvTimeoutError::Disconnected,
        }
        let began = Instant::now();
        if !is_last && began < due {
            continue;
        }
        if is_last || !mailbox.is_full() {
            processes.retain(|_, process| process.read(&mut news).is_some());
            machine.iter_mut().for_each(|it| it.read(is_last, &mut news));
            mailbox.post(&mut news);
        }
        if is_last {
            return;
        }
        due = Instant::now() + pause.max((began.elapsed() * PAUSE_FACTOR).min(PERIOD * 10));
        pause = period.unwrap_or(PERIOD.min(pause * 2));
    }
}
