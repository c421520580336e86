//! Puts an export where the user has asked for it, and says so.
//!
//! Each file is written under a temporary name and then renamed, so that its name appears only once
//! it is whole. Nothing is replaced without `--force`. CSV and Parquet are folders of tables, and a
//! Parquet table is a folder with a *partition*, `rank=N/`, for each rank.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail};
use clap::ValueEnum;
use kymo_report::reading::{progress, warn_of_damage};
use kymo_report::terminal::{say, shell_word, warn};
use kymo_report::units;
use kymo_store::{Error, Purpose, Run, TimeRange};
use tempfile::{NamedTempFile, TempDir};

use crate::interruption::RemoveOnSignal;
use crate::parquet::PARQUET_TABLES;
use crate::parquet::partition_number;
use crate::staging::stage;
use crate::{Format, MissingData, export};

/// The permissions of an ordinary new file, before the umask.
pub const FILE_MODE: u32 = 0o666;

/// Writes the time `range` of `run` to the file or folder `output`.
pub fn export_to(
    run: &Run,
    range: TimeRange,
    format: Format,
    output: &Path,
    force: bool,
) -> Result<()> {
    if !format.is_folder() {
        check_replaceable(output, force)?;
    }
    if let Some(MissingData { what, remedy }) = format.missing_data(run) {
        warn(format_args!(
            "this format holds {what}, and the run has none. {remedy}"
        ));
    }
    let write = |path: &Path| {
        let mut progress = progress(run, "Exporting");
        export(run, range, format, path, &mut progress)?;
        warn_of_damage(run);
        Ok(())
    };
    if format.is_folder() {
        fill_folder(output, force, write)
    } else {
        write_whole(output, force, FILE_MODE, |file| write(file.path()))
    }
}

/// Exports the run in `folder` into that same folder, and removes any exports that are there: they
/// are of the run that this one has replaced. A format that fails gets a warning.
pub fn export_into_run(folder: &Path, formats: &[Format]) -> Result<()> {
    let mut run = None;
    if !formats.is_empty() {
        run = Some(Run::open_for(&[folder], Purpose::Timeline)?);
    }
    for &format in Format::value_variants() {
        let output = folder.join(format.file_name());
        let _ = if format.is_folder() {
            remove_tables(&output)
        } else {
            fs::remove_file(&output)
        };
        if formats.contains(&format)
            && let Some(run) = &run
            && let Err(error) = export_to(run, TimeRange::ALL, format, &output, true)
        {
            warn(error);
        }
    }
    Ok(())
}

/// Fails if `output` exists, unless it is a plain file and `force` is given.
pub fn check_replaceable(output: &Path, force: bool) -> Result<()> {
    match output.symlink_metadata() {
        Ok(found) if !found.is_file() => {
            bail!("{output:?} exists and is not a plain file. Choose another name")
        }
        Ok(_) if !force => bail!(already_exists(output)),
        _ => Ok(()),
    }
}

/// Has `write` fill a new file with the permissions `mode`, and then names that `output`.
pub fn write_whole(
    output: &Path,
    force: bool,
    mode: u32,
    write: impl FnOnce(&NamedTempFile) -> kymo_store::Result<()>,
) -> Result<()> {
    let file = stage(output, mode).map_err(|cause| unwritable(output, cause))?;
    let _on_signal = RemoveOnSignal::new(file.path());
    write(&file).map_err(|error| with_path(output, error))?;
    let renamed = if force {
        file.persist(output)
    } else {
        file.persist_noclobber(output)
    };
    let file = renamed.map_err(|failure| unwritable(output, failure.error))?;
    let size = units::size(file.metadata()?.len());
    say(format_args!("wrote {} ({size})", shell_word(output)));
    Ok(())
}

