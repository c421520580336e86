//! The words for findings about the phases of a run: a slow start, and slow steps.

use kymo_analysis::findings::{SlowStart, SlowSteps};

use super::evidence::Evidence;
use super::{Context, Words};
use crate::units::{count, duration};

pub fn slow_start<'a>(found: &SlowStart, context: Context<'a, '_>) -> Words<'a> {
    let (cost, place) = (duration(context.cost_ns), context.place_after(" in"));
    let (message, next_step) = match found.start_up_ns.map(duration) {
        Some(start_up) => (
            format!("The steady steps begin after {start_up}, of which {cost} are{place}"),
            "Store its result for later runs, or make it faster. A longer job pays this only once",
        ),
        None => (
            format!("Imports take {cost}{place}"),
            "Import large packages only where they are used. `python -X importtime` lists them",
        ),
    };
    Words {
        kind: "slow_start",
        message,
        next_step: next_step.into(),
        evidence: Evidence::None {},
    }
}

pub fn slow_steps<'a>(found: &SlowSteps, context: Context<'a, '_>) -> Words<'a> {
    let slowest = found.slowest;
    Words {
        kind: "slow_steps",
        message: format!(
            "{} of the steps take up to {}, where a usual one takes {}{}",
            count(found.count),
            duration(slowest.duration.0),
            duration(found.median_ns),
            context.place_after(". They spend the extra time in")
        ),
        next_step: format!(
            "Do that work less often, or beside the steps. --steps {} makes a report of the slowest",
            slowest.number
        ),
        evidence: Evidence::Steps {
            steps: found.count,
            slowest_step: slowest.number,
        },
    }
}
