//! Checks the GPU counters that a user has named, and finds the hardware counters behind them.
//!
//! Whatever can be known to fail is refused here, with advice, before the program starts.

use std::sync::Arc;

use kymo_abi::gpu::hardware::{MAX_COUNTER_NAME, MAX_COUNTERS};
use kymo_abi::gpu::rocprofiler::RESOLUTIONS;
use kymo_gpu::{Definitions, Formulas};
use kymo_input::near_names;

use super::catalog::CounterCatalog;
use super::cupti_query;

const EXAMPLE: &str = "Write a set such as memory, or names from `kymo list counters`";

/// A checked choice of GPU counters.
#[derive(Clone)]
pub struct GpuCounters {
    /// The hardware counters that are needed, and how the chosen ones are computed from them.
    pub formulas: Arc<Formulas>,
    /// The chip that the choice was made for. Empty if it is not known.
    pub(super) chip: String,
}

impl GpuCounters {
    /// Checks `lists` of names, which have commas or spaces between them. They are counted on whole
    /// devices if `is_of_devices`, and else in single kernels. This forks, so call it before
    /// starting any thread.
    pub fn choose(
        lists: &[String],
        definitions: &Definitions,
        is_of_devices: bool,
    ) -> Result<Self, String> {
        let words = lists.iter().flat_map(|list| list.split([',', ' ']));
        let names = Vec::from_iter(words.filter(|word| !word.is_empty()).map(String::from));
        if names.is_empty() {
            return Err(format!("no GPU counter is named. {EXAMPLE}"));
        }
        let catalog = CounterCatalog::load(None, is_of_devices);
        let checker = ChoiceChecker {
            catalog: &catalog,
            definitions,
            is_of_devices,
        };
        let formulas = checker.plan(&names)?;
        if is_of_devices
            && let Some(passes @ 2..) = cupti_query::device_passes(&catalog.chip, &formulas.inputs)
        {
            return Err(format!(
                "these counters take {passes} passes, and a device's must fit one. Choose fewer, \
                 or use --gpu-counters"
            ));
        }
        Ok(Self {
            formulas: formulas.into(),
            chip: catalog.chip,
        })
    }
}

/// What a choice of counters is checked against.
struct ChoiceChecker<'a> {
    catalog: &'a CounterCatalog,
    definitions: &'a Definitions,
    is_of_devices: bool,
}

