//! `kymo export`

use std::path::PathBuf;

use kymo_export::Format;
use kymo_record::Job;
use kymo_store::Purpose;

use crate::export_shares::SharedExport;
use crate::exporting;
use crate::output::Usage;
use crate::reading::Source;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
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

pub fn export(
    Arguments {
        source,
        format,
        output,
        force,
    }: Arguments,
) -> anyhow::Result<()> {
    kymo_record::check_keys(&output).map_err(Usage)?;
    let purpose = if format == Format::Perfetto {
        Purpose::Timeline
    } else {
        Purpose::Events
    };
    let job = Job::find();
    if let Some(
        job @ Job {
            size: Some(size @ 2..),
            is_launched: true,
            ..
        },
    ) = job
    {
        let export = SharedExport {
            job,
            size,
            format,
            output: &output,
            force,
        };
        return export.write(|| source.open(purpose));
    }
    let ((run, window), path) = (source.open(purpose)?, kymo_record::expand(&output, job));
    if format == Format::Parquet {
        exporting::warn_of_other_ranks(&run, &path);
    }
    exporting::export(&run, window, format, &path, force)
}
