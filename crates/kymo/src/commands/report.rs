//! `kymo report`

use crate::reading::Source;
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
    let (run, summary) = arguments.source.summarise()?;
    let report =
        if arguments.json { json::render(&run, &summary)? } else { text::full(&run, &summary) };
    crate::output::print(&report)
}
