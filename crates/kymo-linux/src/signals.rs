//! Sets of signals.

pub fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a zeroed set is empty, and `sigaddset` writes only to it.
    unsafe {
        let mut set = std::mem::zeroed();
        signals
            .iter()
            .for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
        set
    }
}
