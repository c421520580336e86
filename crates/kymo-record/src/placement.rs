//! Where a recording goes: the run's name, the part in it, and perhaps a spool on the way.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use kymo_store::{Destination, PartWriter, Result};

use crate::Options;
use crate::job::Job;
use kymo_linux::clock;
use kymo_linux::host;

/// The name of a run.
#[derive(Default)]
pub enum Output {
    /// This path, in which keys such as `%job%` are replaced. With a key, it gets a number if it is taken.
    Named(PathBuf),
    /// `PROGRAM.kymo` in the current directory, with a number if that exists, or with the job's.
    #[default]
    AfterProgram,
    /// The same with another stem.
    Numbered(String),
    /// A run that gains a part.
    Existing(PathBuf),
}

const KEYS: [&str; 4] = ["%job%", "%step%", "%rank%", "%hostname%"];

/// Refuses a path with a `%key%` that Kymo does not replace.
pub fn check_keys(path: &Path) -> std::result::Result<(), String> {
    let text = path.to_string_lossy();
    let mut rest = &*text;
    while let Some((_, after)) = rest.split_once('%') {
        let is_in_key = |letter: char| letter.is_ascii_alphabetic() || letter == '_';
        let (word, tail) = after.split_at(
            after
                .find(|letter| !is_in_key(letter))
                .unwrap_or(after.len()),
        );
        rest = after;
        if let Some(tail) = tail.strip_prefix('%').filter(|_| !word.is_empty()) {
            if !KEYS.contains(&&*format!("%{word}%")) {
                return Err(format!(
                    "{path:?} has the unknown key %{word}%. Use {}",
                    KEYS.join(", ")
                ));
            }
            rest = tail;
        }
    }
    Ok(())
}

/// `path` with `suffix` before its extension.
pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    name.extend(
        path.extension()
            .into_iter()
            .flat_map(|it| [".".as_ref(), it]),
    );
    path.with_file_name(name)
}

/// `path` with its `%` names replaced, by values that cannot lead into another folder.
pub fn expand(path: &Path, job: Option<Job>) -> PathBuf {
    let values = [
        ("%job%", Job::name(job)),
        ("%step%", Job::step()),
        ("%rank%", job.map_or(0, |it| it.rank).to_string()),
        ("%hostname%", host::host_name()),
    ];
    let (mut rest, mut expanded) = (path.as_os_str().as_bytes(), Vec::new());
    while !rest.is_empty() {
        let found = values
            .iter()
            .find(|(key, _)| rest.starts_with(key.as_bytes()));
        let (taken, text) = found.map_or((1, rest[..1].into()), |(key, value)| {
            let is_dots = value.bytes().all(|it| it == b'.');
            (
                key.len(),
                value
                    .replace(if is_dots { '.' } else { '/' }, "_")
                    .into_bytes(),
            )
        });
        expanded.extend(text);
        rest = &rest[taken..];
    }
    OsString::from_vec(expanded).into()
}

impl Output {
    /// Whether all ranks write into one run.
    pub fn is_shared(&self) -> bool {
        !self.is_one_ranks() && !self.has("%hostname%")
    }

    /// Whether each has a run of its own.
    pub fn is_one_ranks(&self) -> bool {
        self.has("%rank%")
    }

    fn has(&self, key: &str) -> bool {
        matches!(self, Self::Named(path) if path.to_string_lossy().contains(key))
    }

