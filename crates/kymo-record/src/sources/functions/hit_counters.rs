//! The counters of coverage, which say how often each function or block of a binary has run. The recorder
//! owns their memory, so they outlast any process that is killed.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;

use crate::shared_file::SharedFile;

/// The counters of one binary. All processes that load it count into these.
pub struct HitCounters(SharedFile);

impl HitCounters {
    /// Creates counters that are all zero.
    pub fn create(bytes: usize) -> io::Result<Self> {
        SharedFile::create("kymo-coverage", bytes).map(Self)
    }

    /// The file that a process maps to count.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }

    /// One counter for each point of the binary's plan, in their order.
    pub fn all(&self) -> &[AtomicU64] {
        let mapping = self.0.mapping();
        // SAFETY: the mapping is aligned and cannot shrink, and any bytes are valid for atomics.
        unsafe {
            std::slice::from_raw_parts(mapping.as_ptr().cast(), mapping.len() / size_of::<u64>())
        }
    }
}
