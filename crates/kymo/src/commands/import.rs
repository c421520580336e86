//! `kymo import`

use std::path::PathBuf;

use kymo_import::{Import, ImportOptions};
use kymo_report::units;
use kymo_store::{Destination, Run};

use crate::output::{say, shell_word};
use crate::reading;

#[derive(clap::Args)]
pub struct Arguments {
    /// rocpd databases, rocprofv3's CSV files, folders or JSON, and Chrome or torch.profiler traces
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The run to write [default: the first file's name with .kymo, numbered if that exists]
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
    /// Take timestamps as they are, even if they look rounded
    #[arg(long)]
    trust_times: bool,
}

pub fn import(
    Arguments {
        files,
        output,
        force,
        trust_times,
    }: Arguments,
) -> anyhow::Result<()> {
    let import = Import::of(&files)?;
    let destination = match output {
        Some(path) => Destination::at(&path, force)?,
        None => Destination::numbered(
            &files[0]
                .file_prefix()
                .map_or("imported".into(), |it| it.to_string_lossy()),
        )?,
    };
    let folder = destination.run().to_owned();
    let records = reading::import(
        &import,
        destination,
        ImportOptions {
            trusts_times: trust_times,
        },
    )?;
    Run::open(&[&folder])?
        .gaps
        .iter()
        .for_each(|gap| say(format_args!("warning: {gap}")));
    let (path, records) = (shell_word(&folder), units::count(records));
    say(format_args!(
        "wrote {path} from {records} record(s). Next: kymo report {path}"
    ));
    Ok(())
}
