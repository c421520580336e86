//! Remembers where on a stack the return addresses and saved frame pointers lay the last time.
//! Reading them again there takes a fraction of a walk, in which each frame waits for its unwind
//! rule to come from memory.

use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::MAX_LAUNCH_BYTES;

use crate::core::lazy_table::LazyTable;

const _: () = assert!(MAX_LAUNCH_BYTES / 8 <= u16::MAX as usize);

/// The places of those words in one stack. Threads share it without a lock. It is only a guess, so
/// a wrong or a torn one costs only a walk.
#[repr(C, align(64))]
pub struct Shape {
    count: AtomicU16,
    /// The position of each such word, in words from the stack pointer.
    places: [AtomicU16; 255],
}

const SHAPE_COUNT: usize = 2048;

// SAFETY: a shape holds only atomic integers.
static SHAPES: LazyTable<[Shape; SHAPE_COUNT]> = unsafe { LazyTable::new() };

impl Shape {
    pub fn guess(hash: u64) -> Option<&'static Self> {
        SHAPES.get()?.get(hash as usize % SHAPE_COUNT)
    }

    /// The positions in bytes. `None` if there are none, or if the stack had too many.
    pub fn offsets(&self) -> Option<impl Iterator<Item = u64>> {
        let places = self.places.get(..self.count.load(Relaxed).into())?;
        (!places.is_empty()).then(|| {
            places
                .iter()
                .map(|place| 8 * u64::from(place.load(Relaxed)))
        })
    }

    pub fn remember(&self, offsets: impl ExactSizeIterator<Item = u64>) {
        self.count.store(offsets.len() as u16, Relaxed);
        for (place, offset) in self.places.iter().zip(offsets) {
            place.store((offset / 8) as u16, Relaxed);
        }
    }
}
