//! `--within REGION[:N-M]`

use std::ops::RangeInclusive;

use kymo_analysis::{Instances, MAX_INSTANCES};
use kymo_store::{Category, NameId, Run, Within};

use crate::output::Usage;
use crate::reading;

/// Such as `3`, `3-7`, `3-` or `-7`.
fn numbers(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |it: &str, or: u64| {
        if it.is_empty() && text.len() > 1 {
            Some(or)
        } else {
            it.parse().ok()
        }
    };
    Some(number(first, 1)?..=number(last, u64::MAX)?)
}

/// A C++ function may be named without its parameters. Without a label, a name means all that have it.
fn named(text: &str, run: &Run) -> Vec<NameId> {
    let is_match = |name: &str| {
        name.strip_prefix(text)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
    };
    (0..)
        .zip(&run.names)
        .filter(|(_, it)| it.category.is_region() && (it.text == text || is_match(it.plain())))
        .map(|it| it.0)
        .map(NameId)
        .collect()
}

pub fn find(wish: &str, run: &Run) -> anyhow::Result<Within> {
    let refuse = |words: String| Err(Usage(format!("--within: {words}")).into());
    // A name may itself end in a colon and a number.
    let split = wish
        .rsplit_once(':')
        .filter(|_| named(wish, run).is_empty())
        .and_then(|(name, rest)| Some((name, numbers(rest)?)));
    let (name, numbers) = split.unwrap_or((wish, 1..=u64::MAX));
    if numbers.is_empty() || *numbers.start() == 0 {
        return refuse("instances count from 1, and the first comes first. Write, for example, step:2-10 or step:2-".into());
    }
    let instances = Instances::find(
        run,
        &named(name, run),
        numbers,
        &mut reading::progress(run, "Searching"),
    )?;
    match (instances.chosen, instances.most()) {
        (_, 0) => {
            let known = kymo_store::near_names(
                name,
                run.names
                    .iter()
                    .filter(|it| it.category.is_region() && it.category != Category::Process)
                    .map(|it| &*it.text),
            );
            let remedy = if known.is_empty() {
                "Record with --functions, or mark it in the program".into()
            } else {
                format!("The nearest names are {known:?}")
            };
            refuse(format!("the run has no region {name:?}. {remedy}"))
        }
        (0, most) => refuse(format!(
            "no thread has more than {most} instance(s) of {name:?}. Choose lower numbers"
        )),
        (chosen, _) if chosen > MAX_INSTANCES => refuse(format!(
            "{name:?} has over {MAX_INSTANCES} instances. Choose some with :N-M, or a region around them"
        )),
        _ => Ok(instances.into_within()),
    }
}
