//! Builds the sets of signals that `sigprocmask` and `sigwaitinfo` take.

/// The set that holds exactly these signals.
pub fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a `sigset_t` is an array of bits, so the zeroed one is valid and empty.
    let mut set = unsafe { std::mem::zeroed() };
    for &signal in signals {
        // SAFETY: `sigaddset` writes only to `set`, and refuses a number that is out of range.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}
