//! `kymo export`

use std::path::PathBuf;

use kymo_formats::Format;

use crate::exporting;
use crate::reading::Source;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// The format to write
    #[arg(long)]
    format: Format,
    /// The file to write, or for csv the folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn export(Arguments { source, format, output, force }: Arguments) -> anyhow::Result<()> {
    let (run, window) = source.open()?;
    exporting::export(&run, window, format, &output, force)
}
