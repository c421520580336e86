//! Private folders that go away when Kymo ends, even by a signal.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, Once};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// It is for commands that record nothing, as it takes over signals.
pub fn folder(prefix: &str) -> io::Result<TempDir> {
    static WATCH: Once = Once::new();
    let folder = tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    FOLDERS.lock().iter_mut().for_each(|all| all.push(folder.path().into()));
    // Without the watch, only a signal leaves the folder behind.
    WATCH.call_once(|| _ = watch());
    Ok(folder)
}

fn watch() -> io::Result<()> {
    // `nohup` and a script's `&` have some ignored.
    let status = std::fs::read_to_string("/proc/self/status")?;
    let ignored = status.lines().find_map(|it| it.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()).unwrap_or(0);
    let heeded = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|it| ignored >> (it - 1) & 1 == 0);
    let mut signals = Signals::new(heeded)?;
    let remove_and_end = move || {
        for signal in signals.forever() {
            let folders = FOLDERS.lock();
            folders.iter().flat_map(|it| it.iter()).for_each(|it| _ = std::fs::remove_dir_all(it));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(remove_and_end).map(drop)
}
