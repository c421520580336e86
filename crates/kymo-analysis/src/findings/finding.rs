//! What all findings have in common. A finding is something that is worth fixing in a program.

use kymo_store::TimeRange;

use super::kind::FindingKind;
use crate::model::blame::Culprit;

/// Something that is worth fixing. The costs of several findings may overlap.
#[derive(Debug)]
pub struct Finding {
    /// What it is, with its evidence.
    pub kind: FindingKind,
    /// How much sooner the program would end with this fixed.
    pub cost_ns: u64,
    /// The code that causes it, if stacks show any.
    pub culprit: Option<Culprit>,
    /// Its cost, as a share from 0 to 1 of the time that the program would take without Kymo.
    pub share: f64,
    /// Its cost as a share of the steady steps, if it was found in those.
    pub share_of_steps: Option<f64>,
    /// A time in which it can be seen.
    pub instance: Option<TimeRange>,
    /// Whether it rests on inferring who has ended a wait, or on an excerpt of the run.
    pub is_estimated: bool,
}

impl Finding {
    /// A finding whose shares are still to be worked out. A cost below zero is none.
    pub(super) fn new(cost_ns: f64, culprit: Option<Culprit>, kind: FindingKind) -> Self {
        Self {
            kind,
            cost_ns: cost_ns as u64,
            culprit,
            share: 0.0,
            share_of_steps: None,
            instance: None,
            is_estimated: false,
        }
    }
}
