//! `kymo list`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};

use kymo_record::{Catalog, Pattern};
use serde_json::{Value, json};

use crate::gpu_flags;
use crate::output::{self, printable};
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

    let sets = definitions
        .sets
        .iter()
        .filter(|it| matches([it.0, ""]))
        .filter_map(|(name, members)| {
            let known = Vec::from_iter(members.iter().filter(|it| definitions.is_for(it, &chip)));
            (!known.is_empty()).then(|| json!({"name": name, "members": known}))
        });
    let derived = definitions
        .of_chip(&chip)
        .filter(|it| matches([&it.name, &it.description]));
    let derived = derived
        .map(|it| json!({"name": it.name, "description": it.description, "expression": it.text}));
    let hardware = catalog.kinds.iter().map(|kind| {
        let own = kind.counters.iter().filter(|[name, _, description]| matches([name, description]));
        let own = own.map(|[name, unit, description]| json!({"name": name, "unit": unit, "description": description}));
        json!({"suffixes": kind.suffixes, "counters": Value::from_iter(own)})
    });
    let hardware = hardware.filter(|it| it["counters"] != json!([]));
    let all = json!({
        "chip": catalog.chip, "sets": Value::from_iter(sets), "derived": Value::from_iter(derived),
        "hardware": Value::from_iter(hardware),
    });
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
    match text(&all) {
        _ if wishes.json => output::print(&format!("{all:#}\n")),
        text if text.is_empty() => bail!("no counter matches. Try a shorter pattern"),
        text => output::print(text.trim_start()),
    }
}

fn text(all: &Value) -> String {
    let list = |it: &Value| it.as_array().cloned().unwrap_or_default();
    let plain = |it: &Value| printable(it.as_str().unwrap_or_default());
    let joined = |it: &Value| Vec::from_iter(list(it).iter().map(plain)).join(" ");
    let mut text = String::new();
    let mut section = |title: &str, rows: &Value, describe: &dyn Fn(&Value) -> String| {
        for (index, row) in list(rows).iter().enumerate() {
            let heading = if index == 0 {
                format!("\n{title}\n")
            } else {
                String::new()
            };
            let _ = writeln!(
                text,
                "{heading}  {:<32}  {}",
                plain(&row["name"]),
                describe(row)
            );
        }
    };
    section("Sets", &all["sets"], &|it| joined(&it["members"]));
    section("Derived counters", &all["derived"], &|it| {
        plain(&it["description"])
    });
    for kind in list(&all["hardware"]) {
        let title = format!(
            "Counters of {}, each with one of the suffixes {}",
            plain(&all["chip"]),
            joined(&kind["suffixes"])
        );
        section(&title, &kind["counters"], &|it| plain(&it["description"]));
    }
    text
}
