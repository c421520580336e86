//! `kymo export`

use std::path::PathBuf;

use kymo_formats::Format;
use kymo_record::Job;
use kymo_store::Purpose;

use crate::exporting;
use crate::output::say;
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

pub fn export(Arguments { source, format, output, force }: Arguments) -> anyhow::Result<()> {
    let (mut run, window) = source.open(if format == Format::Perfetto {
        Purpose::Timeline
    } else {
        Purpose::Events
    })?;
    let job = Job::find();
    let mut path = kymo_record::expand(&output, job);
    if format == Format::Parquet && job.is_none_or(|it| it.rank == 0) {
        exporting::warn_of_other_ranks(&run, &path);
    }
    // Under a launcher, each rank takes its share of the parts.
    if let Some(Job { rank, size: Some(size @ 2..), .. }) = job {
        let parts = run.parts.len();
        if rank == 0 && parts > 1 {
            say(format_args!(
                "this is one of {size} ranks, and each exports its share of the {parts} parts"
            ));
        }
        // Parquet's partitions are by rank, and each must have one writer.
        let is_by_rank = format == Format::Parquet;
        run.keep(|part, it| {
            (if is_by_rank { it.rank.unwrap_or(0) } else { part as u32 }) % size == rank
        });
        if run.parts.is_empty() {
            return Ok(());
        }
        // Other formats name their files by pid, which hosts may have in common.
        if parts > 1 && format != Format::Parquet && !output.to_string_lossy().contains("%rank%") {
            path = kymo_record::suffixed(&path, &format!("-{rank}"));
        }
    }
    exporting::export(&run, window, format, &path, force)
}
