//! `kymo instrument`

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::bail;
use kymo_record::Origin;
use kymo_report::units::count;

use crate::output::say;
use crate::{exporting, selecting};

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
    selection: selecting::Flags,
}

pub fn instrument(
    Arguments {
        binary,
        output,
        force,
        selection,
    }: Arguments,
) -> anyhow::Result<()> {
    let output = output.filter(|_| !selection.simulate);
    let selection = selection
        .into_selection()
        .unwrap_or_else(selecting::everything);
    let Some(output) = output else {
        return selecting::simulate(Origin::File(&binary), &selection);
    };
    let [input, existing] =
        [&binary, &output].map(|it| it.metadata().ok().map(|it| (it.dev(), it.ino(), it.mode())));
    if input.is_some() && input == existing {
        bail!("{output:?} is the input, which is never changed. Choose another name with -o");
    }
    exporting::check_place(&output, force)?;
    let instrumented = kymo_record::instrument(&binary, &selection)?;
    instrumented
        .complaints
        .iter()
        .for_each(|complaint| say(format_args!("warning: {complaint}")));
    let [exact, estimated, skipped] = instrumented.counts().map(|it| count(it as u64));
    say(format_args!(
        "functions: {exact} exact, {estimated} estimated, {skipped} skipped"
    ));
    // Without the set-id bits.
    let mode = input.map_or(0o777, |(.., mode)| mode & 0o777);
    exporting::write_whole(&output, force, mode, |file| {
        instrumented
            .write(file.as_file())
            .map_err(kymo_store::Error::Output)
    })
}
