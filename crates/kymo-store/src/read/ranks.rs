//! The ranks of a run: which launch they belong to, which are missing, and which are read.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::rank_set::{RankSet, rank_list};
use crate::{Id, Process, ProcessId, Run, ThreadId};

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

/// What the parts of one launch say of its ranks.
#[derive(Default)]
struct Job<'a> {
    size: u32,
    chosen: Option<&'a RankSet>,
    seen: BTreeSet<u32>,
    cut: BTreeSet<u32>,
    killed: BTreeMap<i32, BTreeSet<u32>>,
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

    pub(crate) fn note_absent_ranks(&mut self) {
        let mut jobs = BTreeMap::<_, Job>::new();
        for part in &self.parts {
            for (process, rank) in part
                .ids
                .processes
                .iter()
                .map(|id| &self.processes[id.index()])
                .filter_map(|process| Some((process, process.rank?)))
            {
                let job = jobs.entry(part.job()).or_default();
                (job.size, job.chosen) = (
                    job.size.max(process.ranks.unwrap_or(0)),
                    part.launch
                        .as_ref()
                        .and_then(|launch| launch.chosen.as_ref()),
                );
                job.cut.extend((!part.is_complete()).then_some(rank));
                // Its later processes are its children, which it may kill as it likes.
                if job.seen.insert(rank)
                    && let Some(signal) = process.signal
                {
                    job.killed.entry(signal).or_default().insert(rank);
                }
            }
        }
        if jobs.len() > 1 {
            self.gaps.push(crate::Gap::new("mixed_jobs", format!(
                "These parts come from {} different jobs. Their ranks are added up by number, and their \
                 messages are not matched. Read one job at a time",
                jobs.len())));
        }
        for Job {
            size,
            chosen,
            seen,
            cut,
            killed,
        } in jobs.into_values()
        {
            let is_missing = |rank: &u32| {
                !seen.contains(rank) && chosen.is_none_or(|chosen| chosen.contains(*rank))
            };
            let missing = BTreeSet::from_iter((0..size.min(1 << 24)).filter(is_missing));
            let mut tell = |code, ranks: BTreeSet<u32>, words: &str| {
                if !ranks.is_empty() {
                    let count = ranks.len() as u64;
                    let text = words.replace("{}", &rank_list(ranks));
                    self.gaps.push(crate::Gap::counted(code, count, text));
                }
            };
            tell(
                crate::Gap::RANKS_MISSING,
                missing,
                "There is no record of {}. Start `kymo run` on every rank, under the launcher, \
                 with an -o that all nodes share",
            );
            tell(
                "ranks_cut",
                cut,
                "The record of {} is cut: its recorder was killed, or still runs",
            );
            for (signal, ranks) in killed {
                tell(
                    "ranks_killed",
                    ranks,
                    &format!("Signal {signal} killed {{}}"),
                );
            }
        }
    }

    /// Leaves out the other processes, given the index of each one's part. Parts without any go.
    pub fn keep(&mut self, is_kept: impl Fn(usize, &Process) -> bool) {
        let mut kept = vec![false; self.processes.len()];
        for (index, part) in self.parts.iter().enumerate() {
            part.ids
                .processes
                .iter()
                .filter(|id| **id != ProcessId::MAX)
                .for_each(|id| kept[id.index()] = is_kept(index, &self.processes[id.index()]));
        }
        if !kept.contains(&false) {
            return;
        }
        let processes: Vec<ProcessId> = compact(&mut self.processes, |index, _| kept[index]);
        let threads = compact(&mut self.threads, |_, thread| kept[thread.process.index()]);
        self.threads
            .iter_mut()
            .for_each(|thread| thread.process = processes[thread.process.index()]);
        self.stream_names = self
            .stream_names
            .drain()
            .map(|((process, stream), name)| ((processes[process.index()], stream), name))
            .collect();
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

/// Returns the new id of each.
fn compact<T, I: Id>(all: &mut Vec<T>, is_kept: impl Fn(usize, &T) -> bool) -> Vec<I> {
    let (mut ids, mut next) = (Vec::new(), 0..);
    all.retain(|item| {
        let id = is_kept(ids.len(), item).then(|| next.next()).flatten();
        ids.push(I::from_index(id.unwrap_or(HIDDEN) as usize));
        id.is_some()
    });
    ids
}
