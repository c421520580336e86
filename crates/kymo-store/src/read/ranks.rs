//! The *ranks* of a run, which are the numbered processes of a parallel job: which launch they
//! belong to, which are missing, and which are read.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::rank_set::{RankSet, rank_list};
use crate::{Gap, Id, Process, ProcessId, Run, ThreadId};

/// The id that stands for a process or a thread that is left out.
const HIDDEN: u32 = u32::MAX;

/// One start of a parallel job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// An id that all recorders of the launch share, and no others.
    pub id: u64,
    /// The ranks that are recorded, if not all.
    pub chosen: Option<RankSet>,
}

/// A damaged size must not make the search for missing ranks endless.
const MAX_RANKS: u32 = 1 << 24;

/// What the recorders of one launch say of its ranks.
#[derive(Default)]
struct Job<'a> {
    size: u32,
    /// The ranks that were to be recorded, if not all.
    chosen: Option<&'a RankSet>,
    seen: BTreeSet<u32>,
    /// The ranks whose recorders did not end properly.
    cut: BTreeSet<u32>,
    /// The ranks that each signal has killed.
    killed: BTreeMap<i32, BTreeSet<u32>>,
}

impl Job<'_> {
    /// Tells the user of the ranks that are missing, cut or killed.
    fn gaps(&self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let is_expected = |rank: &u32| self.chosen.is_none_or(|chosen| chosen.contains(*rank));
        let expected = (0..self.size.min(MAX_RANKS)).filter(is_expected);
        let missing = Vec::from_iter(expected.filter(|rank| !self.seen.contains(rank)));
        if !missing.is_empty() {
            let count = missing.len() as u64;
            let text = format!(
                "There is no record of {}. Start `kymo run` on every rank, under the launcher, \
                 with an -o that all nodes share",
                rank_list(missing)
            );
            gaps.push(Gap::counted(Gap::RANKS_MISSING, count, text));
        }
        if !self.cut.is_empty() {
            let ranks = rank_list(self.cut.iter().copied());
            let text =
                format!("The record of {ranks} is cut: its recorder was killed, or still runs");
            gaps.push(Gap::counted("ranks_cut", self.cut.len() as u64, text));
        }
        for (signal, ranks) in &self.killed {
            let text = format!(
                "Signal {signal} killed {}",
                rank_list(ranks.iter().copied())
            );
            gaps.push(Gap::counted("ranks_killed", ranks.len() as u64, text));
        }
        gaps
    }
}

impl Run {
    /// Whether every rank of the job has a process here. That holds for a run without ranks too.
    pub fn has_all_ranks(&self) -> bool {
        let present = BTreeSet::from_iter(self.processes.iter().filter_map(|process| process.rank));
        let size = self
            .processes
            .iter()
            .filter_map(|process| process.ranks)
            .max();
        present.len() >= size.unwrap_or(0) as usize
    }

    /// Adds a gap for the ranks that are missing, cut or killed.
    pub(crate) fn note_absent_ranks(&mut self) {
        let mut jobs = BTreeMap::<u64, Job>::new();
        for part in &self.parts {
            for id in &part.ids.processes {
                let process = &self.processes[id.index()];
                let Some(rank) = process.rank else { continue };
                let job = jobs.entry(part.job()).or_default();
                job.size = job.size.max(process.ranks.unwrap_or(0));
                job.chosen = part.chosen_ranks();
                if !part.is_complete() {
                    job.cut.insert(rank);
                }
                // A rank's later processes are its children, which it may kill as it likes.
                if job.seen.insert(rank)
                    && let Some(signal) = process.signal
                {
                    job.killed.entry(signal).or_default().insert(rank);
                }
            }
        }
        if jobs.len() > 1 {
            let text = format!(
                "These parts come from {} different jobs. Their ranks are added up by number, and their \
                 messages are not matched. Read one job at a time",
                jobs.len()
            );
            self.gaps.push(Gap::new("mixed_jobs", text));
        }
        for job in jobs.values() {
            self.gaps.extend(job.gaps());
        }
    }

    /// Leaves out the processes that are not kept, and the parts that then have none. `is_kept`
    /// gets each process with the index of its part.
    pub fn keep(&mut self, is_kept: impl Fn(usize, &Process) -> bool) {
        let mut kept = vec![false; self.processes.len()];
        for (index, part) in self.parts.iter().enumerate() {
            for id in &part.ids.processes {
                if *id != ProcessId::MAX {
                    kept[id.index()] = is_kept(index, &self.processes[id.index()]);
                }
            }
        }
        if !kept.contains(&false) {
            return;
        }
        let processes: Vec<ProcessId> = compact(&mut self.processes, |index, _| kept[index]);
        let threads = compact(&mut self.threads, |_, thread| kept[thread.process.index()]);
        for thread in &mut self.threads {
            thread.process = processes[thread.process.index()];
        }
        for ((process, stream), name) in std::mem::take(&mut self.stream_names) {
            self.stream_names
                .insert((processes[process.index()], stream), name);
        }
        for part in &mut self.parts {
            for id in &mut part.ids.processes {
                *id = processes.get(id.index()).copied().unwrap_or(ProcessId::MAX);
            }
            for id in &mut part.ids.threads {
                *id = threads.get(id.index()).copied().unwrap_or(ThreadId::MAX);
            }
        }
        self.parts
            .retain(|part| part.ids.processes.iter().any(|id| *id != ProcessId::MAX));
    }
}

/// Removes the items that are not kept, and returns the new id for each old one.
fn compact<T, I: Id>(all: &mut Vec<T>, is_kept: impl Fn(usize, &T) -> bool) -> Vec<I> {
    let mut new_ids = Vec::new();
    for (index, item) in std::mem::take(all).into_iter().enumerate() {
        if is_kept(index, &item) {
            new_ids.push(I::from_index(all.len()));
            all.push(item);
        } else {
            new_ids.push(I::from_index(HIDDEN as usize));
        }
    }
    new_ids
}
