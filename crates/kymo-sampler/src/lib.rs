//! Samples stacks from outside the program, on and off the CPU.
//!
//! It has a thread of its own, so that slow storage does not overflow the kernel's rings.

#![allow(missing_docs)]

mod alarms;
mod blocked;
mod choice;
mod events;
mod main_loop;
mod memory;
mod observer;
mod plan;
mod polling;
mod python;
mod stacks;
mod threads;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alarms::Alarms;
pub use blocked::position;
pub use choice::ThreadChoice;
use kymo_abi::python::Activation;
use main_loop::Rounds;
pub use memory::read_memory;
pub use plan::{Plan, Request};
use rustix::event::{EventfdFlags, eventfd};
pub use stacks::address_space::Trampolines;

pub use events::{SamplerEvent, SamplerQueue};
use kymo_linux::clock;
use kymo_linux::proc::Task;

/// Launches that may wait to be unwound, each with its stack.
const MAX_LAUNCHES: usize = 256;
/// Samples of timers that may wait to be unwound, each with 16 KiB of its stack.
const MAX_TIMER_SAMPLES: usize = 4096;
/// How long the recorder waits for room among the launches. The program then waits for its ring.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(2);

/// What the sampler learns from the agent.
pub enum Hint {
    /// A process image has started.
    Image {
        pid: u32,
        forked_from: Option<u32>,
    },
    Trampolines(u32, Box<Trampolines>),
    /// The payload of `Message::Sample`, and a ticket as a launch has.
    TimerSample {
        task: Task,
        payload: Vec<u8>,
        _ticket: Arc<()>,
    },
    Launch(Launch),
    /// Whether to stop taking records for a while.
    Rest(bool),
    /// All until now is to be told, and then `SamplerEvent::Synced` with this number.
    Sync(u64),
    /// The recording ends. This comes last, with the CPU time of the whole command if that is known.
    Stop(Option<u64>),
}

/// A stack from which GPU work was launched.
pub struct Launch {
    task: Task,
    key: u64,
    /// The registers, and then the stack.
    state: Vec<u8>,
    frames: Vec<Activation>,
    /// Its copies count the launches that wait.
    _ticket: Arc<()>,
}

/// The way to the sampler, from any thread. It leads nowhere if there is no sampler.
#[derive(Clone, Default)]
pub struct Hints {
    way: Option<(HintSender, Arc<OwnedFd>)>,
    tickets: Arc<()>,
    timer_tickets: Arc<()>,
    /// Whether the last wait for room was in vain.
    is_stuck: bool,
}

type HintSender = mpsc::Sender<(u64, Hint)>;

impl Hints {
    pub fn lead_somewhere(&self) -> bool {
        self.way.is_some()
    }

    pub fn send(&self, time: u64, hint: impl FnOnce() -> Hint) {
        self.way
            .as_ref()
            .inspect(|(sender, _)| _ = sender.send((time, hint())));
    }

    /// Says whether there is a sampler.
    fn send_at_once(&self, hint: Hint) -> bool {
        self.send(clock::now(), || hint);
        self.wake()
    }

    fn wake(&self) -> bool {
        self.way
            .as_ref()
            .inspect(|(_, bell)| _ = rustix::io::write(&**bell, &1u64.to_ne_bytes()))
            .is_some()
    }

    /// Says whether an answer will come.
    pub fn unwind_launch(
        &mut self,
        time: u64,
        task: Task,
        key: u64,
        (state, frames): (Vec<u8>, Vec<Activation>),
    ) -> bool {
        let (began, is_full) = (Instant::now(), || {
            Arc::strong_count(&self.tickets) > MAX_LAUNCHES
        });
        while is_full() && !self.is_stuck && began.elapsed() < LAUNCH_PATIENCE && self.wake() {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.is_stuck = is_full();
        if !self.is_stuck {
            self.send(time, || {
                Hint::Launch(Launch {
                    task,
                    key,
                    state,
                    frames,
                    _ticket: self.tickets.clone(),
                })
            });
        }
        !self.is_stuck && self.lead_somewhere()
    }

    /// Says whether there was room for it.
    pub fn unwind_sample(&self, time: u64, task: Task, payload: &[u8]) -> bool {
        let has_room = Arc::strong_count(&self.timer_tickets) <= MAX_TIMER_SAMPLES;
        if has_room {
            self.send(time, || Hint::TimerSample {
                task,
                payload: payload.into(),
                _ticket: self.timer_tickets.clone(),
            });
        }
        has_room
    }

    pub fn rest(&self, is_resting: bool) {
        self.send_at_once(Hint::Rest(is_resting));
    }

    /// Says whether an answer will come.
    pub fn sync(&self, number: u64) -> bool {
        self.send_at_once(Hint::Sync(number))
    }
}

pub struct Sampler {
    pub hints: Hints,
    thread: JoinHandle<()>,
}

impl Sampler {
    /// Follows the process `pid`. One that was launched has the agent at `agent`.
    pub fn start(
        plan: Plan,
        choice: Option<ThreadChoice>,
        (pid, agent): (u32, Option<PathBuf>),
        mailbox: SamplerQueue,
    ) -> io::Result<Self> {
        let ((sender, hints), bell) = (
            mpsc::channel(),
            Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
        );
        let alarms = Alarms::new(bell.clone(), plan.session.as_ref())?;
        let naming = stacks::symbolizer::Naming::start(mailbox.clone())?;
        let thread = std::thread::Builder::new()
            .name("kymo-sampler".into())
            .spawn(move || {
                Rounds::new(plan, choice, (pid, agent), hints, alarms).run(naming, &mailbox);
            })?;
        Ok(Self {
            hints: Hints {
                way: Some((sender, bell)),
                ..Hints::default()
            },
            thread,
        })
    }

    /// Returns once everything until now has been posted. `cpu_time` is that of the whole command.
    pub fn finish(self, cpu_time: Option<u64>, mailbox: &SamplerQueue) {
        self.hints.send_at_once(Hint::Stop(cpu_time));
        if self.thread.join().is_err() {
            mailbox.push(SamplerEvent::Gap(
                "Sampling ended early, through a fault in Kymo. Please report it".into(),
            ));
        }
    }
}
