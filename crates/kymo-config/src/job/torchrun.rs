//! What torchrun's variables leave out: which start of torchrun a worker belongs to, and how often
//! that has restarted its workers.
//!
//! `TORCHELASTIC_RESTART_COUNT` counts only the failures of a node's own workers. The other nodes
//! restart theirs too, and keep their counts, so by that variable they would write different runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::time::ClockId;

use kymo_linux::clock;
use kymo_linux::proc;

const ATTEMPT_FILE: &str = ".kymo-attempt";

/// When the torchrun above this process started, if it is in sight. All nodes meet before any starts
/// a worker, so no rank of the launch is older.
pub fn start_time() -> Option<Instant> {
    const MILLIS_PER_TICK: u64 = 10;
    let names_torchrun = |argument: &String| {
        let name = argument.rsplit('/').next().unwrap_or_default();
        matches!(
            name,
            "torchrun" | "torch.distributed.run" | "torch.distributed.launch"
        )
    };
    let is_torchrun = |pid: &u32| {
        proc::command(*pid).is_some_and(|(_, arguments)| arguments.iter().any(names_torchrun))
    };
    // The oldest match is taken, as a time that is too late would split a launch.
    let launcher = proc::ancestry().skip(1).filter(is_torchrun).last()?;
    let ticks = proc::stat(launcher)?.starttime;
    let (now, uptime) = (
        Instant::now(),
        Duration::from_nanos(clock::read(ClockId::Boottime)),
    );
    now.checked_sub(uptime.checked_sub(Duration::from_millis(ticks * MILLIS_PER_TICK))?)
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
        let is_torchruns = attempt.file_name()?.to_str()?.starts_with("attempt_");
        is_torchruns.then_some(Self {
            launch: attempt.parent()?.into(),
            worker: worker.into(),
        })
    }

    /// How often this worker has been restarted, which is at least `failures`. Keeps count in the folders.
    pub fn count_restarts(&self, failures: u32) -> u32 {
        let read = |file: &Path| fs::read_to_string(file).ok()?.parse::<u32>().ok();
        let current = self.worker.join(ATTEMPT_FILE);
        // A worker may run several commands.
        if let Some(restarts) = read(&current) {
            return restarts;
        }
        let local_rank = self.worker.file_name().unwrap_or_default().display();
        let latest = self.launch.join(format!("{ATTEMPT_FILE}-{local_rank}"));
        let restarts = read(&latest)
            .map_or(0, |last| last.saturating_add(1))
            .max(failures);
        for file in [current, latest] {
            // Where the folders are out of reach, as from a container, the node's own count must do.
            let _ = fs::write(file, restarts.to_string());
        }
        restarts
    }
}
