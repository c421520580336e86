//! How other threads of the `kymo` process talk to the sampler's thread.
//!
//! Some commands control the sampler. Others pass on what only the *agent*, Kymo's library inside the
//! profiled process, knows: code that it generates, and stacks that it has copied for unwinding.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use kymo_abi::python::Activation;
use kymo_linux::clock;
use kymo_linux::proc::Task;

use crate::stacks::address_space::Trampolines;

/// The most GPU launches that may wait to be unwound, each with its stack.
const MAX_LAUNCHES: usize = 256;
/// The most timer samples that may wait to be unwound, each with 16 KiB of its stack.
const MAX_TIMER_SAMPLES: usize = 4096;
/// How long a sender waits for room among the launches. The program is held up meanwhile.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(2);

/// A message to the sampler's thread.
pub enum SamplerCommand {
    /// A process has been forked or has called `exec`. This matters where perf does not report that.
    Image {
        /// The process.
        pid: u32,
        /// Its parent, if it was forked.
        forked_from: Option<u32>,
    },
    /// The process with this id is about to load generated code, through which stacks must unwind.
    Trampolines(u32, Box<Trampolines>),
    /// The agent has sampled a thread with a timer, as perf is refused.
    TimerSample(TimerSample),
    /// The stack from which GPU work was launched is to be unwound.
    Launch(Launch),
    /// Sampling is to pause, or to resume.
    Pause(bool),
    /// All events until now are to be queued, and then `SamplerEvent::Synced` with this number.
    Sync(u64),
    /// The recording ends. This comes last, with the CPU time of the whole command if that is known.
    Stop(Option<u64>),
}

/// A command, and the time at which it takes effect among the kernel's records.
pub struct TimedCommand {
    pub time: u64,
    pub command: SamplerCommand,
}

/// A sample that the agent has taken.
pub struct TimerSample {
    pub(crate) task: Task,
    /// The agent's message, which `agent_samples` decodes.
    pub(crate) payload: Vec<u8>,
    _ticket: Ticket,
}

/// A stack from which GPU work was launched.
pub struct Launch {
    pub(crate) task: Task,
    /// The sender's number for this stack, which the answer repeats.
    pub(crate) key: u64,
    /// The thread's registers, followed by a copy of its stack.
    pub(crate) state: Vec<u8>,
    pub(crate) python_frames: Vec<Activation>,
    _ticket: Ticket,
}

/// Counts the commands of one kind that wait. Each holds a clone, so the count falls when the sampler
/// drops a command.
#[derive(Clone, Default)]
struct Ticket(Arc<()>);

impl Ticket {
    fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

#[derive(Clone)]
struct Channel {
    sender: mpsc::Sender<TimedCommand>,
    /// An `eventfd` that ends the sampler's pause.
    bell: Arc<OwnedFd>,
}

/// Sends commands to the sampler, from any thread. The default handle has no sampler, and drops them.
#[derive(Clone, Default)]
pub struct SamplerHandle {
    channel: Option<Channel>,
    launch_ticket: Ticket,
    timer_ticket: Ticket,
    /// Whether the last wait for room among the launches was in vain. The next one is then skipped.
    is_stuck: bool,
}

impl SamplerHandle {
    pub(crate) fn new(sender: mpsc::Sender<TimedCommand>, bell: Arc<OwnedFd>) -> Self {
        Self {
            channel: Some(Channel { sender, bell }),
            ..Self::default()
        }
    }

    /// Whether there is a sampler to send to.
    pub fn has_sampler(&self) -> bool {
        self.channel.is_some()
    }

    /// Sends a command for the sampler's next round. It is built only if there is a sampler.
    pub fn send(&self, time: u64, command: impl FnOnce() -> SamplerCommand) {
        if let Some(channel) = &self.channel {
            let command = command();
            let _ = channel.sender.send(TimedCommand { time, command });
        }
    }

    /// Sends a command and wakes the sampler. Returns whether there is one.
    pub(crate) fn send_at_once(&self, command: SamplerCommand) -> bool {
        self.send(clock::now(), || command);
        self.wake();
        self.has_sampler()
    }

    fn wake(&self) {
        if let Some(channel) = &self.channel {
            let _ = rustix::io::write(&*channel.bell, &1u64.to_ne_bytes());
        }
    }

    /// Asks for the stack of a GPU launch, given the thread's registers and stack and its Python
    /// frames. Returns whether a `SamplerEvent::LaunchStack` with this `key` will come.
    pub fn unwind_launch(
        &mut self,
        time: u64,
        task: Task,
        key: u64,
        state: Vec<u8>,
        python_frames: Vec<Activation>,
    ) -> bool {
        if !self.has_sampler() {
            return false;
        }
        let began = Instant::now();
        let is_full = || self.launch_ticket.holders() > MAX_LAUNCHES;
        while is_full() && !self.is_stuck && began.elapsed() < LAUNCH_TIMEOUT {
            self.wake();
            std::thread::sleep(Duration::from_micros(200));
        }
        self.is_stuck = is_full();
        if self.is_stuck {
            return false;
        }
        let _ticket = self.launch_ticket.clone();
        self.send(time, || {
            SamplerCommand::Launch(Launch {
                task,
                key,
                state,
                python_frames,
                _ticket,
            })
        });
        true
    }

    /// Passes on a sample that the agent has taken. Returns whether there was room for it.
    pub fn unwind_sample(&self, time: u64, task: Task, payload: &[u8]) -> bool {
        if self.timer_ticket.holders() > MAX_TIMER_SAMPLES {
            return false;
        }
        self.send(time, || {
            SamplerCommand::TimerSample(TimerSample {
                task,
                payload: payload.into(),
                _ticket: self.timer_ticket.clone(),
            })
        });
        true
    }

    /// Pauses or resumes sampling, as outside a recording window.
    pub fn set_paused(&self, is_paused: bool) {
        self.send_at_once(SamplerCommand::Pause(is_paused));
    }

    /// Asks for all events until now. Returns whether `SamplerEvent::Synced` will come after them.
    pub fn sync(&self, number: u64) -> bool {
        self.send_at_once(SamplerCommand::Sync(number))
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    #[test]
    fn timer_samples_are_refused_while_too_many_wait() {
        let (sender, receiver) = mpsc::channel();
        let handle = SamplerHandle::new(sender, eventfd(0, EventfdFlags::CLOEXEC).unwrap().into());
        let send = || handle.unwind_sample(0, Task::main(1), &[]);
        let accepted = (0..2 * MAX_TIMER_SAMPLES).filter(|_| send()).count();
        assert_eq!(accepted, MAX_TIMER_SAMPLES);
        drop(receiver.recv());
        assert!(send());
    }

    #[test]
    fn no_answer_is_promised_without_a_sampler() {
        let mut handle = SamplerHandle::default();
        assert!(!handle.sync(1));
        assert!(!handle.unwind_launch(0, Task::main(1), 7, Vec::new(), Vec::new()));
    }
}
