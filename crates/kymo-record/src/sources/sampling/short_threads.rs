//! Matches the two reports of a thread that lived only for a moment, in a nested PID namespace.
//!
//! Kymo's library in the process names such a thread by its *inner* id, and the kernel by the id that the
//! recorder sees. `/proc` ties the two together only while the thread lives. After that, what is left to
//! match them by is their times and the order of their ids.

use kymo_linux::proc::Task;
use kymo_sampler::SamplerEvent;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::table::Processes;

/// Looks through the kernel's events before they are stored.
#[derive(Default)]
pub struct ShortThreads {
    /// The events from the start of a thread that has ended, and whose end had not been reported yet.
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
    /// All that the processes themselves wrote before those events must have been taken.
    pub fn match_threads(
        &mut self,
        fresh: Vec<SamplerEvent>,
        processes: &mut Processes,
    ) -> Vec<SamplerEvent> {
        let first_fresh = self.held_back.len();
        let mut events = std::mem::take(&mut self.held_back);
        events.extend(fresh);
        let ended_pids = ended_processes(&events);
        for life in unmatched_lives(&events, processes) {
            if let Some(end) = life.end
                && let Some(process) = processes.get_mut(life.task.pid)
            {
                let has_process_ended = ended_pids.contains(&life.task.pid);
                process
                    .threads
                    .identify(life.task.tid, life.start..end, has_process_ended);
            } else if life.position >= first_fresh {
                // Nothing is held back twice, as an end may have been lost.
                self.held_back = events.split_off(life.position);
                break;
            }
        }
        events
    }
}

/// The processes whose main threads end in `events`.
fn ended_processes(events: &[SamplerEvent]) -> FxHashSet<u32> {
    let mut pids = FxHashSet::default();
    for event in events {
        if let SamplerEvent::ThreadEnd { task, .. } = event
            && task.tid == task.pid
        {
            pids.insert(task.pid);
        }
    }
    pids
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
