//! The GPU counters that a user can name: the hardware's own, and *derived* ones, which are
//! formulas over those. Kymo ships some derived counters, and `--extra-counters` adds more from
//! YAML files.

use std::path::PathBuf;

use anyhow::bail;
use kymo_devices::counting::CounterCatalog;
use kymo_gpu::Definitions;
use kymo_input::text::read_text;
use kymo_patch::Pattern;
use kymo_report::counter_list::{
    CounterList, CounterSet, DerivedCounter, HardwareCounter, HardwareCounters,
};
use kymo_report::terminal::{Usage, print, say};

/// The limit on a file of counters. rocprofiler-sdk's whole list is under a megabyte.
const MAX_YAML_BYTES: u64 = 4 << 20;

/// Kymo's own derived counters, and then those in `files`.
pub(crate) fn counter_definitions(files: &[PathBuf]) -> Result<Definitions, Usage> {
    let mut definitions = Definitions::shipped().map_err(Usage)?;
    for file in files {
        let name = file.display().to_string();
        let text = read_text(file, MAX_YAML_BYTES).map_err(|error| {
            Usage(format!(
                "cannot read {name}: {error}. Name a YAML file of counters"
            ))
        })?;
        definitions.add(&name, &text).map_err(Usage)?;
    }
    Ok(definitions)
}

/// The flags of `kymo list counters`. The comments on the fields are the help text.
#[derive(Default, clap::Args)]
pub struct CounterListFlags {
    /// Only those whose name or description matches
    #[arg(value_name = "REGEX")]
    pub pattern: Option<Pattern>,
    /// Those of this chip, such as GH100 or gfx942 [default: that of the first GPU]
    #[arg(long, value_name = "NAME")]
    pub chip: Option<String>,
    /// Those that --device-counters takes, which are fewer
    #[arg(long)]
    pub device: bool,
    /// Derived counters, in rocprofiler-sdk's YAML
    #[arg(long, value_name = "FILE")]
    pub extra_counters: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl CounterListFlags {
    /// Prints the counters that the flags ask for.
    pub fn print_list(&self) -> anyhow::Result<()> {
        let definitions = counter_definitions(&self.extra_counters)?;
        let catalog = CounterCatalog::load(self.chip.clone(), self.device);
        let list = self.matching(&definitions, &catalog);
        if catalog.kinds.is_empty() {
            say(why_hardware_is_unlisted(&catalog));
        }
        if self.json {
            return print(&list.json());
        }
        let text = list.text();
        if text.is_empty() {
            bail!("no counter matches. Try a shorter pattern");
        }
        print(&text)
    }

    fn matches(&self, name: &str, description: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| {
            pattern.matches_function(name) || pattern.matches_function(description)
        })
    }

    fn matching(&self, definitions: &Definitions, catalog: &CounterCatalog) -> CounterList {
        let architectures = catalog.architectures();
        let mut list = CounterList {
            chip: catalog.chip.clone(),
            ..CounterList::default()
        };
        for (name, members) in &definitions.sets {
            let mut members = members.clone();
            members.retain(|member| definitions.is_for(member, &architectures));
            if self.matches(name, "") && !members.is_empty() {
                let name = name.clone();
                list.sets.push(CounterSet { name, members });
            }
        }
        for derived in definitions.of_chip(&architectures) {
            if self.matches(&derived.name, &derived.description) {
                list.derived.push(DerivedCounter {
                    name: derived.name.clone(),
                    description: derived.description.clone(),
                    expression: derived.text.clone(),
                });
            }
        }
        for kind in &catalog.kinds {
            let mut counters = Vec::new();
            for counter in &kind.counters {
                if self.matches(&counter.name, &counter.description) {
                    counters.push(HardwareCounter {
                        name: counter.name.clone(),
                        unit: counter.unit.clone(),
                        description: counter.description.clone(),
                    });
                }
            }
            if !counters.is_empty() {
                let suffixes = kind.suffixes.clone();
                list.hardware.push(HardwareCounters { suffixes, counters });
            }
        }
        list
    }
}

fn why_hardware_is_unlisted(catalog: &CounterCatalog) -> &'static str {
    if catalog.is_amd() {
        "AMD's own counters are known only once a program runs. The rocprofv3 that comes with ROCm \
         lists them with -L"
    } else {
        "the hardware's own counters are not listed: that needs the libcupti of CUDA 12.6 or later, \
         and a GPU or a known --chip. See `kymo doctor`"
    }
}
