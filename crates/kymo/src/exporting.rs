//! Writes files whose names appear only once they are whole.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

use anyhow::bail;
use kymo_formats::Format;
use kymo_store::{Error, Run, Window};
use tempfile::NamedTempFile;

use crate::output::{say, shell_word};
use crate::{reading, units};

pub fn check_place(output: &Path, force: bool) -> anyhow::Result<()> {
    match output.symlink_metadata() {
        Ok(found) if !found.is_file() => {
            bail!("{output:?} exists and is not a plain file. Choose another name with -o")
        }
        Ok(_) if !force => bail!(
            "{output:?} already exists. Choose another name with -o, or replace it with --force"
        ),
        _ => Ok(()),
    }
}

pub fn write_whole(
    output: &Path,
    force: bool,
    mode: u32,
    write: impl FnOnce(&NamedTempFile) -> kymo_store::Result<()>,
) -> anyhow::Result<()> {
    let unwritable = |cause| Error::Unwritable { path: output.into(), cause };
    let target = path::absolute(output).map_err(unwritable)?;
    let file = tempfile::Builder::new()
        .prefix("kymo-export-")
        .suffix(".partial")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(target.parent().unwrap_or(Path::new("/")))
        .map_err(|error| unwritable(error.kind().into()))?;
    write(&file).map_err(|error| match error {
        Error::Output(cause) => unwritable(cause),
        other => other,
    })?;
    let kept = if force { file.persist(&target) } else { file.persist_noclobber(&target) };
    let bytes = kept.map_err(|it| unwritable(it.error))?.metadata()?.len();
    say(format_args!("wrote {} ({})", shell_word(output), units::size(bytes)));
    Ok(())
}

pub fn export(
    run: &Run,
    window: Window,
    format: Format,
    output: &Path,
    force: bool,
) -> anyhow::Result<()> {
    check_place(output, force)?;
    if let Some([what, remedy]) = format.lack(run) {
        say(format_args!("warning: this format holds {what}, and the run has none. {remedy}"));
    }
    write_whole(output, force, 0o666, |file| {
        kymo_formats::export(
            run,
            window,
            format,
            file.path(),
            &mut reading::progress(run, "Exporting"),
        )
    })
}
