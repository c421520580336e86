//! Gives each new thread a sampling timer, where those are used.

use core::ffi::{c_int, c_void};

use super::Next;
use crate::{config, sys, timer};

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
        let Some(page) =
            config::get().timer_period.and_then(|_| sys::map_private(0, sys::PAGE).ok())
        else {
            return next(handle, attributes, routine, argument);
        };
        (page as *mut (Routine, Opaque)).write((routine, argument));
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
        let (routine, argument) = page.cast::<(Routine, Opaque)>().read();
        let _ = sys::syscall!(SYS_munmap, page, sys::PAGE);
        timer::start();
        routine(argument)
    }
}
