//! Keeps the list of *areas*, which are the memory that holds *trampolines*: the generated code
//! that a patched function jumps to. An area is never freed, as a thread may be running in it.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const MAX_AREAS: usize = 1024;

/// The trampolines of one binary.
pub struct Area {
    pub addresses: Range<usize>,
    /// The address of the `.eh_frame_hdr` that describes the trampolines to unwinders.
    pub unwind_index: usize,
    /// The start of the patched binary, and the recorder's hash of the trampolines, by which equal
    /// ones are reused.
    pub identity: [usize; 2],
}

/// The fields of each area as words. The first is its start, which stays zero until the others are
/// written.
static AREAS: [[AtomicUsize; 5]; MAX_AREAS] =
    [const { [const { AtomicUsize::new(0) }; 5] }; MAX_AREAS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn register(
    Area {
        addresses,
        unwind_index,
        identity: [module, key],
    }: Area,
) {
    if let Some([start, rest @ ..]) = AREAS.get(COUNT.fetch_add(1, Relaxed)) {
        let words = [addresses.end, unwind_index, module, key];
        rest.iter()
            .zip(words)
            .for_each(|(to, word)| to.store(word, Relaxed));
        start.store(addresses.start, Release);
    }
}

/// Whether the process has any trampolines.
pub fn any() -> bool {
    COUNT.load(Relaxed) > 0
}

pub fn all() -> impl Iterator<Item = Area> {
    AREAS
        .iter()
        .take(COUNT.load(Relaxed))
        .filter_map(|[start, rest @ ..]| {
            let start = Some(start.load(Acquire)).filter(|start| *start != 0)?;
            let [end, unwind_index, module, key] = rest.each_ref().map(|word| word.load(Relaxed));
            Some(Area {
                addresses: start..end,
                unwind_index,
                identity: [module, key],
            })
        })
}
