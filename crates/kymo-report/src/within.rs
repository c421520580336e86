//! Reads `--within REGION[:N-M]`, which limits a report or an export to the time inside a region.
//!
//! A region is a timed interval on a thread, such as a call. Its *instances* are the times that a
//! thread has entered it, counted from 1 on each thread.

use std::ops::RangeInclusive;

use kymo_analysis::{Instances, MAX_INSTANCES};
use kymo_store::range_list::{RangeError, RangeSyntax};
use kymo_store::{Category, NameId, Run, TimeFilter};

use crate::reading::progress;
use crate::terminal::Usage;

const ALL_INSTANCES: RangeInclusive<u64> = 1..=u64::MAX;

/// Finds the stretches of time in `run` that the flag's `value` stands for.
pub fn find(value: &str, run: &Run) -> anyhow::Result<TimeFilter> {
    let refuse = |cause: &str| Err(Usage(format!("--within: {cause}")).into());
    // A name may itself end in a colon and a number.
    let choice = if regions_named(value, run).is_empty() {
        split_instances(value)
    } else {
        Ok((value, ALL_INSTANCES))
    };
    let (name, numbers) = match choice {
        Ok(choice) => choice,
        Err(advice) => return refuse(advice),
    };
    let regions = regions_named(name, run);
    let instances = Instances::find(run, &regions, numbers, &mut progress(run, "Searching"))?;
    let max_on_a_thread = instances.max_on_a_thread();
    if max_on_a_thread == 0 {
        refuse(&no_such_region(name, run))
    } else if instances.chosen == 0 {
        refuse(&format!(
            "no thread has more than {max_on_a_thread} instance(s) of {name:?}. Choose lower numbers"
        ))
    } else if instances.chosen > MAX_INSTANCES {
        refuse(&format!(
            "{name:?} has over {MAX_INSTANCES} instances. Choose some with :N-M, or a region around them"
        ))
    } else {
        Ok(instances.into_within())
    }
}

/// Splits off instances such as `:3`, `:3-7`, `:3-` or `:-7`. Any other ending belongs to the name.
fn split_instances(value: &str) -> Result<(&str, RangeInclusive<u64>), &'static str> {
    const ADVICE: &str = "instances count from 1, and the first comes first. Write, for example, step:2-10 or step:2-";
    let Some((name, ending)) = value.rsplit_once(':') else {
        return Ok((value, ALL_INSTANCES));
    };
    let syntax = RangeSyntax::between(1, u64::MAX)
        .with_open_start()
        .with_open_end();
    match syntax.parse_range(ending) {
        Ok(numbers) => Ok((name, numbers)),
        Err(RangeError::Backwards(_)) => Err(ADVICE),
        Err(RangeError::BadNumber { text, .. }) if text.parse() == Ok(0u64) => Err(ADVICE),
        Err(_) => Ok((value, ALL_INSTANCES)),
    }
}

/// The regions that `text` names. A C++ function may be named without its parameters, and a name
/// without a label, such as `[grid.c]`, stands for all labels.
fn regions_named(text: &str, run: &Run) -> Vec<NameId> {
    let mut regions = Vec::new();
    for (id, name) in NameId::enumerate(&run.names) {
        let rest = name.plain().strip_prefix(text);
        let matches_plain = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('));
        if name.category.is_region() && (name.text == text || matches_plain) {
            regions.push(id);
        }
    }
    regions
}

fn no_such_region(wanted: &str, run: &Run) -> String {
    let names = run.names.iter();
    let regions =
        names.filter(|name| name.category.is_region() && name.category != Category::Process);
    let near = kymo_store::near_names(wanted, regions.map(|name| name.text.as_str()));
    let remedy = if near.is_empty() {
        "Record with --functions, or mark it in the program".into()
    } else {
        format!("The nearest names are {near:?}")
    };
    format!("the run has no region {wanted:?}. {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_follow_the_last_colon() {
        assert_eq!(split_instances("Grid::step:3"), Ok(("Grid::step", 3..=3)));
        assert_eq!(split_instances("step:-7"), Ok(("step", 1..=7)));
        assert_eq!(split_instances("step:3-"), Ok(("step", 3..=u64::MAX)));
    }

    #[test]
    fn an_ending_that_is_no_range_belongs_to_the_name() {
        for name in ["Grid::step", "step:", "step:-"] {
            assert_eq!(split_instances(name), Ok((name, ALL_INSTANCES)));
        }
    }

    #[test]
    fn instance_zero_and_a_backward_range_are_refused() {
        for value in ["step:0", "step:0-3", "step:5-2"] {
            assert!(split_instances(value).is_err(), "{value}");
        }
    }
}
