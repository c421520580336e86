//! `kymo diff`: says what has become slower or faster between two runs.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use kymo_analysis::{Change, changes};
use kymo_report::comparison::{Basis, Side};
use kymo_report::difference;
use kymo_report::terminal::print;
use kymo_store::Purpose;

use crate::run_input::{Filters, RunInput};

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier run
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later run
    #[arg(value_name = "B")]
    after: PathBuf,
    #[command(flatten)]
    filters: Filters,
    /// Print every change as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if anything is slower by more than this, beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("write a percentage, such as 10"),
    }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let input_before = RunInput::new(arguments.before, arguments.filters.clone());
    let input_after = RunInput::new(arguments.after, arguments.filters);
    let mut sides = [
        Side::new(input_before.summarise()?),
        Side::new(input_after.summarise()?),
    ];
    if Side::have_like_steps(&sides) {
        for (side, input) in sides.iter_mut().zip([&input_before, &input_after]) {
            side.narrow_to_steady_steps(|| Ok(input.open(Purpose::Events)?.0))?;
        }
    }
    let (before, after) = (&sides[0].run, &sides[1].run);
    let are_both_clocks = before.sampling.is_clock && after.sampling.is_clock;
    ensure!(
        are_both_clocks || before.sampling.event == after.sampling.event,
        "one run has sampled {}, and the other {}. Record both with the same options",
        before.sampling.event,
        after.sampling.event
    );

    let changes = changes(sides.each_ref().map(Side::compared));
    let basis = Basis::of(&sides);
    let is_failure = |change: &&Change| match (change.regression(), arguments.fail_above) {
        (Some(percent), Some(limit)) => percent > limit,
        _ => false,
    };
    let failures = Vec::from_iter(changes.iter().filter(is_failure));
    if arguments.json {
        print(&difference::json(&changes, &failures, &basis))?;
    } else {
        print(&difference::text(&changes, before, &basis))?;
    }
    if let Some(first) = failures.first() {
        bail!(
            "{} is {:.1}% slower, which is more than --fail-above allows",
            difference::name(first),
            first.regression().unwrap_or(0.0)
        );
    }
    Ok(())
}
