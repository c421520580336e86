//! Removes unfinished files when a signal ends Kymo, as no destructor runs then.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{fs, io};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// While this lives, a signal that ends the process first removes a file or a folder.
pub struct RemoveOnSignal(PathBuf);

impl RemoveOnSignal {
    /// Registers `path`. The first call starts a thread and takes signals over, so do not make it
    /// before a recording.
    pub fn new(path: &Path) -> Self {
        static WATCH: Once = Once::new();
        paths().push(path.into());
        // Without the watch, only a signal leaves the path behind.
        WATCH.call_once(|| _ = watch());
        Self(path.into())
    }
}

impl Drop for RemoveOnSignal {
    fn drop(&mut self) {
        paths().retain(|path| *path != self.0);
    }
}

fn paths() -> MutexGuard<'static, Vec<PathBuf>> {
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch() -> io::Result<()> {
    // `nohup` and a script's `&` have some signals ignored.
    let status = fs::read_to_string("/proc/self/status")?;
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0);
    let endings = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter();
    let mut signals = Signals::new(endings.filter(|signal| ignored >> (signal - 1) & 1 == 0))?;
    let remove_and_end = move || {
        for signal in signals.forever() {
            // The lock is held to the end, so a writer that fails meanwhile cannot exit first.
            let paths = paths();
            paths.iter().for_each(|path| remove(path));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(remove_and_end).map(drop)
}

fn remove(path: &Path) {
    // The writer still runs, and may add a file to a folder while that is emptied.
    const ATTEMPTS: usize = 10;
    for _ in 0..ATTEMPTS {
        if fs::remove_file(path).is_ok() || fs::remove_dir_all(path).is_ok() || !path.exists() {
            return;
        }
    }
}