/// Has `write` fill an empty folder, and then moves its tables into `output`, which is made if need
/// be. Whatever else is in `output` stays.
fn fill_folder(
    output: &Path,
    force: bool,
    write: impl FnOnce(&Path) -> kymo_store::Result<()>,
) -> Result<()> {
    if output.exists() && !output.is_dir() {
        bail!(
            "this format is a folder of files, and {output:?} is not one. Choose another name \
             with -o"
        );
    }
    fs::create_dir_all(output).map_err(|cause| unwritable(output, cause))?;
    // The temporary name in the full error would only confuse.
    let staged = TempDir::with_prefix_in("kymo-export-", output)
        .map_err(|cause| unwritable(output, cause.kind().into()))?;
    let _on_signal = RemoveOnSignal::new(staged.path());
    write(staged.path()).map_err(|error| with_path(output, error))?;

    let pieces = files_and_partitions(staged.path())?;
    if force {
        remove_old_partitions(output, &pieces);
    } else if let Some(taken) = pieces.iter().find(|piece| output.join(piece).exists()) {
        bail!(already_exists(&output.join(taken)));
    }
    for piece in &pieces {
        move_to(&staged.path().join(piece), &output.join(piece))
            .map_err(|cause| unwritable(output, cause))?;
    }
    say(format_args!(
        "wrote {} table(s) into {}",
        pieces.len(),
        shell_word(output)
    ));
    Ok(())
}

/// Lists what is moved as a whole, relative to `folder`: its files, and each table's partitions.
fn files_and_partitions(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut pieces = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = PathBuf::from(entry?.file_name());
        if folder.join(&name).is_dir() {
            for partition in fs::read_dir(folder.join(&name))? {
                pieces.push(name.join(partition?.file_name()));
            }
        } else {
            pieces.push(name);
        }
    }
    Ok(pieces)
}

/// Removes all partitions of the ranks in `new_pieces`, even in tables for which they have no new
/// rows.
fn remove_old_partitions(output: &Path, new_pieces: &[PathBuf]) {
    let partitions = BTreeSet::from_iter(new_pieces.iter().filter_map(|piece| piece.iter().nth(1)));
    for table in PARQUET_TABLES {
        for partition in &partitions {
            let _ = remove_tables(&output.join(table).join(partition));
        }
    }
}

fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    if let Some(folder) = to.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::rename(from, to)
}

/// Removes an exported folder, unless it holds something else than tables.
fn remove_tables(folder: &Path) -> io::Result<()> {
    for entry in folder.read_dir()?.flatten() {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if entry.file_type()?.is_dir() {
            remove_tables(&path)?;
        } else if extension == "csv" || extension == "parquet" {
            fs::remove_file(&path)?;
        }
    }
    fs::remove_dir(folder)
}

/// Warns if the Parquet folder `output` has partitions of ranks that `run` lacks. Those stay, and a
/// query would add them in.
pub fn warn_of_other_ranks(run: &Run, output: &Path) {
    let mut others = partitions_in(output);
    for process in &run.processes {
        others.remove(&partition_number(process.rank));
    }
    if !others.is_empty() {
        warn(format_args!(
            "{} also holds {} rank(s) of another export, which queries will count. Choose a new \
             folder with -o to keep them apart",
            shell_word(output),
            others.len()
        ));
    }
}

/// The numbers of the partitions in any table of the Parquet folder `output`.
fn partitions_in(output: &Path) -> BTreeSet<i64> {
    let number_of = |entry: fs::DirEntry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix("rank=")?
            .parse::<i64>()
            .ok()
    };
    let mut numbers = BTreeSet::new();
    for table in PARQUET_TABLES {
        if let Ok(entries) = output.join(table).read_dir() {
            numbers.extend(entries.flatten().filter_map(number_of));
        }
    }
    numbers
}

fn already_exists(path: &Path) -> String {
    format!("{path:?} already exists. Choose another name with -o, or replace it with --force")
}

fn unwritable(output: &Path, cause: io::Error) -> Error {
    Error::Unwritable {
        path: output.into(),
        cause,
    }
}

/// Adds the user's name for the output to a writer's error, which has no path.
fn with_path(output: &Path, error: Error) -> Error {
    match error {
        Error::Output(cause) => unwritable(output, cause),
        other => other,
    }
}
