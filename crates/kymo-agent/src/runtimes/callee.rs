//! What a wrapper knows of the function that it stands in for.

use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use kymo_abi::runtime::Library;

use super::mpi::form::Form;
use super::names::Name;

/// A wrapped function. Threads that race to describe one store the same values.
pub struct Callee {
    /// A hash of its name and address, or zero while it describes no function.
    pub key: AtomicU64,
    /// The address of the real function. It is stored last.
    pub real: AtomicUsize,
    library: AtomicPtr<Library>,
    /// The two fields of a [`Form`].
    has_large_counts: AtomicBool,
    is_persistent: AtomicBool,
    /// The two pieces of the name, as addresses and lengths.
    pieces: [[AtomicUsize; 2]; 2],
}

impl Callee {
    /// A callee that describes no function yet.
    pub const fn unused() -> Self {
        Self {
            key: AtomicU64::new(0),
            real: AtomicUsize::new(0),
            library: AtomicPtr::new(null_mut()),
            has_large_counts: AtomicBool::new(false),
            is_persistent: AtomicBool::new(false),
            pieces: [const { [const { AtomicUsize::new(0) }; 2] }; 2],
        }
    }

    /// Sets all but the key and the address. The name is the two `pieces` joined.
    pub fn describe(&self, library: &'static Library, pieces: [&'static str; 2], form: Form) {
        self.library.store(from_ref(library).cast_mut(), Relaxed);
        self.has_large_counts.store(form.has_large_counts, Relaxed);
        self.is_persistent.store(form.is_persistent, Relaxed);
        for ([address, length], piece) in self.pieces.iter().zip(pieces) {
            address.store(piece.as_ptr() as usize, Relaxed);
            length.store(piece.len(), Relaxed);
        }
    }

    /// The library that the function belongs to.
    pub fn library(&self) -> Library {
        // SAFETY: a wrapper is given out only after its callee has been described.
        unsafe { *self.library.load(Relaxed) }
    }

    /// Which variant of an MPI function it is.
    #[inline(always)]
    pub fn mpi_form(&self) -> Form {
        Form {
            has_large_counts: self.has_large_counts.load(Relaxed),
            is_persistent: self.is_persistent.load(Relaxed),
        }
    }

    /// `work` gets its name.
    #[inline(always)]
    pub fn with_name(&self, work: impl FnOnce(Name)) {
        // SAFETY: those are the parts of static strings.
        let piece = |[address, length]: &[AtomicUsize; 2]| unsafe {
            core::slice::from_raw_parts(address.load(Relaxed) as *const u8, length.load(Relaxed))
        };
        work(Name::with_key(
            self.library(),
            &self.pieces.each_ref().map(piece),
            self.key.load(Relaxed),
        ));
    }
}
