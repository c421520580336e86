//! `kymo report`

use crate::reading::{self, Source};
use crate::report::{json, text};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print whole lists as JSON
    #[arg(long)]
    json: bool,
}

pub fn report(arguments: Arguments) -> anyhow::Result<()> {
    let (run, window) = arguments.source.open()?;
    let summary = reading::summarise(&run, window)?;
    let report =
        if arguments.json { json::render(&run, &summary)? } else { text::full(&run, &summary) };
    crate::output::print(&report)
}
