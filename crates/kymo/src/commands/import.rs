//! `kymo import`: turns other tools' traces into a run.

use std::path::PathBuf;

use kymo_import::{Import, ImportOptions};
use kymo_report::terminal::{say, shell_word, warn};
use kymo_report::units;
use kymo_store::{Destination, Run};

use crate::run_input::import_into;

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

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let files = Import::of(&arguments.files)?;
    let destination = match &arguments.output {
        Some(path) => Destination::at(path, arguments.force)?,
        None => {
            let stem = arguments.files[0]
                .file_prefix()
                .unwrap_or("imported".as_ref());
            Destination::numbered(&stem.to_string_lossy())?
        }
    };
    let folder = destination.run().to_owned();
    let options = ImportOptions {
        trusts_times: arguments.trust_times,
    };
    let records = units::count(import_into(destination, &files, options)?);
    for gap in &Run::open(&[&folder])?.gaps {
        warn(gap);
    }
    let path = shell_word(&folder);
    say(format_args!(
        "wrote {path} from {records} record(s). Next: kymo report {path}"
    ));
    Ok(())
}
