//! Which counters are counted, and in which kernels. What is wrong is refused before the program starts.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kymo_abi::rocprofiler::{MAX_COUNTER_NAME, MAX_COUNTERS, RESOLUTIONS};
use kymo_gpu::{Definitions, Formulas};
use kymo_patch::Pattern;
use kymo_store::near_names;

use super::Catalog;

const EXAMPLE: &str = "Write a set such as memory, or names from `kymo list counters`";
const MAX_RANGES: usize = 16;

/// The counters that a user has named, and those of the hardware that they need.
#[derive(Clone)]
pub struct GpuCounters {
    pub formulas: Arc<Formulas>,
    pub(super) chip: String,
}

impl GpuCounters {
    /// From lists with commas or spaces between the names. Call it before starting any thread.
    pub fn choose(
        lists: &[String],
        definitions: &Definitions,
        is_of_devices: bool,
    ) -> Result<Self, String> {
        let names = lists
            .iter()
            .flat_map(|it| it.split([',', ' ']))
            .filter(|it| !it.is_empty());
        let names = Vec::from_iter(names.map(String::from));
        if names.is_empty() {
            return Err(format!("no GPU counter is named. {EXAMPLE}"));
        }
        let catalog = Catalog::load(None, is_of_devices);
        let formulas = Formulas::new(&names, definitions, &catalog.architectures())?;
        if formulas.inputs.is_empty() {
            return Err(format!(
                "{} needs none of the hardware's counters. {EXAMPLE}",
                names[0]
            ));
        } else if formulas.inputs.len() > MAX_COUNTERS {
            return Err(format!(
                "at most {MAX_COUNTERS} GPU counters can be counted at once. Count the rest in another run"
            ));
        }
        formulas
            .inputs
            .iter()
            .try_for_each(|it| check(it, &catalog, definitions, is_of_devices))?;
        if let Some(name) = formulas
            .first_with_instances()
            .filter(|_| !catalog.kinds.is_empty())
        {
            return Err(format!(
                "{name} needs single instances of a counter, which CUPTI does not give. Use the suffixes .sum, .avg, .min and .max"
            ));
        }
        if is_of_devices && let Some(passes @ 2..) = catalog.passes(&formulas.inputs) {
            return Err(format!(
                "these counters take {passes} passes, and a device's must fit one. Choose fewer, or use --gpu-counters"
            ));
        }
        Ok(Self {
            formulas: formulas.into(),
            chip: catalog.chip,
        })
    }
}

fn check(
    name: &str,
    catalog: &Catalog,
    definitions: &Definitions,
    is_of_devices: bool,
) -> Result<(), String> {
    let is_word = |it: &str| {
        it.chars()
            .all(|it| it.is_ascii_alphanumeric() || "_.".contains(it))
    };
    if !is_word(name) || name.len() > MAX_COUNTER_NAME {
        return Err(format!("{name:?} is not a GPU counter's name. {EXAMPLE}"));
    }
    let own = catalog.names(|it| name.starts_with(it));
    if catalog.kinds.is_empty() || own.iter().any(|it| it == name) {
        return Ok(());
    } else if RESOLUTIONS.iter().any(|it| name.ends_with(it)) {
        return Err(
            "only AMD's GPUs can accumulate a counter. On NVIDIA's, its .sum is over all cycles"
                .into(),
        );
    }
    // A name is first matched without its suffix, as all of them together are over a hundred thousand.
    let (stem, architectures) = (
        name.split('.').next().unwrap_or(name),
        catalog.architectures(),
    );
    let stems = catalog
        .kinds
        .iter()
        .flat_map(|it| &it.counters)
        .map(|it| &*it[0]);
    let stems = near_names(stem, stems);
    let whole = catalog.names(|it| {
        if stems.contains(&stem) {
            it == stem
        } else {
            stems.contains(&it)
        }
    });
    let derived = definitions
        .sets
        .keys()
        .chain(definitions.of_chip(&architectures).map(|it| &it.name));
    let spelled = if name == stem && !whole.is_empty() && stems.contains(&stem) {
        format!("{name}.sum")
    } else {
        name.into()
    };
    let near = near_names(&spelled, whole.iter().chain(derived).map(|it| &**it)).join(", ");
    let (chip, scope) = (
        &catalog.chip,
        if is_of_devices {
            " for whole devices"
        } else {
            ""
        },
    );
    Err(format!(
        "{chip} has no counter {name}{scope}. The nearest names are {near}. `kymo list counters` has all"
    ))
}

/// A launch is counted if its kernel matches a wanted pattern, or there is none, and no excluded one.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct KernelChoice {
    pub wanted: Vec<Pattern>,
    pub excluded: Vec<Pattern>,
    /// Those of each kernel, from 1 on. None is all.
    pub launches: Vec<RangeInclusive<u64>>,
}

impl KernelChoice {
    /// From `1-3,7,10-`. rocprofv3 has brackets around each.
    pub fn parse_launches(text: &str) -> Result<Vec<RangeInclusive<u64>>, String> {
        let range = |text: &str| {
            let text = text.trim_matches(['[', ']', ' ']);
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let range = first.parse().ok()?..=if last.is_empty() {
                u64::MAX
            } else {
                last.parse().ok()?
            };
            (*range.start() > 0 && !range.is_empty()).then_some(range)
        };
        let all = text.split(',').map(range).collect::<Option<Vec<_>>>();
        all.filter(|it| it.len() <= MAX_RANGES).ok_or(format!(
            "write up to {MAX_RANGES} launches or ranges, counted from 1, such as 1-3,7,10-"
        ))
    }

    pub fn includes(&self, symbol: &str) -> bool {
        let name = kymo_symbols::demangle(symbol.strip_suffix(".kd").unwrap_or(symbol));
        // A template's name starts with its result's type.
        let matches = |it: &Pattern| {
            it.matches_function(name.strip_prefix("void ").unwrap_or(&name))
                || it.matches_function(&name)
        };
        (self.wanted.is_empty() || self.wanted.iter().any(matches))
            && !self.excluded.iter().any(matches)
    }
}
