//! Maps a ring piece by piece, as it is first written.
//!
//! All that the agent maps counts against the program's limits on address space and on locked
//! memory, so a thread that records little must cost little. The process holds no descriptor of the
//! shared file. Instead `mremap` with an old size of zero maps more of it, from a page that is
//! mapped. Valgrind and some emulators reject that call, so under them a [`RingChain`] maps each
//! ring in full.

use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kymo_abi::shared::{Header, ring_bytes, ring_offset};

use crate::core::sys::{Descriptor, PAGE, Result, syscall};
use crate::core::{interrupts, seccomp};

/// How much of a ring is mapped when a thread claims it.
const FIRST_BYTES: usize = 16 << 10;

/// The most that is mapped in passing on the way to a ring. That counts against the program's limit
/// on address space for a moment, and many threads may be on their way at once.
const MAX_SKIPPED_BYTES: usize = 1 << 20;

/// A part of the shared file that stays mapped for good, from which later parts can be reached.
#[derive(Clone, Copy)]
pub struct Anchor {
    pub address: usize,
    pub file_offset: usize,
    pub bytes: usize,
}

impl Anchor {
    pub fn of_header(header: &'static Header) -> Self {
        let address = core::ptr::from_ref(header) as usize;
        Self {
            address,
            file_offset: 0,
            bytes: size_of::<Header>(),
        }
    }

    /// Maps `bytes` of the file from `file_offset` on, which is not before this anchor.
    pub fn map(self, file_offset: usize, bytes: usize) -> Result {
        let mut from = self;
        loop {
            let next_offset = from.file_offset + MAX_SKIPPED_BYTES;
            let is_last_step = file_offset <= next_offset;
            let mapped = if is_last_step {
                from.map_near(file_offset, bytes)
            } else {
                from.map_near(next_offset, PAGE)
            };
            if from.file_offset != self.file_offset {
                // SAFETY: an earlier round has mapped this page, only to get further.
                let _ = unsafe { syscall!(SYS_munmap, from.address, PAGE) };
            }
            if is_last_step {
                return mapped;
            }
            from = Self {
                address: mapped?,
                file_offset: next_offset,
                bytes: PAGE,
            };
        }
    }

    /// Maps `bytes` from `file_offset` on in one step, which for a moment also maps all that lies
    /// between.
    fn map_near(self, file_offset: usize, bytes: usize) -> Result {
        let skipped = file_offset
            .checked_sub(self.file_offset)
            .ok_or(libc::EINVAL)?;
        // SAFETY: an old size of zero leaves the anchor as it is. Only the new mapping is trimmed.
        unsafe {
            // After `mlockall` the copy would be locked too, out of the program's allowance.
            let _ = syscall!(SYS_munlock, self.address, self.bytes);
            let start = syscall!(
                SYS_mremap,
                self.address,
                0,
                skipped + bytes,
                libc::MREMAP_MAYMOVE
            )?;
            if skipped > 0 {
                let _ = syscall!(SYS_munmap, start, skipped);
            }
            Ok(start + skipped)
        }
    }
}

/// How long a thread waits for the thread that is mapping the ring before its own.
const MAX_CHAIN_WAIT_MILLIS: u32 = 1000;

/// Maps whole rings in their order, where an [`Anchor`] does not work. It holds the first page of the
/// next ring, and grows that to the whole ring and the first page of the one after.
pub struct RingChain {
    next_index: AtomicUsize,
    next_page: AtomicUsize,
}

impl RingChain {
    /// Starts a chain in the shared file, unless an [`Anchor`] works.
    pub fn start_if_needed(file: &Descriptor, header: &'static Header) -> Option<Self> {
        match Anchor::of_header(header).map(0, PAGE) {
            Ok(trial) => {
                // SAFETY: the mapping is new, and nothing uses it.
                let _ = unsafe { syscall!(SYS_munmap, trial, PAGE) };
                return None;
            }
            // The program has limited itself, so a chain would fail too.
            Err(seccomp::filters::REFUSED | libc::EAGAIN) => return None,
            Err(_) => {}
        }
        let (access, offset) = (libc::PROT_READ | libc::PROT_WRITE, ring_offset(0));
        // SAFETY: without MAP_FIXED no mapping is replaced, and the advice is for the new one only.
        unsafe {
            let page =
                syscall!(SYS_mmap, 0, PAGE, access, libc::MAP_SHARED, file.0, offset).ok()?;
            for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
                let _ = syscall!(SYS_madvise, page, PAGE, advice);
            }
            Some(Self {
                next_index: AtomicUsize::new(0),
                next_page: AtomicUsize::new(page),
            })
        }
    }

    /// Maps ring `index`, which the calling thread has claimed, and returns its address.
    pub fn map(&self, index: usize, header: &Header) -> Result {
        let is_next = || self.next_index.load(Acquire) == index;
        if !interrupts::wait_until(MAX_CHAIN_WAIT_MILLIS, is_next) {
            return Err(libc::EAGAIN);
        }
        let (page, bytes) = (self.next_page.load(Relaxed), ring_bytes(index));
        // SAFETY: nothing refers to that page, and only the thread that has claimed its ring moves it.
        let address = unsafe {
            // After `mlockall` the ring would be locked too, out of the program's allowance.
            let _ = syscall!(SYS_munlock, page, PAGE);
            syscall!(SYS_mremap, page, PAGE, bytes + PAGE, libc::MREMAP_MAYMOVE)?
        };
        self.next_page.store(address + bytes, Relaxed);
        self.next_index.store(index + 1, Release);
        header.mapped_ring_bytes.fetch_add(bytes as u64, Relaxed);
        Ok(address)
    }
}

