//! The flags that say where further settings come from: presets, and a file of settings.
//! The comments on the fields are the help text.

use std::path::PathBuf;

/// The flags that choose presets and the file of settings.
#[derive(clap::Args)]
#[group(id = "sources")]
#[command(
    next_help_heading = "Settings (an option such as --max-size is also a key in kymo.toml, and KYMO_MAX_SIZE)"
)]
pub struct SourceFlags {
    /// Start from these named settings. See `kymo list presets`
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(crate) preset: Vec<String>,
    /// Read this file in place of ./kymo.toml [default: $KYMO_CONFIG]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Take no settings from files or variables
    #[arg(long, conflicts_with = "config")]
    pub(crate) no_config: bool,
}
