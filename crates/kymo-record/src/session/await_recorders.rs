//! Lets a reader of a run wait for the *recorders* (the `kymo` processes that store it, one *part* each) that
//! are still storing the end of a job.
//!
//! After `MPI_Abort`, a launcher returns at once, and the next command of a script would find the
//! run cut. A recorder that can outlive its launcher therefore leaves a notice in its part.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use kymo_linux::proc;

use crate::process::target::is_gone;

const FILE: &str = "recorder";
/// A launcher may return just before its kill arrives.
const KILL_DELAY: Duration = Duration::from_millis(100);
/// How long a reader waits for the recorders of programs that have ended.
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// Names this recorder and its program in a part, until it is dropped.
pub struct Notice(PathBuf);

impl Notice {
    /// Says in the folder `part` that this process is recording the process `program`.
    pub fn post(part: &Path, program: u32) -> Self {
        let (file, recorder) = (part.join(FILE), std::process::id());
        // Without the file, readers merely do not wait.
        let _ = fs::write(
            &file,
            format!("{recorder} {} {program}", start_time(recorder).unwrap_or(0)),
        );
        Self(file)
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The start time of a live process, which tells it from others with its id, also on other hosts.
fn start_time(pid: u32) -> Option<u64> {
    proc::stat(pid)
        .filter(|stat| !proc::has_exited(stat))
        .map(|stat| stat.starttime)
}

/// The program of a part whose recorder is still at work on this host.
fn recorded_program(part: &Path) -> Option<u32> {
    let notice = proc::text(part.join(FILE))?;
    let [recorder, started, program] = Vec::from_iter(notice.split(' '))[..] else {
        return None;
    };
    let is_alive = start_time(recorder.parse().ok()?)?.to_string() == started;
    program.parse().ok().filter(|_| is_alive)
}

/// Waits for the recorders of `parts` whose programs have ended.
pub fn await_recorders<'a>(parts: impl IntoIterator<Item = &'a Path>) {
    let began = Instant::now();
    for part in parts {
        while let Some(program) = recorded_program(part)
            && began.elapsed()
                < if is_gone(program) {
                    TIMEOUT
                } else {
                    KILL_DELAY
                }
        {
            thread::sleep(POLL_PERIOD);
        }
    }
}
