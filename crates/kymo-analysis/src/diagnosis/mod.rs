//! Diagnoses a run: its steps, its critical path, how its ranks fare, and what is worth fixing.
//!
//! [`Diagnosis::of`] builds the graph of waits once, and asks it all of these.

pub mod breakdown;
pub mod critical_path;
pub mod sleeps;
#[cfg(test)]
mod tests;

use kymo_store::{Basis, Run, ThreadId};

use crate::aggregate::accumulators::Summary;
use crate::findings::{self, Finding};
use crate::model::run_model::Model;
use crate::model::scope::Scope;
use crate::ranks::analysis::RankAnalysis;
use crate::steps::Steps;
use crate::waits::graph::Actor;
use breakdown::StepPart;
use critical_path::CriticalPath;
use sleeps::Sleep;

/// Something that a run lacks, so that some findings could not be looked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lack {
    /// No steps were found in the run.
    Steps,
    /// The run has no samples of CPU time.
    Samples,
    /// Some ranks of the job are not in the run.
    Ranks,
    /// The clocks of the run's hosts could not be aligned.
    Clocks,
}

/// All that is concluded from a run.
pub struct Diagnosis {
    /// The program's steps.
    pub steps: Option<Steps>,
    /// The shares of a steady step's time, from 0 to 1, the largest first.
    pub step_parts: Vec<(StepPart, f64)>,
    /// The critical path through the whole run.
    pub path: CriticalPath,
    /// How the ranks fare in the steady steps, or else in the whole job.
    pub ranks: Option<RankAnalysis>,
    /// What is worth fixing, the most telling first.
    pub findings: Vec<Finding>,
    /// Where the threads slept that are no helpers.
    pub sleeps: Vec<Sleep>,
    /// What the run lacks.
    pub lacks: Vec<Lack>,
    /// Whether each thread is a helper.
    is_helper: Vec<bool>,
}

impl Diagnosis {
    /// Diagnoses the time that `summary` covers.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let model = Model::of(run, summary);
        let steps = Steps::of(run, summary);
        let whole = Scope::new(&model, summary.extent(run));
        let steady = steps
            .as_ref()
            .map(|steps| Scope::new(&model, steps.steady_time()));
        let steady = steady.filter(|scope| scope.graphs().next().is_some());
        let lacks = lacks(&model, steps.is_some());
        let can_compare_ranks = !lacks.contains(&Lack::Clocks);
        let ranks =
            RankAnalysis::of(steady.as_ref().unwrap_or(&whole)).filter(|_| can_compare_ranks);
        let phases = findings::Phases {
            whole: &whole,
            steady: steady.as_ref().zip(steps.as_ref()),
            can_compare_ranks,
        };
        let is_helper = ThreadId::enumerate(&run.threads).map(|(id, thread)| {
            !run.is_main(thread) && !model.awaited.contains(&Actor::Thread(id))
        });
        let is_helper = Vec::from_iter(is_helper);
        Self {
            sleeps: sleeps::sleeps(&model, &is_helper),
            findings: findings::find(&phases),
            step_parts: steady.as_ref().map_or(Vec::new(), breakdown::breakdown),
            path: CriticalPath::of(&whole),
            is_helper,
            ranks,
            lacks,
            steps,
        }
    }

    /// Whether the program never waits for `thread`, as for an idle pool, a watchdog or a progress thread.
    pub fn is_helper(&self, thread: ThreadId) -> bool {
        self.is_helper[thread.index()]
    }
}

fn lacks(model: &Model, has_steps: bool) -> Vec<Lack> {
    let run = model.run;
    let ranks = run.processes.iter().filter_map(|process| process.rank);
    let present = std::collections::BTreeSet::from_iter(ranks).len();
    let size = run
        .processes
        .iter()
        .filter_map(|process| process.ranks)
        .max();
    let is_unaligned = |basis| run.alignments.iter().any(|clock| clock.basis == basis);
    // Hosts choose an excerpt by their own time of day, so they may have kept no time in common.
    let is_excerpt_empty =
        !model.summary.intervals.is_whole() && run.hosts.len() > 1 && model.graphs.len() <= 2;
    let checks = [
        (Lack::Steps, !has_steps),
        (Lack::Samples, !model.has_samples()),
        (Lack::Ranks, present < size.unwrap_or(0) as usize),
        (
            Lack::Clocks,
            present > 1 && (is_unaligned(Basis::WallTime) || is_excerpt_empty),
        ),
    ];
    let failed = checks.into_iter().filter(|(_, is_lacking)| *is_lacking);
    failed.map(|(lack, _)| lack).collect()
}
