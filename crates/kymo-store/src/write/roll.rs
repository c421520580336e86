//! Which ranks of a launch have come to a run, and which have finished.
//!
//! Ranks keep these lists without a lock, and each looks up only a few names. If every rank listed
//! a folder that all add to, the load on a shared file system would grow with the ranks squared.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::RankSet;
use crate::format::file_names::make_private;

const ROLL_PREFIX: &str = ".ranks-";
const FINISHED_PREFIX: &str = "finished-";
/// How many ranks, or groups of ranks, make one group in the list of those that have finished.
const GROUP_SIZE: u64 = 16;

/// When a rank has ended, among those of its launch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum FinishOrder {
    First,
    Between,
    Last,
}

/// Whether an entry of a run is a folder with one of these lists.
pub fn is_list(name: &str) -> bool {
    let launch = name
        .strip_prefix(ROLL_PREFIX)
        .or(name.strip_prefix(FINISHED_PREFIX));
    launch.is_some_and(|digits| digits.len() == 16 && u64::from_str_radix(digits, 16).is_ok())
}

/// The lists of one launch in one run.
pub struct Roll {
    /// The folder with a file for each rank, which holds the name of its part.
    present: PathBuf,
    /// The folder with an empty file for each rank that has finished, and for each group whose
    /// ranks all have.
    finished: PathBuf,
}

impl Roll {
    pub fn new(run: &Path, launch: u64) -> Self {
        Self {
            present: run.join(format!("{ROLL_PREFIX}{launch:016x}")),
            finished: run.join(format!("{FINISHED_PREFIX}{launch:016x}")),
        }
    }

    pub fn owns(&self, folder: &Path) -> bool {
        folder == self.present || folder == self.finished
    }

    /// Whether some rank of the launch has been let into the run.
    pub fn exists(&self) -> bool {
        self.present.is_dir()
    }

    /// The part that a rank has entered, which may have been removed since.
    pub fn part_of(&self, rank: u32) -> Option<PathBuf> {
        let name = fs::read(self.present.join(rank.to_string())).ok()?;
        Some(
            self.present
                .with_file_name(Path::new(OsStr::from_bytes(&name)).file_name()?),
        )
    }

    /// Enters a rank's part. True for the one rank that begins the list.
    pub fn enter(&self, rank: u32, part: &Path) -> bool {
        let is_first = make_private(&self.present).is_ok();
        // A disk that refuses this refuses the part too, which is reported.
        let name = part.file_name().unwrap_or_default();
        let _ = fs::write(self.present.join(rank.to_string()), name.as_bytes());
        is_first
    }

    /// The file of the group of `span` ranks that begins with `first`.
    fn mark(&self, first: u64, span: u64) -> PathBuf {
        self.finished.join(if span == 1 {
            first.to_string()
        } else {
            format!("{first}+{span}")
        })
    }

    /// Whether a rank has called [`Self::finish`], while the last one has not.
    pub fn has_finished(&self, rank: u32) -> bool {
        self.mark(rank.into(), 1).exists()
    }

    /// Takes back what an earlier launch with the same id has noted for a rank.
    pub fn unfinish(&self, rank: u32) {
        let (rank, mut span) = (u64::from(rank), 1);
        while fs::remove_file(self.mark(rank - rank % span, span)).is_ok() {
            span *= GROUP_SIZE;
        }
    }

    /// Notes that a rank is done. One rank alone is the last, once all of `size` that are `chosen`
    /// are. `scratch` is a folder of the rank's own in the run.
    pub fn finish(
        &self,
        rank: u32,
        size: u32,
        chosen: Option<&RankSet>,
        scratch: &Path,
    ) -> FinishOrder {
        let is_first = make_private(&self.finished).is_ok();
        // Several ranks may find all done, and only one can take the folder.
        let taken = scratch.join("finished");
        if self.completes_all(rank.into(), size.into(), chosen)
            && fs::rename(&self.finished, &taken).is_ok()
        {
            let _ = fs::remove_dir_all(taken);
            return FinishOrder::Last;
        }
        if is_first {
            FinishOrder::First
        } else {
            FinishOrder::Between
        }
    }

    /// Marks the rank, and each ever larger group that it completes.
    fn completes_all(&self, rank: u64, size: u64, chosen: Option<&RankSet>) -> bool {
        let mut span = 1;
        loop {
            let _ = fs::write(self.mark(rank - rank % span, span), "");
            if span >= size {
                return true;
            }
            let group_start = rank - rank % (span * GROUP_SIZE);
            let group_end = size.min(group_start + span * GROUP_SIZE);
            for first in (group_start..group_end).step_by(span as usize) {
                let ranks = first as u32..size.min(first + span) as u32;
                let is_awaited = chosen.is_none_or(|chosen| chosen.overlaps(ranks));
                if is_awaited && !self.mark(first, span).exists() {
                    return false;
                }
            }
            span *= GROUP_SIZE;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each rank is told, when they finish in this order.
    fn finishes(order: &[u32], size: u32, chosen: Option<&str>) -> Vec<FinishOrder> {
        let run = tempfile::tempdir().unwrap();
        let (roll, chosen) = (
            Roll::new(run.path(), 7),
            chosen.map(|text| text.parse().unwrap()),
        );
        order
            .iter()
            .map(|rank| roll.finish(*rank, size, chosen.as_ref(), run.path()))
            .collect()
    }

    #[test]
    fn only_the_last_rank_is_told_so_in_any_order() {
        for size in [2, 16, 17, 300] {
            let mut expected = vec![FinishOrder::Between; size as usize];
            (expected[0], expected[size as usize - 1]) = (FinishOrder::First, FinishOrder::Last);
            for stride in [1, 7, size - 1] {
                let order = Vec::from_iter((0..size).map(|index| (index * stride + 5) % size));
                assert_eq!(finishes(&order, size, None), expected, "{size} by {stride}");
            }
        }
    }

    #[test]
    fn ranks_that_are_not_recorded_are_not_awaited() {
        let told = finishes(&[999, 3, 4], 1000, Some("3-4,999-2000"));
        assert_eq!(
            told,
            [FinishOrder::First, FinishOrder::Between, FinishOrder::Last]
        );
    }

    #[test]
    fn a_rank_counts_once_and_an_unknown_size_has_no_last() {
        assert_eq!(
            finishes(&[0, 0], 2, None),
            [FinishOrder::First, FinishOrder::Between]
        );
        assert_eq!(
            finishes(&[0, 1], u32::MAX, None),
            [FinishOrder::First, FinishOrder::Between]
        );
    }
}
