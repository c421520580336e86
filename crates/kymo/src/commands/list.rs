//! `kymo list`: shows the GPU counters, the settings or the presets that can be chosen.

use anyhow::Result;
use kymo_config::CounterListFlags;
use kymo_config::flags::SourceFlags;
use kymo_config::settings::{self, ResolvedSettings};
use kymo_report::terminal::print;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    list: List,
}

#[derive(clap::Subcommand)]
enum List {
    /// What --gpu-counters and --device-counters take
    Counters(CounterListFlags),
    /// The settings of `run` and `attach`, with the values that files, variables and presets give them
    Settings(SettingsListFlags),
    /// What --preset takes
    Presets(SettingsListFlags),
}

#[derive(clap::Args)]
struct SettingsListFlags {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: SourceFlags,
}

pub fn execute(arguments: Arguments) -> Result<()> {
    match arguments.list {
        List::Counters(flags) => flags.print_list(),
        List::Settings(flags) => flags.print(settings::settings_text, settings::settings_json),
        List::Presets(flags) => flags.print(settings::presets_text, settings::presets_json),
    }
}

impl SettingsListFlags {
    /// Resolves the settings, and prints them with the renderer that the flags choose.
    fn print(
        &self,
        as_text: fn(&ResolvedSettings) -> String,
        as_json: fn(&ResolvedSettings) -> Value,
    ) -> Result<()> {
        let resolved = ResolvedSettings::for_sources(&self.sources)?;
        resolved.print_warnings();
        if self.json {
            print(&format!("{:#}\n", as_json(&resolved)))
        } else {
            print(&as_text(&resolved))
        }
    }
}
