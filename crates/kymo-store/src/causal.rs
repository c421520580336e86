//! The experiments of causal profiling. The serialised field names are part of the run format.
#![allow(missing_docs)]

use crate::Nanos;
use serde::{Deserialize, Serialize};

/// Code that experiments can make seem faster: a function, or one line of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub function: String,
    /// Empty if it is not known.
    pub file: String,
    /// For a function, that of its first code.
    pub line: u32,
    pub is_line: bool,
    /// Of its first code that was found, in its binary.
    pub address: u64,
}

impl Candidate {
    /// The function's name, or `file:line`.
    pub fn name(&self) -> String {
        if self.is_line {
            format!("{}:{}", self.file, self.line)
        } else {
            self.function.clone()
        }
    }
}

/// What happened at one progress point during an experiment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub name: String,
    /// For a latency point, the departures.
    pub visits: u64,
    pub latency: Option<Latency>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub arrivals: u64,
    /// The virtual time that requests were under way, added up.
    pub waiting_ns: Nanos,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Experiment {
    /// An index into its trial's candidates. A baseline that has none serves them all.
    pub candidate: Option<u32>,
    /// In percent. Zero makes it a baseline.
    pub speedup: u8,
    pub start: Nanos,
    pub end: Nanos,
    /// By how much virtual time fell behind.
    pub delay_ns: Nanos,
    /// How long threads slept for that, added up.
    pub paused_ns: Nanos,
    /// The samples in the selected code.
    pub selected: u64,
    pub progress: Vec<Progress>,
}

impl Experiment {
    /// In virtual time.
    pub fn duration(&self) -> Nanos {
        Nanos(
            self.end
                .0
                .saturating_sub(self.start.0)
                .saturating_sub(self.delay_ns.0),
        )
    }
}

/// One addition to a trial.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CausalEntry {
    /// They are numbered in order.
    Candidate(Candidate),
    /// Candidates, and by how much the samples of each have risen.
    Samples(Vec<(u32, u64)>),
    Experiment(Experiment),
}

/// What one recording has tried.
#[derive(Clone, Debug, Default)]
pub struct CausalLog {
    /// Each with its samples.
    pub candidates: Vec<(Candidate, u64)>,
    pub experiments: Vec<Experiment>,
}

impl CausalLog {
    /// `None` if it refers to something undefined.
    pub fn add(&mut self, step: CausalEntry) -> Option<()> {
        match step {
            CausalEntry::Candidate(it) => self.candidates.push((it, 0)),
            CausalEntry::Samples(all) => {
                for (index, more) in all {
                    let (_, samples) = self.candidates.get_mut(index as usize)?;
                    *samples = samples.saturating_add(more);
                }
            }
            CausalEntry::Experiment(it)
                if it
                    .candidate
                    .is_some_and(|it| it as usize >= self.candidates.len()) =>
            {
                return None;
            }
            CausalEntry::Experiment(it) => self.experiments.push(it),
        }
        Some(())
    }

    pub fn candidate_of(&self, experiment: &Experiment) -> Option<&Candidate> {
        experiment
            .candidate
            .map(|it| &self.candidates[it as usize].0)
    }
}
