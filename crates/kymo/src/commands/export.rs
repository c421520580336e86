//! `kymo export`

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::bail;
use kymo_formats::Format;
use kymo_store::Error;

use crate::output::{say, shell_word};
use crate::reading::{self, Source};
use crate::units;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// The format to write
    #[arg(long)]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn export(Arguments { source, format, output, force }: Arguments) -> anyhow::Result<()> {
    let (run, window) = source.open()?;
    match output.symlink_metadata() {
        Ok(found) if !found.is_file() => {
            bail!("{output:?} exists and is not a plain file. Choose another name with -o")
        }
        Ok(_) if !force => bail!(
            "{output:?} already exists. Choose another name with -o, or replace it with --force"
        ),
        _ => {}
    }
    if format.holds_only_samples() && run.stacks.locations.is_empty() {
        say(
            "warning: this format holds samples, and the run has none. Record for longer, without --no-sample",
        );
    }
    let unwritable = |cause| Error::Unwritable { path: output.clone(), cause };
    // The name appears only once the file is whole.
    let target = path::absolute(&output).map_err(unwritable)?;
    let file = tempfile::Builder::new()
        .prefix("kymo-export-")
        .suffix(".partial")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(target.parent().unwrap_or(Path::new("/")))
        .map_err(|error| unwritable(error.kind().into()))?;
    let written = kymo_formats::export(
        &run,
        window,
        format,
        file.path(),
        &mut reading::progress(&run, "Exporting"),
    );
    written.map_err(|error| match error {
        Error::Output(cause) => unwritable(cause),
        other => other,
    })?;
    let kept = if force { file.persist(&target) } else { file.persist_noclobber(&target) };
    let bytes = kept.map_err(|it| unwritable(it.error))?.metadata()?.len();
    say(format_args!("wrote {} ({})", shell_word(&output), units::size(bytes)));
    Ok(())
}
