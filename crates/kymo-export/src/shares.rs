//! Shares one export out among the ranks of a launch, as in `mpirun kymo export`.
//!
//! A *share* is the processes of the run that one rank exports. Each rank writes its own. A
//! launcher's variables do not prove that the other ranks run this command too, so each then looks
//! after the next share, and writes it if its rank has not come. A rank shows that it has come by a
//! marker beside its output, and later by that output.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use anyhow::Result;
use kymo_report::terminal::say;
use kymo_store::{Process, Run, TimeRange};

use crate::Format;
use crate::files::{export_to, warn_of_other_ranks};
use crate::interruption::RemoveOnSignal;
use crate::parquet::partition_number;

/// How long after this rank another one may start.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// An export that the ranks of a launch share, as one of them sees it.
pub struct SharedExport<'a> {
    /// The launch's id, which is the same on all ranks.
    pub launch: u64,
    /// The rank of this process.
    pub own_rank: u32,
    /// How many ranks the launch has.
    pub ranks: u32,
    /// The format to write.
    pub format: Format,
    /// Gives the path that a rank writes. If the second argument is true, no other rank may get it.
    pub output_of: &'a dyn Fn(u32, bool) -> PathBuf,
    /// Whether existing outputs are replaced.
    pub force: bool,
}

/// What one rank is to write.
struct Share {
    rank: u32,
    output: PathBuf,
    /// A path that appears when the share has been written.
    result: PathBuf,
    /// A path that exists while the share is being written.
    marker: PathBuf,
}

/// The marker of a share that this process writes. It is removed when dropped.
struct Marker<'a> {
    path: &'a Path,
    _on_signal: RemoveOnSignal,
}

impl<'a> Marker<'a> {
    /// Sets the marker, unless it is there already. Any other failure shows when the share is
    /// written.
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
    /// Writes this rank's share, and those of the following ranks that do not come.
    /// `open` opens the whole run with its time range, once for each share.
    pub fn write(&self, open: impl Fn() -> Result<(Run, TimeRange)>) -> Result<()> {
        let began = SystemTime::now();
        let deadline = Instant::now() + START_TIMEOUT;
        let (run, range) = open()?;
        if self.own_rank == 0 {
            self.announce(&run);
        }
        let mut earlier = self.shares(&run);
        let own = earlier.remove(&self.own_rank);
        let later = earlier.split_off(&self.own_rank);
        if let Some(share) = own {
            let _marker = Marker::set(&share.marker);
            self.write_share(&share, run, range)?;
        }

        for share in later.values().chain(earlier.values()) {
            // Whoever writes that share looks after the ones that follow it.
            let Some(_marker) = self.take_over(share, began, deadline) else {
                break;
            };
            say(format_args!(
                "rank {} is not here, so rank {} exports its share",
                share.rank, self.own_rank
            ));
            let (run, range) = open()?;
            self.write_share(share, run, range)?;
        }
        Ok(())
    }

    fn announce(&self, run: &Run) {
        if run.parts.len() > 1 {
            say(format_args!(
                "this is one of {} ranks, and each exports its share of the {} parts",
                self.ranks,
                run.parts.len()
            ));
        }
        if self.format == Format::Parquet {
            warn_of_other_ranks(run, &(self.output_of)(self.own_rank, false));
        }
    }

    /// Waits until `deadline` for another rank to take on `share`. If none does, this one takes it,
    /// and gets its marker. `began` is when this process started the export.
    fn take_over<'s>(
        &self,
        share: &'s Share,
        began: SystemTime,
        deadline: Instant,
    ) -> Option<Marker<'s>> {
        let is_written = || {
            let modified = share.result.metadata().and_then(|found| found.modified());
            // With --force, an old output says nothing about this launch.
            modified.is_ok_and(|time| !self.force || time >= began)
        };
        loop {
            if share.marker.exists() || is_written() {
                return None;
            }
            if Instant::now() >= deadline {
                break;
            }
            thread::sleep(POLL_PERIOD);
        }
        let marker = Marker::set(&share.marker)?;
        // Another rank may have come and gone since the last look.
        (!is_written()).then_some(marker)
    }

    /// The rank that exports `process`, which is in the part with index `part`.
    fn rank_for(&self, part: usize, process: &Process) -> u32 {
        // Parquet's partitions are by rank, and each must have one writer.
        let key = if self.format == Format::Parquet {
            process.rank.unwrap_or(0)
        } else {
            part as u32
        };
        key % self.ranks
    }

    /// The shares that hold anything, by rank. There is at least one.
    fn shares(&self, run: &Run) -> BTreeMap<u32, Share> {
        let mut shares = BTreeMap::new();
        for (index, part) in run.parts.iter().enumerate() {
            let ids = part.ids.processes.iter();
            for process in ids.filter_map(|id| run.processes.get(id.index())) {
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

    /// The paths of the share of `rank`. `recorded_rank` is the rank that one of its processes had
    /// when it was recorded.
    fn share(&self, rank: u32, recorded_rank: Option<u32>, run: &Run) -> Share {
        let is_parquet = self.format == Format::Parquet;
        // Parquet's partitions fit into one folder. Other formats name their files by pid, which
        // hosts may have in common.
        let output = (self.output_of)(rank, run.parts.len() > 1 && !is_parquet);
        let result = if is_parquet {
            output.join(format!(
                "processes/rank={}",
                partition_number(recorded_rank)
            ))
        } else {
            output.clone()
        };
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let marker = output.with_file_name(format!(".{name}.exporting-{:x}-{rank}", self.launch));
        Share {
            rank,
            output,
            result,
            marker,
        }
    }

    fn write_share(&self, share: &Share, mut run: Run, range: TimeRange) -> Result<()> {
        run.keep(|part, process| self.rank_for(part, process) == share.rank);
        export_to(&run, range, self.format, &share.output, self.force)
    }
}
