//! Hears of each library that `dlopen` loads, after its relocation and before its constructors.
//!
//! The `_init` of every library that is linked against glibc calls `__gmon_start__`, if that
//! exists. A hook on `dlopen` itself would come too late, and would change whose run path is
//! searched.

use crate::core::arch::with_return_address;
use crate::runtimes;
use crate::tracing::patching;

unsafe extern "C" fn on_load(address: usize) {
    // SAFETY: this is called from the `_init` of a module.
    unsafe { crate::lifecycle::start_once(None) };
    crate::gpu::launch_stack::forget_rules();
    patching::offer_loaded(address);
    runtimes::imports::wrap_loaded(address);
}

with_return_address!(__gmon_start__, on_load);
