//! What a run holds of causal profiling. An *experiment* pretends for a while that one function or
//! line, its *candidate*, is faster, and measures the effect at the program's *progress points*.
//!
//! The serialised field names are part of the run format.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::Nanos;
use crate::format::malformed::Malformed;

/// Code that experiments can make seem faster: a function, or one line of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub function: String,
    /// Empty if it is not known.
    pub file: String,
    /// The line, which for a function is that of its first code.
    pub line: u32,
    pub is_line: bool,
    /// The address in its binary of the first code that was found for it.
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
    /// How often the point was passed. For a latency point, these are the departures.
    pub visits: u64,
    pub latency: Option<Latency>,
}

/// The requests that a latency point has seen during an experiment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub arrivals: u64,
    /// The virtual time that requests were under way, added up.
    pub waiting_ns: Nanos,
}

/// One stretch of time with one pretended speed-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Experiment {
    /// An index into its log's candidates. A baseline that has none serves them all.
    pub candidate: Option<u32>,
    /// The speed-up in percent. Zero makes the experiment a baseline.
    pub speedup: u8,
    pub start: Nanos,
    pub end: Nanos,
    /// The delay that was added to other threads, by which virtual time fell behind.
    pub delay_ns: Nanos,
    /// How long threads slept for that, added up.
    pub paused_ns: Nanos,
    /// The samples in the selected code.
    pub selected: u64,
    pub progress: Vec<Progress>,
}

impl Experiment {
    /// The experiment's length in virtual time.
    pub fn duration(&self) -> Nanos {
        Nanos(
            self.end
                .0
                .saturating_sub(self.start.0)
                .saturating_sub(self.delay_ns.0),
        )
    }
}

/// One addition to a [`CausalLog`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CausalEntry {
    /// A new candidate, which gets the next number.
    Candidate(Candidate),
    /// Candidates, and by how much the samples of each have risen.
    Samples(Vec<(u32, u64)>),
    Experiment(Experiment),
}

/// What one recording has tried.
#[derive(Clone, Debug, Default)]
pub struct CausalLog {
    /// The candidates, each with its number of samples.
    pub candidates: Vec<(Candidate, u64)>,
    pub experiments: Vec<Experiment>,
}

impl CausalLog {
    /// Adds an entry, unless it refers to a candidate that is not defined.
    pub fn add(&mut self, entry: CausalEntry) -> Result<(), Malformed> {
        match entry {
            CausalEntry::Candidate(candidate) => self.candidates.push((candidate, 0)),
            CausalEntry::Samples(all) => {
                for (index, more) in all {
                    let (_, samples) = self
                        .candidates
                        .get_mut(index as usize)
                        .ok_or(Malformed::UndefinedId)?;
                    *samples = samples.saturating_add(more);
                }
            }
            CausalEntry::Experiment(experiment) => {
                if let Some(index) = experiment.candidate
                    && index as usize >= self.candidates.len()
                {
                    return Err(Malformed::UndefinedId);
                }
                self.experiments.push(experiment);
            }
        }
        Ok(())
    }

    pub fn candidate_of(&self, experiment: &Experiment) -> Option<&Candidate> {
        experiment
            .candidate
            .map(|index| &self.candidates[index as usize].0)
    }
}
