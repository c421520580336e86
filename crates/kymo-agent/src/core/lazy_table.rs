//! A large table that is mapped on its first use. A static one would count against the limits of
//! every program on address space and on locked memory, though few of them need it.

use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::core::sys::{self, syscall};

pub struct LazyTable<T: Sync>(AtomicPtr<T>);

impl<T: Sync> LazyTable<T> {
    /// # Safety
    /// All zero is a valid `T`.
    pub const unsafe fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Returns `None` if there is no memory for it.
    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        let known = self.0.load(Acquire);
        let table = if known.is_null() { self.map() } else { known };
        // SAFETY: it is null, or a mapping that started as zeros and is never unmapped.
        unsafe { table.as_ref() }
    }

    /// The table, if [`Self::get`] has mapped it.
    pub fn get_if_mapped(&self) -> Option<&T> {
        // SAFETY: it is null, or a mapping that started as zeros and is never unmapped.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[cold]
    fn map(&self) -> *mut T {
        let Ok(address) = sys::map_private(0, size_of::<T>()) else {
            return null_mut();
        };
        match self
            .0
            .compare_exchange(null_mut(), address as *mut T, AcqRel, Acquire)
        {
            Ok(_) => address as *mut T,
            Err(first) => {
                // SAFETY: another thread was first, so nobody has seen this mapping.
                let _ = unsafe { syscall!(SYS_munmap, address, size_of::<T>()) };
                first
            }
        }
    }
}
