//! Shares an export out among the ranks of a launch.
//!
//! Each rank writes its own share. A launcher's variables do not prove that the other ranks run
//! this command too, so each then looks after the next share, and writes it if its rank has not
//! come. A rank shows that it has come by a marker beside its output, and later by that output.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use kymo_export::{Format, RemoveOnSignal};
use kymo_record::Job;
use kymo_store::{Process, Run, Window};

use crate::exporting;
use crate::output::say;

/// How long after this rank another one may start.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// An export that `size` ranks share.
pub struct SharedExport<'a> {
    pub job: Job,
    pub size: u32,
    pub format: Format,
    /// As it was given, with its `%` keys.
    pub output: &'a Path,
    pub force: bool,
}

/// What one rank is to write.
struct Share {
    rank: u32,
    output: PathBuf,
    /// A path that appears when the share has been written.
    result: PathBuf,
    /// A path that exists while it is being written.
    marker: PathBuf,
}

/// The marker of a share that this process writes.
struct Marker<'a> {
    path: &'a Path,
    _on_signal: RemoveOnSignal,
}

impl<'a> Marker<'a> {
    /// `None` if the marker is there already. Any other failure shows when the share is written.
    fn set(path: &'a Path) -> Option<Self> {
        match fs::create_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
            _ => Some(Self {
                path,
                _on_signal: RemoveOnSignal::new(path),
            }),
        }
    }
}

impl Drop for Marker<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.path);
    }
}

impl SharedExport<'_> {
    /// `open` opens the whole run, once for each share that this rank writes.
    pub fn write(&self, open: impl Fn() -> anyhow::Result<(Run, Window)>) -> anyhow::Result<()> {
        let (began, deadline) = (SystemTime::now(), Instant::now() + START_TIMEOUT);
        let (run, window) = open()?;
        let (own_rank, parts) = (self.job.rank, run.parts.len());
        if own_rank == 0 && parts > 1 {
            say(format_args!(
                "this is one of {} ranks, and each exports its share of the {parts} parts",
                self.size
            ));
        }
        if own_rank == 0 && self.format == Format::Parquet {
            exporting::warn_of_other_ranks(&run, &kymo_record::expand(self.output, Some(self.job)));
        }
        let mut shares = self.shares(&run);
        let own = shares.remove(&own_rank);
        let later = shares.split_off(&own_rank);
        if let Some(share) = own {
            let _marker = Marker::set(&share.marker);
            self.write_share(&share, run, window)?;
        }

        // With --force, an old output says nothing about this launch.
        let is_written = |share: &Share| {
            let modified = share.result.metadata().and_then(|found| found.modified());
            modified.is_ok_and(|time| !self.force || time >= began)
        };
        for share in later.values().chain(shares.values()) {
            let has_come = || share.marker.exists() || is_written(share);
            while !has_come() && Instant::now() < deadline {
                std::thread::sleep(POLL_PERIOD);
            }
            // Whoever writes that share looks after the ones that follow it.
            let marker = if has_come() {
                None
            } else {
                Marker::set(&share.marker)
            };
            if marker.is_none() || is_written(share) {
                break;
            }
            say(format_args!(
                "rank {} is not here, so rank {own_rank} exports its share",
                share.rank
            ));
            let (run, window) = open()?;
            self.write_share(share, run, window)?;
        }
        Ok(())
    }

    /// The rank that exports `process`, which is in the part with index `part`.
    fn rank_for(&self, part: usize, process: &Process) -> u32 {
        // Parquet's partitions are by rank, and each must have one writer.
        let key = if self.format == Format::Parquet {
            process.rank.unwrap_or(0)
        } else {
            part as u32
        };
        key % self.size
    }

    /// The shares that hold anything, by rank. There is at least one.
    fn shares(&self, run: &Run) -> BTreeMap<u32, Share> {
        let mut shares = BTreeMap::new();
        for (index, part) in run.parts.iter().enumerate() {
            for process in part
                .ids
                .processes
                .iter()
                .filter_map(|id| run.processes.get(id.index()))
            {
                let rank = self.rank_for(index, process);
                shares
                    .entry(rank)
                    .or_insert_with(|| self.share(rank, process.rank, run));
            }
        }
        if shares.is_empty() {
            shares.insert(0, self.share(0, None, run));
        }
        shares
    }

    /// `recorded_rank` is that of one of the share's processes.
    fn share(&self, rank: u32, recorded_rank: Option<u32>, run: &Run) -> Share {
        let mut output = kymo_record::expand(self.output, Some(self.job.as_rank(rank)));
        let is_parquet = self.format == Format::Parquet;
        // Other formats name their files by pid, which hosts may have in common.
        if run.parts.len() > 1 && !is_parquet && !self.output.to_string_lossy().contains("%rank%") {
            output = kymo_record::suffixed(&output, &format!("-{rank}"));
        }
        let result = match is_parquet {
            true => output.join(format!(
                "processes/rank={}",
                recorded_rank.map_or(-1, i64::from)
            )),
            false => output.clone(),
        };
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let marker = output.with_file_name(format!(".{name}.exporting-{:x}-{rank}", self.job.id));
        Share {
            rank,
            output,
            result,
            marker,
        }
    }

    fn write_share(&self, share: &Share, mut run: Run, window: Window) -> anyhow::Result<()> {
        run.keep(|part, process| self.rank_for(part, process) == share.rank);
        exporting::export(&run, window, self.format, &share.output, self.force)
    }
}
