//! The copies of libcupti that are loaded, with the real address of each hooked function.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::functions::Function;

/// A process may hold several copies of libcupti: Triton, for one, ships its own.
pub const MAX_COPIES: usize = 4;

/// One hooked function of one copy. Both addresses are zero if the copy lacks it.
pub struct Redirection {
    pub real: AtomicUsize,
    /// What look-ups give in its place.
    pub entry: AtomicUsize,
}

/// The redirection of each hooked [`Function`], for each loaded copy of libcupti. Only library
/// initialisers write it, one at a time.
pub static COPIES: [[Redirection; Function::ALL.len()]; MAX_COPIES] = [const {
    [const {
        Redirection {
            real: AtomicUsize::new(0),
            entry: AtomicUsize::new(0),
        }
    }; _]
}; _];

/// The address of a function in the copy with this number, or zero.
pub fn real(copy: usize, function: Function) -> usize {
    let redirection = COPIES.get(copy).and_then(|all| all.get(function as usize));
    redirection.map_or(0, |redirection| redirection.real.load(Relaxed))
}

/// The number of the copy whose own `cuptiSubscribe` is at `address`.
pub fn copy_with_subscribe(address: usize) -> Option<usize> {
    (0..MAX_COPIES).find(|copy| real(*copy, Function::Subscribe) == address)
}

/// The function that a look-up would have given, had it not been redirected to `address`.
pub fn without_hook(address: usize) -> usize {
    let found = COPIES
        .as_flattened()
        .iter()
        .find(|one| one.entry.load(Relaxed) == address);
    found.map_or(address, |redirection| redirection.real.load(Relaxed))
}
