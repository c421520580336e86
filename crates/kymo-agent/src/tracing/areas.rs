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
    pub identity: AreaIdentity,
}

/// What makes two areas equal, so that one can be used again.
#[derive(Clone, Copy, PartialEq)]
pub struct AreaIdentity {
    /// The first address of the patched binary.
    pub module_start: usize,
    /// The recorder's hash of the trampolines.
    pub hash: usize,
}

/// An [`Area`] in the form in which threads share it.
struct Slot {
    /// Zero until the other fields are written.
    start: AtomicUsize,
    end: AtomicUsize,
    unwind_index: AtomicUsize,
    module_start: AtomicUsize,
    hash: AtomicUsize,
}

static AREAS: [Slot; MAX_AREAS] = [const {
    Slot {
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        unwind_index: AtomicUsize::new(0),
        module_start: AtomicUsize::new(0),
        hash: AtomicUsize::new(0),
    }
}; MAX_AREAS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn register(area: Area) {
    if let Some(slot) = AREAS.get(COUNT.fetch_add(1, Relaxed)) {
        slot.end.store(area.addresses.end, Relaxed);
        slot.unwind_index.store(area.unwind_index, Relaxed);
        slot.module_start.store(area.identity.module_start, Relaxed);
        slot.hash.store(area.identity.hash, Relaxed);
        slot.start.store(area.addresses.start, Release);
    }
}

/// Whether the process has any trampolines.
pub fn any() -> bool {
    COUNT.load(Relaxed) > 0
}

pub fn all() -> impl Iterator<Item = Area> {
    AREAS.iter().take(COUNT.load(Relaxed)).filter_map(|slot| {
        let start = slot.start.load(Acquire);
        (start != 0).then(|| Area {
            addresses: start..slot.end.load(Relaxed),
            unwind_index: slot.unwind_index.load(Relaxed),
            identity: AreaIdentity {
                module_start: slot.module_start.load(Relaxed),
                hash: slot.hash.load(Relaxed),
            },
        })
    })
}
