//! Adds up the time of each traced function and kernel for each process of a parallel job, so that
//! its ranks can be compared.

use kymo_store::{NameId, Note, ProcessId, Run, ThreadId};
use rustc_hash::FxHashMap;

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::id_map::IdMap;

/// The nanoseconds under each name, for each process that has a rank. Recursion counts once.
pub type TimeByProcess = FxHashMap<(ProcessId, NameId), u64>;

fn add(times: &mut TimeByProcess, process: ProcessId, name: NameId, time_ns: u64) {
    let sum = times.entry((process, name)).or_default();
    *sum = sum.saturating_add(time_ns);
}

/// The accumulator of [`TimeByProcess`].
pub struct RankTimer<'a> {
    run: &'a Run,
    times: TimeByProcess,
}

impl RankTimer<'_> {
    fn add_if_ranked(&mut self, process: ProcessId, name: NameId, time_ns: u64) {
        if self.run.processes[process.index()].rank.is_some() {
            add(&mut self.times, process, name, time_ns);
        }
    }
}

impl<'a> Accumulator<'a> for RankTimer<'a> {
    type Output = TimeByProcess;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            times: TimeByProcess::default(),
        }
    }

    fn note(&mut self, thread: ThreadId, region: NameId, note: Note) {
        // The region that stands for a series of failed polls takes no time itself.
        if let Note::Polls { total_ns, .. } = note {
            self.add_if_ranked(self.run.threads[thread.index()].process, region, total_ns.0);
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        let process = self.run.threads[ended.thread.index()].process;
        let time_ns = if ended.is_outermost {
            ended.duration().0
        } else {
            0
        };
        self.add_if_ranked(process, ended.region.name, time_ns);
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        self.add_if_ranked(gpu.process, gpu.event.name, gpu.total_ns());
    }

    fn finish(self) -> TimeByProcess {
        self.times
    }

    fn merge(into: &mut TimeByProcess, other: TimeByProcess, ids: &IdMap) {
        for ((process, name), time_ns) in other {
            add(into, ids.process(process), ids.name(name), time_ns);
        }
    }
}
