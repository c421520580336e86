//! Samples stacks from outside the program, on and off the CPU.
//!
//! It has a thread of its own, so that slow storage does not overflow the kernel's rings.

mod blocked;
mod choice;
mod jit;
mod memory;
mod modules;
mod naming;
mod observer;
mod paths;
mod plan;
mod polling;
mod rounds;
mod space;
mod states;
mod unwinder;
mod walk;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub use blocked::position;
pub use choice::ThreadChoice;
pub use memory::read_memory;
pub use plan::Plan;
use rounds::Rounds;
use rustix::event::{EventfdFlags, eventfd};
pub use space::Trampolines;

use crate::clock;
use crate::news::Mailbox;
use crate::proc::Task;

/// What the sampler learns from the agent.
pub enum Hint {
    /// A process image has started.
    Image {
        pid: u32,
        is_fork: bool,
    },
    Trampolines(u32, Box<Trampolines>),
    /// The payload of `Message::Sample`.
    TimerSample(Task, Vec<u8>),
    /// The recording ends. This comes last.
    Stop,
}

/// The way to the sampler, from any thread. It leads nowhere if there is no sampler.
#[derive(Clone, Default)]
pub struct Hints(Option<mpsc::Sender<(u64, Hint)>>);

impl Hints {
    pub fn send(&self, time: u64, hint: impl FnOnce() -> Hint) {
        self.0.as_ref().inspect(|sender| _ = sender.send((time, hint())));
    }
}

pub struct Sampler {
    pub hints: Hints,
    bell: Arc<OwnedFd>,
    thread: JoinHandle<()>,
}

impl Sampler {
    /// Follows the process `pid`. One that was launched has the agent at `agent`.
    pub fn start(
        plan: Plan,
        choice: Option<ThreadChoice>,
        (pid, agent): (u32, Option<PathBuf>),
        mailbox: Mailbox,
    ) -> io::Result<Self> {
        modules::survive_shrinking_files();
        let ((sender, hints), bell) =
            (mpsc::channel(), Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?));
        let alarms = rounds::alarms(&bell, plan.session.as_ref())?;
        let naming = naming::Naming::start(mailbox.clone())?;
        let thread = std::thread::Builder::new().name("kymo-sampler".into()).spawn(move || {
            Rounds::new(plan, choice, (pid, agent), hints).run(&alarms, naming, &mailbox);
        })?;
        Ok(Self { hints: Hints(Some(sender)), bell, thread })
    }

    /// Returns once everything until now has been posted.
    pub fn finish(self, mailbox: &Mailbox) {
        self.hints.send(clock::now(), || Hint::Stop);
        let _ = rustix::io::write(&*self.bell, &1u64.to_ne_bytes());
        if self.thread.join().is_err() {
            mailbox.gap("Sampling ended early, through a fault in Kymo. Please report it".into());
        }
    }
}
