//! Reads a file of settings or of jobs, and does nothing that it says. The fuzz target uses this.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use kymo_config::Options;
use kymo_record::Outcome;
use kymo_store::Run;

use crate::files::Text;
use crate::sys::config;
use crate::sys::settings::Settings;
use crate::tool::Tool;
use crate::{Kymo, v3};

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
    let mut tool = Tool::new("check", &[], &Idle);
    tool.is_dry = true;
    let text =
        kymo_store::text::decode_text(contents).with_context(|| format!("cannot read {name:?}"))?;
    read(&tool, &Text::new(name, &text))
}

/// It runs nothing and says nothing.
struct Idle;

impl Kymo for Idle {
    fn options(&self, _: &[String]) -> Result<Options> {
        bail!("a check records nothing")
    }

    fn causal(&self, _: &[String], _: &[OsString]) -> Result<kymo_record::Exit> {
        bail!("a check records nothing")
    }

    fn list(&self, _: &[String]) -> Result<()> {
        bail!("a check lists nothing")
    }

    fn advise_on_launcher(&self, _: &[OsString], _: &str, _: &[OsString], _: [&str; 2]) {}

    fn status_of(&self, _: &Outcome) -> kymo_record::Exit {
        kymo_record::Exit::SUCCESS
    }

    fn gaps(&self, _: &Run) -> Vec<String> {
        Vec::new()
    }

    fn summarise(&self, _: &Outcome) {}

    fn quoted(&self, word: &str) -> String {
        word.into()
    }

    fn say(&self, _: &str) {}

    fn print(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn print_aside(&self, _: &str) {}
}
