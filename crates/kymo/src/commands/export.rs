//! `kymo export`: writes runs in another tool's format. Under a launcher, the ranks share the work.

use std::path::PathBuf;

use kymo_config::{Job, check_keys, expand, suffixed};
use kymo_export::{Format, SharedExport, files};
use kymo_report::terminal::Usage;
use kymo_store::Purpose;

use crate::run_input::RunInput;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: RunInput,
    /// The format to write
    #[arg(long)]
    format: Format,
    /// The file to write, or for csv and parquet the folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        input,
        format,
        output,
        force,
    } = arguments;
    check_keys(&output).map_err(Usage)?;
    let purpose = match format {
        Format::Perfetto => Purpose::Timeline,
        _ => Purpose::Events,
    };
    let job = Job::find();
    if let Some(job) = job
        && let Some(ranks) = job.launched_size()
    {
        let output_of = |rank, must_be_own| {
            let path = expand(&output, Some(job.as_rank(rank)));
            if must_be_own && !output.to_string_lossy().contains("%rank%") {
                return suffixed(&path, &format!("-{rank}"));
            }
            path
        };
        let export = SharedExport {
            launch: job.id,
            own_rank: job.rank,
            ranks,
            format,
            output_of: &output_of,
            force,
        };
        return export.write(|| input.open(purpose));
    }

    let (run, range) = input.open(purpose)?;
    let path = expand(&output, job);
    if format == Format::Parquet {
        files::warn_of_other_ranks(&run, &path);
    }
    files::export_to(&run, range, format, &path, force)
}
