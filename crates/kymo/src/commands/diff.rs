//! `kymo diff`

use std::path::PathBuf;

use anyhow::{bail, ensure};
use kymo_analysis::{Change, changes};
use kymo_report::difference;

use crate::output::print;
use crate::reading::{Filters, Source};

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
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("write a percentage, such as 10")
}

pub fn diff(
    Arguments {
        before,
        after,
        filters,
        json,
        fail_above,
    }: Arguments,
) -> anyhow::Result<()> {
    let [before, after] = [before, after].map(|it| Source::new(it, filters.clone()));
    let (before, after) = (before.summarise()?, after.summarise()?);
    let runs = [&before, &after].map(|(run, summary)| (run, summary));
    let [a, b] = runs.map(|it| &it.0.sampling.event);
    let is_comparable = a == b || runs.iter().all(|it| it.0.sampling.is_clock);
    ensure!(
        is_comparable,
        "one run has sampled {a}, and the other {b}. Record both with the same options"
    );
    let all = changes(runs);
    let is_failure = |change: &&Change| {
        fail_above
            .zip(change.regression())
            .is_some_and(|(limit, percent)| percent > limit)
    };
    let failures = Vec::from_iter(all.iter().filter(is_failure));
    print(&if json {
        difference::json(&all, &failures)
    } else {
        difference::text(&all, &before.0)
    })?;
    if let Some(first) = failures.first() {
        bail!(
            "{} is {:.1}% slower, which is more than --fail-above allows",
            difference::name(first),
            first.regression().unwrap_or(0.0)
        );
    }
    Ok(())
}
