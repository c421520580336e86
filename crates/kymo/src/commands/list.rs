//! `kymo list`

use std::path::PathBuf;

use anyhow::{Result, bail};

use kymo_record::{Catalog, Pattern};
use kymo_report::counter_list::{
    CounterList, CounterSet, DerivedCounter, HardwareCounter, HardwareCounters,
};
use serde_json::Value;

use crate::gpu_flags;
use crate::output;
use crate::settings::{Resolved, Sources};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// What --gpu-counters and --device-counters take
    Counters(Counters),
    /// The settings of `run` and `attach`, with the values that files, variables and presets give them
    Settings(Configured),
    /// What --preset takes
    Presets(Configured),
}

#[derive(clap::Args)]
struct Configured {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
}

impl Configured {
    fn print(&self, text: fn(&Resolved) -> String, json: fn(&Resolved) -> Value) -> Result<()> {
        let resolved = self.sources.resolve()?;
        resolved.warn();
        output::print(&if self.json {
            format!("{:#}\n", json(&resolved))
        } else {
            text(&resolved)
        })
    }
}

#[derive(clap::Args)]
struct Counters {
    /// Only those whose name or description matches
    #[arg(value_name = "REGEX")]
    pattern: Option<Pattern>,
    /// Those of this chip, such as GH100 or gfx942 [default: that of the first GPU]
    #[arg(long, value_name = "NAME")]
    chip: Option<String>,
    /// Those that --device-counters takes, which are fewer
    #[arg(long)]
    device: bool,
    /// Derived counters, in rocprofiler-sdk's YAML
    #[arg(long, value_name = "FILE")]
    extra_counters: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn list(Arguments { kind }: Arguments) -> Result<()> {
    match kind {
        Kind::Counters(wishes) => counters(wishes),
        Kind::Settings(wishes) => wishes.print(Resolved::settings_text, Resolved::settings_json),
        Kind::Presets(wishes) => wishes.print(Resolved::presets_text, Resolved::presets_json),
    }
}

fn counters(wishes: Counters) -> Result<()> {
    let definitions = gpu_flags::definitions(&wishes.extra_counters)?;
    let catalog = Catalog::load(wishes.chip.clone(), wishes.device);
    let (chip, is_listed) = (catalog.architectures(), !catalog.kinds.is_empty());
    let matches = |texts: [&str; 2]| {
        wishes
            .pattern
            .as_ref()
            .is_none_or(|it| texts.iter().any(|text| it.matches_function(text)))
    };

    let mut list = CounterList {
        chip: catalog.chip.clone(),
        ..CounterList::default()
    };
    for (name, members) in &definitions.sets {
        let mut members = members.clone();
        members.retain(|member| definitions.is_for(member, &chip));
        if matches([name, ""]) && !members.is_empty() {
            let name = name.clone();
            list.sets.push(CounterSet { name, members });
        }
    }
    for derived in definitions.of_chip(&chip) {
        if matches([&derived.name, &derived.description]) {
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
            let (name, description) = (&counter.name, &counter.description);
            if matches([name, description]) {
                counters.push(HardwareCounter {
                    name: name.clone(),
                    unit: counter.unit.clone(),
                    description: description.clone(),
                });
            }
        }
        if !counters.is_empty() {
            let suffixes = kind.suffixes.clone();
            list.hardware.push(HardwareCounters { suffixes, counters });
        }
    }
    if !is_listed {
        output::say(match catalog.is_amd() {
            true => {
                "AMD's own counters are known only once a program runs. The rocprofv3 that comes with ROCm lists them with -L"
            }
            false => {
                "the hardware's own counters are not listed: that needs the libcupti of CUDA 12.6 or later, and a GPU or a known --chip. See `kymo doctor`"
            }
        });
    }
    match list.text() {
        _ if wishes.json => output::print(&list.json()),
        text if text.is_empty() => bail!("no counter matches. Try a shorter pattern"),
        text => output::print(&text),
    }
}
