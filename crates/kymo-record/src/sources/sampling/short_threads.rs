//! Matches the two reports of a thread that lived only for a moment, in a nested PID namespace.
//!
//! The agent names such a thread by its inner id, and the kernel by ours. `/proc` ties the two
//! together only while the thread lives. After that, what is left to match them by is their times
//! and the order of their ids.

use rustc_hash::FxHashMap;

use crate::news::News;
use crate::process::table::Processes;
use kymo_linux::proc::Task;

/// Sees the sampler's news before it is stored.
#[derive(Default)]
pub struct ShortThreads {
    /// The news from the start of a thread that has ended, and whose end had not been reported yet.
    held_back: Vec<News>,
}

/// What the kernel has reported of a thread whose inner id is not known.
struct Life {
    task: Task,
    /// Where its start is among the news.
    position: usize,
    start: u64,
    end: Option<u64>,
}

impl ShortThreads {
    /// Matches the threads that start and end in `fresh`, and returns the news that can be stored now.
    /// `drain` takes all that the agents have written.
    pub fn screen(
        &mut self,
        fresh: Vec<News>,
        processes: &mut Processes,
        drain: impl FnOnce(&mut Processes),
    ) -> Vec<News> {
        let first_fresh = self.held_back.len();
        let mut all = std::mem::take(&mut self.held_back);
        all.extend(fresh);
        let (mut lives, mut unended) = (Vec::new(), FxHashMap::default());
        for (position, news) in all.iter().enumerate() {
            match *news {
                News::ThreadStart { task, time, .. } if is_unmatched(task, processes) => {
                    unended.insert(task, lives.len());
                    lives.push(Life {
                        task,
                        position,
                        start: time,
                        end: None,
                    });
                }
                News::ThreadEnd { task, time, .. } => {
                    if let Some(index) = unended.remove(&task) {
                        lives[index].end = Some(time);
                    }
                }
                _ => {}
            }
        }
        if !lives.is_empty() {
            drain(processes);
        }
        for Life {
            task,
            position,
            start,
            end,
        } in lives
        {
            if let Some((end, process)) = end.zip(processes.all.get_mut(&task.pid)) {
                process.threads.identify(task.tid, start..end);
            } else if position >= first_fresh {
                // Nothing is held back twice, as an end may have been lost.
                self.held_back = all.split_off(position);
                break;
            }
        }
        all
    }
}

fn is_unmatched(task: Task, processes: &mut Processes) -> bool {
    let ids = processes
        .all
        .get_mut(&task.pid)
        .and_then(|process| process.threads.inner.as_mut());
    ids.is_some_and(|ids| !ids.knows_outer(task.tid))
}
