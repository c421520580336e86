//! Reads a file of settings or of jobs, and does nothing that it says. The fuzz target uses this.

use anyhow::{Context, Result};

use crate::files::Text;
use crate::rocprof_sys::config;
use crate::rocprof_sys::settings::Settings;
use crate::rocprofv3;
use crate::tool::Tool;

/// Reads `contents` as the config file or preset `name`. It sets no variable, and follows no
/// include.
pub fn check_config(name: &str, contents: &[u8]) -> Result<()> {
    check(name, contents, |tool, file| {
        config::read_alone(&mut Settings::new(tool), file)
    })
}

/// Reads `contents` as rocprofv3's input file `name`, and runs none of its jobs.
pub fn check_input(name: &str, contents: &[u8]) -> Result<()> {
    check(name, contents, rocprofv3::read_alone)
}

fn check(name: &str, contents: &[u8], read: fn(&Tool, &Text) -> Result<()>) -> Result<()> {
    let mut tool = Tool::new("check", &[]);
    tool.is_dry = true;
    let text =
        kymo_store::text::decode_text(contents).with_context(|| format!("cannot read {name:?}"))?;
    read(&tool, &Text::new(name, &text))
}
