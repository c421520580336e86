//! Writes files whose names appear only once they are whole.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use kymo_export::{Format, RemoveOnSignal};
use kymo_report::units;
use kymo_store::{Error, Run, Window};
use tempfile::{NamedTempFile, TempDir};

use crate::output::{say, shell_word};
use crate::reading;

pub fn check_place(output: &Path, force: bool) -> anyhow::Result<()> {
    match output.symlink_metadata() {
        Ok(found) if !found.is_file() => {
            bail!("{output:?} exists and is not a plain file. Choose another name")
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
    let unwritable = |cause| Error::Unwritable {
        path: output.into(),
        cause,
    };
    let file = kymo_export::stage(output, mode).map_err(unwritable)?;
    let _on_signal = RemoveOnSignal::new(file.path());
    write(&file).map_err(|error| naming(output, error))?;
    let kept = if force {
        file.persist(output)
    } else {
        file.persist_noclobber(output)
    };
    let bytes = kept.map_err(|it| unwritable(it.error))?.metadata()?.len();
    say(format_args!(
        "wrote {} ({})",
        shell_word(output),
        units::size(bytes)
    ));
    Ok(())
}

pub fn export(
    run: &Run,
    window: Window,
    format: Format,
    output: &Path,
    force: bool,
) -> anyhow::Result<()> {
    if !format.is_folder() {
        check_place(output, force)?;
    }
    if let Some([what, remedy]) = format.lack(run) {
        say(format_args!(
            "warning: this format holds {what}, and the run has none. {remedy}"
        ));
    }
    let write = |path: &Path| {
        kymo_export::export(
            run,
            window,
            format,
            path,
            &mut reading::progress(run, "Exporting"),
        )
        .inspect(|()| reading::warn_of_damage(run))
    };
    if format.is_folder() {
        fill_folder(output, force, write)
    } else {
        write_whole(output, force, 0o666, |file| write(file.path()))
    }
}

/// Adds files to a folder, which is made if need be. What else is in it stays.
fn fill_folder(
    output: &Path,
    force: bool,
    write: impl FnOnce(&Path) -> kymo_store::Result<()>,
) -> anyhow::Result<()> {
    if output.exists() && !output.is_dir() {
        bail!(
            "this format is a folder of files, and {output:?} is not one. Choose another name with -o"
        );
    }
    let unwritable = |cause| Error::Unwritable {
        path: output.into(),
        cause,
    };
    fs::create_dir_all(output).map_err(unwritable)?;
    let staged = TempDir::with_prefix_in("kymo-export-", output)
        .map_err(|it| unwritable(it.kind().into()))?;
    let _on_signal = RemoveOnSignal::new(staged.path());
    write(staged.path()).map_err(|error| naming(output, error))?;
    let mut pieces = Vec::new();
    list_pieces(staged.path(), Path::new(""), &mut pieces)?;
    if let Some(taken) = pieces
        .iter()
        .map(|it| output.join(it))
        .find(|it| it.exists() && !force)
    {
        bail!("{taken:?} already exists. Choose another name with -o, or replace it with --force");
    }
    // A rank's old partitions all go, even in the tables for which it now has no rows.
    let partitions = BTreeSet::from_iter(pieces.iter().filter_map(|it| it.iter().nth(1)));
    for table in kymo_export::PARQUET_TABLES.into_iter().filter(|_| force) {
        partitions
            .iter()
            .for_each(|it| _ = remove_tables(&output.join(table).join(it)));
    }
    for piece in &pieces {
        let (from, to) = (staged.path().join(piece), output.join(piece));
        to.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::rename(from, &to))
            .map_err(unwritable)?;
    }
    say(format_args!(
        "wrote {} table(s) into {}",
        pieces.len(),
        shell_word(output)
    ));
    Ok(())
}

/// Partitions that are in a Parquet folder already stay, and a query would add them in.
pub fn warn_of_other_ranks(run: &Run, output: &Path) {
    let own = BTreeSet::from_iter(run.processes.iter().map(|it| it.rank.map_or(-1, i64::from)));
    let rank = |it: fs::DirEntry| it.file_name().to_str()?.strip_prefix("rank=")?.parse().ok();
    let tables = kymo_export::PARQUET_TABLES
        .into_iter()
        .flat_map(|it| output.join(it).read_dir());
    let all = BTreeSet::from_iter(tables.flatten().flatten().filter_map(rank));
    if let others @ 1.. = all.difference(&own).count() {
        say(format_args!(
            "warning: {} also holds {others} rank(s) of another export, which queries will count. Choose a new folder with -o to keep them apart",
            shell_word(output)
        ));
    }
}

/// The files at the top, and the partitions of tables, which are replaced whole.
fn list_pieces(root: &Path, folder: &Path, pieces: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let piece = folder.join(entry?.file_name());
        if folder == Path::new("") && root.join(&piece).is_dir() {
            list_pieces(root, &piece, pieces)?
        } else {
            pieces.push(piece)
        }
    }
    Ok(())
}

/// Removes an exported folder, unless it holds something else.
pub fn remove_tables(folder: &Path) -> io::Result<()> {
    for entry in folder.read_dir()?.flatten() {
        if entry.file_type()?.is_dir() {
            remove_tables(&entry.path())?;
        } else if entry
            .path()
            .extension()
            .is_some_and(|it| it == "csv" || it == "parquet")
        {
            fs::remove_file(entry.path())?;
        }
    }
    fs::remove_dir(folder)
}

fn naming(output: &Path, error: Error) -> Error {
    match error {
        Error::Output(cause) => Error::Unwritable {
            path: output.into(),
            cause,
        },
        other => other,
    }
}
