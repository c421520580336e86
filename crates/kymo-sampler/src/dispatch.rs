//! Passes the commands that carry data from the profiled process on to the [`Observer`].
//!
//! Where perf does not report forks and execs, because it is refused or paused, those commands are
//! turned into the records that perf would have given.

use kymo_linux::clock;
use kymo_linux::perf::{Record, RecordKind};
use kymo_linux::proc::Task;

use crate::agent_samples::{thread_state, timer_sample};
use crate::commands::{Launch, SamplerCommand, TimedCommand};
use crate::observer::Observer;
use crate::polling::{self, Polling};
use crate::stacks::unwinder::ThreadSnapshot;

/// The receiver of records and commands. It is apart from the perf session, so that it can be changed
/// while the session lends out a record.
pub struct Dispatcher {
    pub observer: Observer,
    /// The poller of `/proc`, which is there if perf is refused.
    pub polling: Option<Polling>,
}

impl Dispatcher {
    /// Takes a thread's name and state from `/proc`, for when no record has told them.
    pub fn read_thread(&mut self, task: Task) {
        if let Some(seen) = polling::look_at(task) {
            let now = clock::now();
            self.observer.rename(task, task.name(), now);
            self.observer.switch(task.tid, Some(seen.state), now);
        }
    }

    /// Carries out a command whose time has come.
    pub fn apply(&mut self, TimedCommand { time, command }: TimedCommand) {
        match command {
            SamplerCommand::Trampolines(pid, code) => self.observer.add_trampolines(pid, *code),
            SamplerCommand::Image { pid, forked_from } => {
                if let Some(polling) = &mut self.polling {
                    polling.watch(pid);
                }
                if self.polling.is_some() || self.observer.processes.are_polled {
                    self.start_image(pid, forked_from, time);
                }
            }
            SamplerCommand::Launch(launch) => self.unwind_launch(&launch, time),
            SamplerCommand::TimerSample(sent) => {
                let Some(polling) = &mut self.polling else {
                    return;
                };
                polling.watch(sent.task.pid);
                if let Some((sample, frames)) = timer_sample(&sent.payload) {
                    self.observer
                        .sample(sent.task, time, &sample, Some(&frames));
                }
            }
            // The main loop acts on these as soon as they come.
            SamplerCommand::Pause(_) | SamplerCommand::Sync(_) | SamplerCommand::Stop(_) => {}
        }
    }

    /// Makes up the kernel's record of a `fork` or an `exec`.
    fn start_image(&mut self, pid: u32, forked_from: Option<u32>, time: u64) {
        let task = Task::main(pid);
        let kind = match forked_from {
            Some(_) if self.observer.knows(task) => return,
            Some(parent) => RecordKind::Start {
                parent: Task::main(parent),
            },
            None => RecordKind::Name {
                name: task.name(),
                is_exec: true,
            },
        };
        self.observer.take(Record { task, time, kind });
    }

    fn unwind_launch(&mut self, launch: &Launch, time: u64) {
        let snapshot = thread_state(&launch.state).map(|(registers, stack)| ThreadSnapshot {
            task: launch.task,
            time,
            registers,
            stack,
            is_in_kernel: false,
        });
        self.observer
            .launch(launch.task.pid, launch.key, snapshot, &launch.python_frames);
    }
}
