//! Matches the two reports of a thread that lived only for a moment, in a nested PID namespace.
//!
//! Kymo's library in the process names such a thread by its *inner* id, and the kernel by the id that the
//! recorder sees. `/proc` ties the two together only while the thread lives. After that, what is left to
//! match them by is their times and the order of their ids.

use kymo_linux::proc::Task;
use kymo_sampler::SamplerEvent;
use rustc_hash::FxHashMap;

use crate::process::table::Processes;
use crate::process::threads::Identification;

/// Looks through the kernel's events before they are stored.
#[derive(Default)]
pub struct ShortThreads {
    /// The events from the start of a thread that has ended, and could not be matched yet.
    held_back: Vec<SamplerEvent>,
}

/// What the kernel has reported of a thread whose inner id is not known.
struct Life {
    task: Task,
    /// The index of the thread's start among the events.
    position: usize,
    start: u64,
    end: Option<u64>,
}

impl ShortThreads {
    /// Matches the threads that start and end in `fresh`, and returns the events that can be stored now.
    /// All that the processes themselves wrote before those events must have been taken. If
    /// `is_last`, no call follows, so nothing is held back.
    pub fn match_threads(
        &mut self,
        fresh: Vec<SamplerEvent>,
        processes: &mut Processes,
        is_last: bool,
    ) -> Vec<SamplerEvent> {
        let first_fresh = self.held_back.len();
        let mut events = std::mem::take(&mut self.held_back);
        events.extend(fresh);
        for life in unmatched_lives(&events, processes) {
            // Nothing is held back twice, as an end may have been lost.
            let is_final = is_last || life.position < first_fresh;
            let result = match (life.end, processes.get_mut(life.task.pid)) {
                (Some(end), Some(process)) => {
                    process
                        .threads
                        .identify(life.task.tid, life.start..end, is_final)
                }
                _ => Identification::TryAgain,
            };
            if result == Identification::TryAgain && !is_final {
                self.held_back = events.split_off(life.position);
                break;
            }
        }
        events
    }
}

/// The threads that start in `events` and whose inner ids are not known, in the order of their starts.
fn unmatched_lives(events: &[SamplerEvent], processes: &mut Processes) -> Vec<Life> {
    let mut lives = Vec::new();
    let mut unended = FxHashMap::default();
    for (position, event) in events.iter().enumerate() {
        match *event {
            SamplerEvent::ThreadStart { task, time, .. } if is_unmatched(task, processes) => {
                unended.insert(task, lives.len());
                lives.push(Life {
                    task,
                    position,
                    start: time,
                    end: None,
                });
            }
            SamplerEvent::ThreadEnd { task, time, .. } => {
                if let Some(index) = unended.remove(&task) {
                    lives[index].end = Some(time);
                }
            }
            _ => {}
        }
    }
    lives
}

fn is_unmatched(task: Task, processes: &mut Processes) -> bool {
    let ids = processes
        .get_mut(task.pid)
        .and_then(|process| process.threads.inner_ids.as_mut());
    ids.is_some_and(|ids| !ids.knows_outer(task.tid))
}
