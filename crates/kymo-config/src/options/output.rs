//! Which run a recording goes into.
//!
//! A run is a folder. Its name comes from `-o` or from the program, and gains a number or a count
//! of restarts where that keeps an earlier run. All ranks of a job must arrive at the same name
//! without asking each other.

use std::fs;
use std::path::PathBuf;

use kymo_store::{Destination, Result};

use crate::job::place::Job;
use crate::options::path_keys::{KEYS, expand, suffixed};

/// How the run that a recording writes is named.
#[derive(Default)]
pub enum Output {
    /// A path, in which keys such as `%job%` are replaced. With a key, it gets a number if it is
    /// taken.
    Named(PathBuf),
    /// `PROGRAM.kymo` in the current folder, with a number if that exists, or with the job's id.
    #[default]
    AfterProgram,
    /// `STEM.kymo` in the current folder, with a number if that exists.
    Numbered(String),
    /// An existing run, which gains a part.
    Existing(PathBuf),
}

impl Output {
    /// Whether all ranks of a job write into one run.
    pub fn is_shared(&self) -> bool {
        !self.is_per_rank() && !self.has_key("%hostname%")
    }

    /// Whether each rank of a job has a run of its own.
    pub fn is_per_rank(&self) -> bool {
        self.has_key("%rank%")
    }

    fn has_key(&self, key: &str) -> bool {
        matches!(self, Self::Named(path) if path.to_string_lossy().contains(key))
    }

    /// Whether the user has chosen the exact name, so that it never gets a number.
    fn is_exact(&self) -> bool {
        matches!(self, Self::Named(_)) && !KEYS.iter().any(|key| self.has_key(key))
    }

    /// Creates or joins the run, and creates this recorder's part in it. With `force`, an earlier
    /// run of the same name is replaced.
    pub fn create(&self, program: &str, force: bool, job: Option<Job>) -> Result<Destination> {
        let mut run = match (self, job) {
            (Self::Named(path), _) => expand(path, job),
            (Self::Existing(run), _) => return Destination::added_to(run),
            (Self::Numbered(stem), _) => return Destination::numbered(stem),
            (Self::AfterProgram, Some(job)) if job.size != Some(1) => {
                format!("{program}-{:08x}.kymo", job.id as u32).into()
            }
            (Self::AfterProgram, _) => return Destination::numbered(program),
        };

        let takes_no_number = force || self.is_exact();
        let mut restarts = Job::requeues();
        // Any other name just gets its next number, on which even a node that joins late agrees.
        if takes_no_number {
            restarts = restarts.saturating_add(Job::worker_restarts());
        }
        if restarts > 0 {
            run = suffixed(&run, &format!("-restart{restarts}"));
        }

        // The user cannot make a folder beforehand whose name has a key.
        let has_key_in_folder = matches!(self, Self::Named(path) if path.parent() != run.parent());
        if has_key_in_folder && let Some(folder) = run.parent() {
            // A failure shows when the run is made.
            let _ = fs::create_dir_all(folder);
        }

        let rank = job.map(Job::launch_rank);
        if !takes_no_number {
            let numbered = |number| suffixed(&run, &format!("-{number}"));
            let earliest_start = job.and_then(Job::earliest_start);
            return Destination::first_free(&run, rank, earliest_start, numbered);
        }
        match rank {
            Some(rank) => Destination::joining(&run, rank, force),
            None => Destination::at(&run, force),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(path: &str) -> Output {
        Output::Named(path.into())
    }

    #[test]
    fn ranks_share_a_run_unless_its_name_has_their_rank_or_host() {
        assert!(Output::AfterProgram.is_shared());
        assert!(named("%job%.kymo").is_shared());
        assert!(!named("%rank%.kymo").is_shared());
        assert!(!named("%hostname%.kymo").is_shared());
        assert!(!named("%hostname%.kymo").is_per_rank());
    }

    #[test]
    fn only_a_given_name_without_keys_is_exact() {
        assert!(named("50%.kymo").is_exact());
        assert!(!named("%step%.kymo").is_exact());
        assert!(!Output::AfterProgram.is_exact());
    }
}
