//! `kymo instrument`: writes a copy of a binary that has the code for tracing its functions built in.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::bail;
use kymo_config::flags::{FunctionFlags, all_functions};
use kymo_export::files;
use kymo_record::Origin;
use kymo_report::terminal::{say, warn};
use kymo_report::units::count;
use kymo_store::Error;

use crate::commands::simulate::print_verdicts;

/// The bits of a file's mode that the copy keeps. It does not get the set-id bits.
const PERMISSION_BITS: u32 = 0o777;

#[derive(clap::Args)]
pub struct Arguments {
    /// An executable or a shared library. It is only read
    binary: PathBuf,
    /// The file to write. It records under `kymo run`, and otherwise runs as the original does
    #[arg(short, long, value_name = "OUT", required_unless_present = "simulate")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    functions: FunctionFlags,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        binary,
        output,
        force,
        functions,
    } = arguments;
    let simulates = functions.simulates();
    let selection = functions.into_selection().unwrap_or_else(all_functions);
    let Some(output) = output.filter(|_| !simulates) else {
        return print_verdicts(Origin::File(&binary), &selection);
    };
    let input = binary.metadata();
    if let (Ok(input), Ok(existing)) = (&input, output.metadata())
        && input.dev() == existing.dev()
        && input.ino() == existing.ino()
    {
        bail!("{output:?} is the input, which is never changed. Choose another name with -o");
    }
    files::check_replaceable(&output, force)?;

    let instrumented = kymo_record::instrument(&binary, &selection)?;
    for complaint in &instrumented.complaints {
        warn(complaint);
    }
    let counts = instrumented.counts();
    say(format_args!(
        "functions: {} exact, {} estimated, {} skipped",
        count(counts.exact as u64),
        count(counts.estimated as u64),
        count(counts.skipped as u64)
    ));
    let mode = input.map_or(PERMISSION_BITS, |input| input.mode() & PERMISSION_BITS);
    files::write_whole(&output, force, mode, |file| {
        instrumented.write(file.as_file()).map_err(Error::Output)
    })
}