impl ChoiceChecker<'_> {
    /// Plans how to compute `names`, of which there is at least one.
    fn plan(&self, names: &[String]) -> Result<Formulas, String> {
        let formulas = Formulas::new(names, self.definitions, &self.catalog.architectures())?;
        if formulas.inputs.is_empty() {
            let name = &names[0];
            return Err(format!(
                "{name} needs none of the hardware's counters. {EXAMPLE}"
            ));
        }
        if formulas.inputs.len() > MAX_COUNTERS {
            return Err(format!(
                "at most {MAX_COUNTERS} GPU counters can be counted at once. Count the rest in \
                 another run"
            ));
        }
        for input in &formulas.inputs {
            self.check_hardware_counter(input)?;
        }
        if self.is_listed_by_cupti()
            && let Some(name) = formulas.first_with_instances()
        {
            return Err(format!(
                "{name} needs single instances of a counter, which CUPTI does not give. Use the \
                 suffixes .sum, .avg, .min and .max"
            ));
        }
        Ok(formulas)
    }

    fn is_listed_by_cupti(&self) -> bool {
        !self.catalog.kinds.is_empty()
    }

    /// Where no list of counters is known, any well-formed name passes, and the agent checks it.
    fn check_hardware_counter(&self, name: &str) -> Result<(), String> {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.".contains(letter);
        if !name.chars().all(is_allowed) || name.len() > MAX_COUNTER_NAME {
            return Err(format!("{name:?} is not a GPU counter's name. {EXAMPLE}"));
        }
        let candidates = self.catalog.whole_names(|stem| name.starts_with(stem));
        if !self.is_listed_by_cupti() || candidates.iter().any(|known| known == name) {
            return Ok(());
        }
        if RESOLUTIONS
            .iter()
            .any(|resolution| name.ends_with(resolution))
        {
            let advice = "only AMD's GPUs can accumulate a counter. On NVIDIA's, its .sum is over all cycles";
            return Err(advice.into());
        }
        let chip = &self.catalog.chip;
        let scope = if self.is_of_devices {
            " for whole devices"
        } else {
            ""
        };
        let suggestions = self.suggestions_for(name);
        Err(format!(
            "{chip} has no counter {name}{scope}. The nearest names are {suggestions}. \
             `kymo list counters` has all"
        ))
    }

    /// The known names that are nearest to an unknown one, between commas.
    fn suggestions_for(&self, name: &str) -> String {
        // The name is first matched without its suffix, as there are over 100,000 whole names.
        let stem = name.split('.').next().unwrap_or(name);
        let mut near_stems = near_names(stem, self.catalog.stems());
        let is_stem_right = near_stems.contains(&stem);
        if is_stem_right {
            near_stems = vec![stem];
        }
        let hardware = self.catalog.whole_names(|stem| near_stems.contains(&stem));

        let architectures = self.catalog.architectures();
        let derived = self.definitions.of_chip(&architectures);
        let mut candidates = Vec::from_iter(hardware.iter().map(String::as_str));
        candidates.extend(self.definitions.sets.keys().map(String::as_str));
        candidates.extend(derived.map(|definition| definition.name.as_str()));

        // Someone who leaves the suffix out most likely wants the sum.
        let lacks_only_suffix = is_stem_right && name == stem && !hardware.is_empty();
        let suffix = if lacks_only_suffix { ".sum" } else { "" };
        near_names(&format!("{name}{suffix}"), candidates).join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counting::cupti_query::{CounterInfo, CounterKind};

    const YAML: &str = "
peak: {architectures: {nvidia/amd: {expression: 'reduce(dram__bytes.sum, max)'}}}
piled: {architectures: {nvidia/amd: {expression: 'accumulate(waves, HIGH_RES)'}}}
fixed: {architectures: {nvidia/amd: {expression: 2 * duration_ns}}}";

    /// A stand-in for what CUPTI lists.
    fn nvidia() -> CounterCatalog {
        let counters = ["dram__bytes", "sm__cycles_active"].map(|name| CounterInfo {
            name: name.into(),
            ..CounterInfo::default()
        });
        let kind = CounterKind {
            counters: counters.into(),
            suffixes: vec![".avg".into(), ".sum".into()],
        };
        CounterCatalog {
            chip: "GH100".into(),
            kinds: vec![kind],
        }
    }

    fn amd() -> CounterCatalog {
        CounterCatalog {
            chip: "gfx942".into(),
            kinds: Vec::new(),
        }
    }

    /// The hardware counters that are needed for the names in `list`.
    fn inputs(catalog: CounterCatalog, list: &str) -> Result<Vec<String>, String> {
        let mut definitions = Definitions::default();
        definitions.add("mine.yaml", YAML)?;
        let checker = ChoiceChecker {
            catalog: &catalog,
            definitions: &definitions,
            is_of_devices: false,
        };
        let names = Vec::from_iter(list.split(',').map(String::from));
        Ok(checker.plan(&names)?.inputs)
    }

    #[test]
    fn a_listed_counter_needs_its_suffix_and_the_sum_is_suggested_first() {
        assert_eq!(
            inputs(nvidia(), "dram__bytes.avg").unwrap(),
            ["dram__bytes.avg"]
        );
        let error = inputs(nvidia(), "dram__bytes").unwrap_err();
        let expected = "GH100 has no counter dram__bytes. The nearest names are dram__bytes.sum";
        assert!(error.starts_with(expected), "{error}");
    }

    #[test]
    fn a_misspelt_counter_gets_the_nearest_whole_name() {
        let error = inputs(nvidia(), "sm__cycle_active.avg").unwrap_err();
        assert!(error.contains("names are sm__cycles_active.avg"), "{error}");
    }

    #[test]
    fn any_well_formed_name_passes_where_counters_cannot_be_listed() {
        assert_eq!(inputs(amd(), "SQ_WAVES").unwrap(), ["SQ_WAVES"]);
        for name in ["A:B", &"A".repeat(101)] {
            let error = inputs(amd(), name).unwrap_err();
            assert!(error.contains("is not a GPU counter's name"), "{error}");
        }
    }

    #[test]
    fn instances_and_accumulations_are_refused_only_on_nvidia() {
        assert!(
            inputs(nvidia(), "peak")
                .unwrap_err()
                .starts_with("peak needs single instances")
        );
        assert!(
            inputs(nvidia(), "piled")
                .unwrap_err()
                .starts_with("only AMD's GPUs")
        );
        assert_eq!(
            inputs(amd(), "peak,piled").unwrap(),
            ["dram__bytes.sum", "waves__HIGH_RES"]
        );
    }

    #[test]
    fn a_choice_needs_between_one_and_32_hardware_counters() {
        let list = |count| Vec::from_iter((0..count).map(|index| format!("C{index}"))).join(",");
        assert_eq!(inputs(amd(), &list(32)).unwrap().len(), 32);
        assert!(
            inputs(amd(), &list(33))
                .unwrap_err()
                .starts_with("at most 32")
        );
        assert!(
            inputs(amd(), "fixed")
                .unwrap_err()
                .starts_with("fixed needs none")
        );
    }
}