/// The mapped start of one ring. All zero is a ring that has not been claimed.
#[repr(C)]
pub struct RingMemory {
    /// The address of its first `FIRST_BYTES`, which any thread may use as an [`Anchor`].
    first_pages: AtomicUsize,
    file_offset: AtomicUsize,
    /// Where the owner writes, and how much is mapped there. It moves as it grows.
    address: Cell<usize>,
    mapped_bytes: Cell<usize>,
}

impl RingMemory {
    pub fn open(&self, from: Anchor, file_offset: usize, header: &Header) -> Result<()> {
        let address = from.map(file_offset, FIRST_BYTES)?;
        self.address.set(address);
        self.mapped_bytes.set(FIRST_BYTES);
        self.file_offset.store(file_offset, Relaxed);
        self.first_pages.store(address, Release);
        header
            .mapped_ring_bytes
            .fetch_add(FIRST_BYTES as u64, Relaxed);
        Ok(())
    }

    /// Opens a ring that is already mapped in full. It never grows, and is no anchor.
    pub fn open_mapped(&self, address: usize, bytes: usize) {
        self.address.set(address);
        self.mapped_bytes.set(bytes);
    }

    pub fn anchor(&self) -> Option<Anchor> {
        let address = self.first_pages.load(Acquire);
        let file_offset = self.file_offset.load(Relaxed);
        (address != 0).then_some(Anchor {
            address,
            file_offset,
            bytes: FIRST_BYTES,
        })
    }

    pub fn address(&self) -> usize {
        self.address.get()
    }

    pub fn mapped_bytes(&self) -> usize {
        self.mapped_bytes.get()
    }

    /// Makes sure that the first `needed` bytes are mapped. Only the ring's owner calls it.
    pub fn reach(&self, needed: usize, header: &Header) -> Result<()> {
        let (old_address, old_bytes) = (self.address(), self.mapped_bytes());
        if needed <= old_bytes {
            return Ok(());
        }
        let (anchor, bytes) = (
            self.anchor().ok_or(libc::EINVAL)?,
            needed.next_power_of_two(),
        );
        let (address, added) = if old_address == anchor.address {
            (anchor.map(anchor.file_offset, bytes)?, bytes)
        } else {
            // SAFETY: only this thread uses the mapping. A probe that a signal has interrupted
            // starts again, and then reads the new address.
            let moved = unsafe {
                let _ = syscall!(SYS_munlock, old_address, old_bytes);
                syscall!(
                    SYS_mremap,
                    old_address,
                    old_bytes,
                    bytes,
                    libc::MREMAP_MAYMOVE
                )?
            };
            (moved, bytes - old_bytes)
        };
        self.address.set(address);
        self.mapped_bytes.set(bytes);
        header.mapped_ring_bytes.fetch_add(added as u64, Relaxed);
        Ok(())
    }

    /// Gives back the pages of a ring of `bytes` that nobody reads any more. Any thread may call
    /// it.
    pub fn discard(&self, bytes: usize) {
        let Some(anchor) = self.anchor() else { return };
        // The owner may be moving its own mapping just now, so this uses another.
        let Ok(address) = anchor.map(anchor.file_offset, bytes) else {
            return;
        };
        // SAFETY: the mapping is new, and the owner only ever writes to these pages.
        unsafe {
            let _ = syscall!(SYS_madvise, address, bytes, libc::MADV_REMOVE);
            let _ = syscall!(SYS_munmap, address, bytes);
        }
    }
}
