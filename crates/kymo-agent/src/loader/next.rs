//! Reaches the libc functions that the agent's own exports hide.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::core::arch::weak_symbol;

unsafe extern "C" {
    /// libc's pointer to the environment.
    pub static mut environ: *mut *mut c_char;
}

/// The definition of a function that comes after ours.
#[repr(C)]
pub struct Next {
    /// The address comes first, where assembly code reads it.
    address: AtomicUsize,
    name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            address: AtomicUsize::new(0),
        }
    }

    /// Makes this stand for the function at `address`, in place of the next definition.
    pub fn set(&self, address: usize) {
        self.address.store(address, Relaxed);
    }

    /// The function's address, or zero if there is none. The first call is not safe in a signal
    /// handler.
    pub fn address(&self) -> usize {
        let mut address = self.address.load(Relaxed);
        if address == 0 {
            // SAFETY: the name is terminated.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) } as usize;
            self.address.store(address, Relaxed);
        }
        address
    }

    /// The function, if it has been looked up already. This never calls `dlsym`.
    ///
    /// # Safety
    /// `F` is the function's pointer type.
    pub unsafe fn get_if_known<F: Copy>(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: the caller's promise.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }

    /// # Safety
    /// `F` is the function's pointer type.
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        let address = self.address();
        // SAFETY: the caller's promise.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }
}

type Handler = Option<extern "C" fn()>;

/// Registers handlers with libc's `fork`, as `pthread_atfork` does.
pub fn at_fork(before: Handler, in_parent: Handler, in_child: Handler) {
    let is_glibc = weak_symbol!("gnu_get_libc_version") != 0;
    // glibc links `pthread_atfork` statically, as a call to this; musl exports it.
    let register = Next::new(if is_glibc {
        c"__register_atfork"
    } else {
        c"pthread_atfork"
    });
    // SAFETY: both take three handlers. glibc's also takes a library handle, where null is valid.
    unsafe {
        if let Some(register) = register.get::<extern "C" fn(Handler, Handler, Handler, usize)>() {
            register(before, in_parent, in_child, 0);
        }
    }
}
