//! Reads a file of settings or of jobs, and does nothing that it says. The fuzz target uses this.

use anyhow::{Context, Result};

use crate::files::Text;
use crate::sys::config;
use crate::sys::settings::Settings;
use crate::tool::Tool;
use crate::v3;

/// Reads `contents` as the config file or preset `name`. It sets no variable, and follows no include.
pub fn check_config(name: &str, contents: &[u8]) -> Result<()> {
    check(name, contents, |tool, file| {
        config::read_alone(&mut Settings::new(tool), file)
    })
}

/// The same for an input file of rocprofv3.
pub fn check_input(name: &str, contents: &[u8]) -> Result<()> {
    check(name, contents, v3::read_alone)
}

fn check(name: &str, contents: &[u8], read: fn(&Tool, &Text) -> Result<()>) -> Result<()> {
    let mut tool = Tool::new("check", &[]);
    tool.is_dry = true;
    let text =
        kymo_store::text::decode_text(contents).with_context(|| format!("cannot read {name:?}"))?;
    read(&tool, &Text::new(name, &text))
}