    pub(crate) fn make(&self, program: &str, force: bool, job: Option<Job>) -> Result<Destination> {
        let run = match (self, job) {
            (Self::Named(path), _) => expand(path, job),
            (Self::Existing(run), _) => return Destination::added_to(run),
            (Self::Numbered(stem), _) => return Destination::numbered(stem),
            (Self::AfterProgram, None | Some(Job { size: Some(1), .. })) => {
                return Destination::numbered(program);
            }
            (Self::AfterProgram, Some(job)) => {
                format!("{program}-{:08x}.kymo", job.id as u32).into()
            }
        };
        let is_fixed = matches!(self, Self::Named(_)) && !KEYS.iter().any(|key| self.has(key));
        // Any other name just gets its next number, on which even a node that joins late agrees.
        let worker_restarts = if force || is_fixed {
            Job::worker_restarts()
        } else {
            0
        };
        let run = match Job::requeues().saturating_add(worker_restarts) {
            0 => run,
            restarts => suffixed(&run, &format!("-restart{restarts}")),
        };
        if matches!(self, Self::Named(path) if path.parent() != run.parent()) {
            // A failure shows when the run is made.
            let _ = run.parent().map(std::fs::create_dir_all);
        }
        let rank = job.map(|job| (job.id, job.rank));
        if force || is_fixed {
            return match rank {
                Some(rank) => Destination::joining(&run, rank, force),
                None => Destination::at(&run, force),
            };
        }
        let numbered = |number| suffixed(&run, &format!("-{number}"));
        Destination::first_free(&run, rank, job.and_then(Job::earliest_start), numbered)
    }
}

pub struct Placement {
    pub home: Destination,
    spool: Option<Destination>,
}

impl Placement {
    pub fn new(options: &Options, program: &str) -> Result<Self> {
        let home = options.output.make(program, options.force, options.job)?;
        match options
            .spool
            .as_ref()
            .map(|folder| spool(folder, &home, options.job))
            .transpose()
        {
            Ok(spool) => Ok(Self { home, spool }),
            Err(error) => {
                home.abandon();
                Err(error)
            }
        }
    }

    /// Where the part is written.
    pub fn current(&self) -> &Destination {
        self.spool.as_ref().unwrap_or(&self.home)
    }

    /// Where the recorder says how to reach it: in the run, and in the spool if there is one.
    pub fn control_files(&self) -> Vec<PathBuf> {
        let files = [&self.home]
            .into_iter()
            .chain(&self.spool)
            .map(kymo_store::control_file);
        let real =
            |file: PathBuf| Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
        files
            .map(|file| real(file.clone()).unwrap_or(file))
            .collect()
    }

    pub fn abandon(self) {
        self.spool
            .into_iter()
            .chain([self.home])
            .for_each(Destination::abandon);
    }

    /// Returns a warning if the part stays in the spool.
    pub fn bring_home(&self) -> Option<String> {
        let spool = self.spool.as_ref()?;
        let error = self.home.take_from(spool).err()?;
        Some(format!(
            "the recording could not be moved into the run ({error}). It stays in {:?}",
            spool.run()
        ))
    }
}

/// Leaves word at home, for the case that the recorder is killed.
fn spool(folder: &Path, home: &Destination, job: Option<Job>) -> Result<Destination> {
    let folder = std::path::absolute(expand(folder, job)).unwrap_or(folder.into());
    let _ = std::fs::create_dir_all(&folder);
    let spool = Destination::at(
        &folder
            .join(home.part().file_name().unwrap_or_default())
            .with_extension("kymo"),
        false,
    )?;
    let (host, path) = (host::describe(), spool.run().display());
    let gap = format!(
        "A part is still in its spool, {path} on {}. Name that beside this run, or move its part here",
        host.name
    );
    let mut word = PartWriter::create(home, host, clock::anchor(), u64::MAX)?;
    word.gap(gap);
    word.flush();
    Ok(spool)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_unknown_keys_are_refused() {
        for name in [
            "%job%%rank%",
            "%job%x%step%",
            "50%-vs-60%",
            "100%",
            "a%%b",
            "%hostname%/%",
        ] {
            assert_eq!(super::check_keys(name.as_ref()), Ok(()));
        }
        for name in ["%jobid%", "%job%-%pid%", "5%-%JOB%"] {
            assert!(super::check_keys(name.as_ref()).is_err(), "{name}");
        }
    }
}
