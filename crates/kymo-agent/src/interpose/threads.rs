//! Gives each new thread a sampling timer, where those are used, and its place in causal
//! experiments.

use core::ffi::{c_int, c_void};

use crate::core::{config, sys};
use crate::loader::next::Next;
use crate::{causal, timer};

type Opaque = *mut c_void;
type Routine = unsafe extern "C" fn(Opaque) -> Opaque;

static CREATE: Next = Next::new(c"pthread_create");

pub fn prepare() {
    CREATE.address();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    handle: Opaque,
    attributes: Opaque,
    routine: Routine,
    argument: Opaque,
) -> c_int {
    // SAFETY: the next definition has our type. The page is ours until the thread takes it over.
    unsafe {
        let Some(next) =
            CREATE.get::<unsafe extern "C" fn(Opaque, Opaque, Routine, Opaque) -> c_int>()
        else {
            return libc::EAGAIN;
        };
        // Not the program's allocator, which may be what is creating this thread.
        let is_wanted = config::get().timer_period.is_some() || causal::experiments().is_some();
        let Some(page) = is_wanted
            .then(|| sys::map_private(0, sys::PAGE).ok())
            .flatten()
        else {
            return next(handle, attributes, routine, argument);
        };
        (page as *mut (Routine, Opaque, u64)).write((routine, argument, causal::settled()));
        let result = next(handle, attributes, begin, page as Opaque);
        if result != 0 {
            let _ = sys::syscall!(SYS_munmap, page, sys::PAGE);
        }
        result
    }
}

unsafe extern "C" fn begin(page: Opaque) -> Opaque {
    // SAFETY: `pthread_create` filled the page for this thread alone.
    unsafe {
        let (routine, argument, settled) = page.cast::<(Routine, Opaque, u64)>().read();
        let _ = sys::syscall!(SYS_munmap, page, sys::PAGE);
        timer::start();
        causal::start_thread(settled);
        routine(argument)
    }
}
