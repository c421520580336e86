//! Chooses what `kymo diff` compares, and says so: a steady step with a steady step, and the mean
//! rank with the mean rank.

use kymo_analysis::{Compared, Diagnosis, StepSource, Steps, Summary};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

use crate::json::efficiency::Efficiency;
use crate::reading::progress;
use crate::units::count;

/// An efficiency that falls by less than this is not named.
const MIN_FALL: f64 = 0.01;

/// One of the two runs.
pub struct Side {
    /// The run.
    pub run: Run,
    summary: Summary,
    steps: Option<Steps>,
    /// Whether the summary is of the steady steps alone.
    is_narrowed: bool,
    /// The elapsed time of the whole run.
    elapsed_ns: u64,
    efficiency: Option<kymo_analysis::Efficiency>,
}

impl Side {
    /// A side that is all of a run, which is given with its summary.
    pub fn new((run, summary): (Run, Summary)) -> Self {
        let Diagnosis { steps, ranks, .. } = Diagnosis::of(&run, &summary);
        Self {
            elapsed_ns: summary.elapsed_ns(&run),
            run,
            summary,
            steps,
            is_narrowed: false,
            efficiency: ranks.map(|ranks| ranks.efficiency),
        }
    }

    /// Whether both runs have steps of one kind. Those from samples are too uncertain to divide by.
    pub fn have_like_steps(sides: &[Self; 2]) -> bool {
        let [before, after] = sides
            .each_ref()
            .map(|side| side.steps.as_ref().map(|steps| steps.source));
        match before.zip(after) {
            Some((StepSource::Range(old), StepSource::Range(new))) => {
                let names = [sides[0].run.text(old), sides[1].run.text(new)];
                let [old, new] = names.map(|name| name.trim_end_matches(char::is_numeric));
                old == new
            }
            Some((before, after)) => before == after && before != StepSource::Samples,
            None => false,
        }
    }

    /// Sums up the steady steps alone. `open_whole` opens the run with its events, if it lacks them.
    pub fn narrow_to_steady_steps(
        &mut self,
        open_whole: impl FnOnce() -> anyhow::Result<Run>,
    ) -> anyhow::Result<()> {
        if let Some(steps) = &self.steps {
            if self.run.is_outline {
                self.run = open_whole()?;
            }
            let mut progress = progress(&self.run, "Reading");
            self.summary = Summary::of(&self.run, steps.steady_time(), &mut progress)?;
            self.is_narrowed = true;
        }
        Ok(())
    }

    /// What is to be compared.
    pub fn compared(&self) -> Compared<'_> {
        let steps = self.steps.as_ref().filter(|_| self.is_narrowed);
        Compared {
            run: &self.run,
            summary: &self.summary,
            steps: steps.map(Steps::steady_count),
            other_ns: self
                .elapsed_ns
                .saturating_sub(self.summary.elapsed_ns(&self.run)),
        }
    }

    /// The elapsed time of a step, or else of the run.
    fn time_ns(&self) -> f64 {
        self.summary.elapsed_ns(&self.run) as f64 / self.compared().steps.unwrap_or(1) as f64
    }
}

/// What two runs were compared by.
#[derive(Serialize, JsonSchema)]
pub struct Basis {
    before: Size,
    after: Size,
    /// The earlier run's time divided by the later's, for a step or else for the whole.
    speed_up: f64,
    /// The efficiency that has fallen the most, if the numbers of ranks differ.
    fallen: Option<&'static str>,
    #[serde(skip)]
    fall: String,
}

#[derive(Serialize, JsonSchema)]
struct Size {
    ranks: usize,
    /// How many steady steps were compared, if steps were.
    steps: Option<u64>,
    efficiency: Option<Efficiency>,
}

impl Basis {
    /// Describes the comparison of an earlier and a later run.
    pub fn of([before, after]: &[Side; 2]) -> Self {
        let size = |side: &Side| Size {
            ranks: side.compared().ranks(),
            steps: side.compared().steps,
            efficiency: side.efficiency.map(Efficiency::from),
        };
        let mut basis = Self {
            before: size(before),
            after: size(after),
            speed_up: before.time_ns() / after.time_ns().max(1.0),
            fallen: None,
            fall: String::new(),
        };
        type Reader = fn(kymo_analysis::Efficiency) -> f64;
        let kinds: [(&str, Reader); 3] = [
            ("load_balance", |own| own.load_balance),
            ("serialisation", |own| own.serialisation),
            ("transfer", |own| own.transfer),
        ];
        let mut greatest = MIN_FALL;
        for (name, read) in kinds {
            // One rank alone loses nothing to others.
            let of_side = |side: &Side| {
                side.efficiency
                    .map(read)
                    .or((side.compared().ranks() == 1).then_some(1.0))
            };
            let (Some(old), Some(new)) = (of_side(before), of_side(after)) else {
                continue;
            };
            if basis.before.ranks != basis.after.ranks && old - new > greatest {
                greatest = old - new;
                basis.fallen = Some(name);
                let (name, old, new) = (name.replace('_', " "), 100.0 * old, 100.0 * new);
                basis.fall = format!(
                    " The efficiency that fell most is {name}, from {old:.0}% to {new:.0}%."
                );
            }
        }
        basis
    }

    /// The lines that stand before the tables, if the runs were not simply compared as they are.
    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        if let (Some(before), Some(after)) = (self.before.steps, self.after.steps) {
            let (before, after) = (count(before), count(after));
            text += &format!(
                "Steady steps are compared: {before} before, and {after} after. Times are for {before} steps.\n"
            );
        }
        let (before, after) = (self.before.ranks, self.after.ranks);
        if before != after {
            text += &format!(
                "From {before} to {after} rank(s), the speed-up is {:.2}.{} Times are for {before} mean rank(s).\n",
                self.speed_up, self.fall
            );
        }
        text
    }
}
