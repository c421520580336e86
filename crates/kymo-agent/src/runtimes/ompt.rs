//! Records OpenMP's regions through OMPT, the tool interface that LLVM's, Intel's and AMD's
//! runtimes have.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null;

use kymo_abi::runtime::{Library, RuntimeNotice};

use super::names::Name;
use super::regions::pop;
use crate::core::{config, thread};
use crate::loader::next::Next;

const BEGIN: c_int = 1;
const INITIAL_TASK: c_int = 1;
const EXPLICIT_TASK: c_int = 4;
/// Set in a task's data, beside the address of its code, while it is on some thread's stack.
const RUNNING: usize = 1 << 63;
const UNKNOWN_CODE: usize = 1;

/// The word that the runtime keeps for us with each region and task.
type Data = Option<&'static mut usize>;

/// `ompt_start_tool_result_t`
#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(unsafe extern "C" fn(*const c_char) -> *const c_void) -> c_int,
    finalize: extern "C" fn(),
    data: usize,
}

static mut TOOL: Tool = Tool {
    initialize,
    finalize,
    data: 0,
};

#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_start_tool(version: u32, runtime: *const c_char) -> *const Tool {
    // SAFETY: the next definition has our type, and `getenv` gets a C string.
    let (other, is_named) = unsafe {
        let next = Next::new(c"ompt_start_tool")
            .get::<unsafe extern "C" fn(u32, *const c_char) -> *const Tool>();
        libc::dlerror();
        (
            next.map_or(null(), |tool| tool(version, runtime)),
            !libc::getenv(c"OMP_TOOL_LIBRARIES".as_ptr()).is_null(),
        )
    };
    if !other.is_null() || is_named {
        thread::notify(RuntimeNotice::OtherOpenMpTool, 0);
    } else if config::get().is_launched() {
        return &raw const TOOL;
    }
    other
}

unsafe extern "C" fn initialize(
    look_up: unsafe extern "C" fn(*const c_char) -> *const c_void,
) -> c_int {
    const SET_CALLBACK: &CStr = c"ompt_set_callback";
    // The numbers are those of `ompt_callbacks_t`.
    let callbacks = [
        (3, parallel_begin as *const ()),
        (4, parallel_end as *const ()),
        (5, task_create as *const ()),
        (6, task_schedule as *const ()),
        (7, implicit_task as *const ()),
        (20, work as *const ()),
        (23, synchronize as *const ()),
    ];
    // SAFETY: that is the function's type, and each callback takes the first arguments of its
    // event.
    unsafe {
        let set: Option<unsafe extern "C" fn(c_int, *const ()) -> c_int> =
            core::mem::transmute(look_up(SET_CALLBACK.as_ptr()));
        let Some(set) = set else { return 0 };
        for (event, callback) in callbacks {
            set(event, callback);
        }
        1
    }
}

extern "C" fn finalize() {}

/// `code` is a return address.
fn push(name: &[u8], code: usize) {
    super::regions::push(Name::new(Library::OPENMP, &[b"omp_", name]).at(code.saturating_sub(1)));
}

fn push_or_pop(endpoint: c_int, name: &[u8], code: usize) {
    if endpoint == BEGIN {
        push(name, code)
    } else {
        pop(Library::OPENMP)
    }
}

extern "C" fn parallel_begin(_: usize, _: usize, region: Data, _: u32, _: c_int, code: usize) {
    if let Some(region) = region {
        *region = code;
    }
    push(b"parallel", code);
}

extern "C" fn parallel_end() {
    pop(Library::OPENMP);
}

extern "C" fn implicit_task(
    endpoint: c_int,
    region: Option<&usize>,
    _: usize,
    _: u32,
    _: u32,
    flags: c_int,
) {
    if flags & INITIAL_TASK == 0 {
        push_or_pop(endpoint, b"implicit_task", region.copied().unwrap_or(0));
    }
}

extern "C" fn work(kind: c_int, endpoint: c_int, _: usize, _: usize, _: u64, code: usize) {
    let name: &[u8] = match kind {
        1 | 10..=13 => b"loop",
        2 => b"sections",
        // A `single` has no end in code that GCC has compiled.
        _ => return,
    };
    push_or_pop(endpoint, name, code);
}

extern "C" fn synchronize(
    kind: c_int,
    endpoint: c_int,
    region: Option<&usize>,
    _: usize,
    code: usize,
) {
    let name: &[u8] = match kind {
        5 => b"taskwait",
        // It spans the whole group, and a reduction has events of its own.
        6 | 7 => return,
        _ => b"barrier",
    };
    // The barrier at the end of a region has no code of its own.
    let code = if code == 0 {
        region.copied().unwrap_or(0)
    } else {
        code
    };
    push_or_pop(endpoint, name, code);
}

extern "C" fn task_create(_: usize, _: usize, task: Data, flags: c_int, _: c_int, code: usize) {
    if let Some(task) = task
        && flags & EXPLICIT_TASK != 0
    {
        *task = code.max(UNKNOWN_CODE);
    }
}

/// Tasks run inside one another. A switch to one that is running means that the last has left.
extern "C" fn task_schedule(last: Data, status: c_int, next: Data) {
    const FULFILLED: [c_int; 2] = [5, 6];
    match (last, next) {
        _ if FULFILLED.contains(&status) => {}
        (_, Some(next)) if (1..RUNNING).contains(next) => {
            push(b"task", *next);
            *next |= RUNNING;
        }
        (Some(last), _) if *last & RUNNING != 0 => {
            *last &= !RUNNING;
            pop(Library::OPENMP);
        }
        _ => {}
    }
}
