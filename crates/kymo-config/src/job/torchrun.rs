//! What the variables of torchrun, PyTorch's launcher, leave out: which start of torchrun a worker
//! belongs to, and how often that has restarted its workers.
//!
//! `TORCHELASTIC_RESTART_COUNT` counts only the failures of a node's own workers. The other nodes
//! restart theirs too, and keep their counts, so by that variable they would write different runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use kymo_linux::{clock, proc};
use rustix::time::ClockId;

/// The name of the files in which Kymo counts restarts.
const ATTEMPT_FILE: &str = ".kymo-attempt";
/// The names that torchrun has on a command line: as a script, and as Python's modules.
const NAMES: [&str; 3] = [
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
];
/// `/proc` gives start times in hundredths of a second since boot.
const MILLIS_PER_TICK: u64 = 10;

/// When the torchrun above this process started, if it is in sight. All nodes meet before any
/// starts a worker, so no rank of the launch is older.
pub fn start_time() -> Option<Instant> {
    // The oldest match is taken, as a time that is too late would split a launch.
    let launcher = proc::ancestry()
        .skip(1)
        .filter(|pid| is_torchrun(*pid))
        .last()?;
    let started = Duration::from_millis(proc::stat(launcher)?.starttime * MILLIS_PER_TICK);
    let now = Instant::now();
    let uptime = Duration::from_nanos(clock::read(ClockId::Boottime));
    now.checked_sub(uptime.checked_sub(started)?)
}

fn is_torchrun(pid: u32) -> bool {
    let Some((_, arguments)) = proc::command(pid) else {
        return false;
    };
    arguments
        .iter()
        .any(|word| NAMES.contains(&kymo_store::file_name(word)))
}

/// The folders that torchrun keeps on a node, which are `LAUNCH/attempt_N/LOCAL_RANK/`.
pub struct LogFolders {
    /// The launch's folder, which has a random name and lasts for all attempts.
    pub launch: PathBuf,
    /// The worker's folder, which is made anew for each attempt, even if its name stays.
    worker: PathBuf,
}

impl LogFolders {
    /// Finds the folders from the value of `TORCHELASTIC_ERROR_FILE`.
    pub fn around(error_file: &str) -> Option<Self> {
        let worker = Path::new(error_file).parent()?;
        let attempt = worker.parent()?;
        if !attempt.file_name()?.to_str()?.starts_with("attempt_") {
            return None;
        }
        Some(Self {
            launch: attempt.parent()?.into(),
            worker: worker.into(),
        })
    }

    /// How often this worker has been restarted, which is at least `failures`.
    ///
    /// The count is kept twice. The copy in the launch's folder lasts. The one in the worker's
    /// folder goes with each restart, so its absence shows that there has been one.
    pub fn count_restarts(&self, failures: u32) -> u32 {
        let read = |file: &Path| fs::read_to_string(file).ok()?.parse::<u32>().ok();
        let of_this_attempt = self.worker.join(ATTEMPT_FILE);
        // A worker may run several commands.
        if let Some(restarts) = read(&of_this_attempt) {
            return restarts;
        }
        let local_rank = self.worker.file_name().unwrap_or_default().display();
        let lasting = self.launch.join(format!("{ATTEMPT_FILE}-{local_rank}"));
        let counted = read(&lasting).map_or(0, |earlier| earlier.saturating_add(1));
        let restarts = counted.max(failures);
        for file in [of_this_attempt, lasting] {
            // Where the folders are out of reach, as from a container, the node's own count must
            // do.
            let _ = fs::write(file, restarts.to_string());
        }
        restarts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_folder_for_the_worker_counts_as_one_restart() {
        let launch = tempfile::tempdir().unwrap();
        let worker = launch.path().join("attempt_0/3");
        let folders = LogFolders::around(worker.join("error.json").to_str().unwrap()).unwrap();
        for restarts in 0..3 {
            fs::create_dir_all(&worker).unwrap();
            assert_eq!(folders.count_restarts(0), restarts);
            assert_eq!(folders.count_restarts(0), restarts, "in a second command");
            fs::remove_dir_all(&worker).unwrap();
        }
        assert_eq!(folders.count_restarts(7), 7);
    }

    #[test]
    fn an_error_file_elsewhere_names_no_folders() {
        assert!(LogFolders::around("/logs/mine/3/error.json").is_none());
    }
}
