//! Ends Kymo as its program has ended. A shell leaves a loop at Ctrl-C only if its command dies of
//! the signal, and not if that exits with 130.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

/// The signal that killed the last program, or zero.
static PROGRAMS_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Notes that the program has died of `signal`, and returns the status that a shell would show.
pub fn status_of_signal(signal: i32) -> i32 {
    PROGRAMS_SIGNAL.store(signal, Relaxed);
    128 + signal
}

/// Dies of the program's signal if `status` stands for that. It returns for any other status, and in
/// a container's first process, which cannot be killed from inside.
pub fn end_with(status: u8) -> ExitCode {
    let signal = PROGRAMS_SIGNAL.load(Relaxed);
    if signal != 0 && i32::from(status) == 128 + signal {
        let _ = std::io::stdout().flush();
        kymo_record::die_of(signal);
    }
    status.into()
}
