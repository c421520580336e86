//! The entry points of NVTX's payload extension, by which NCCL describes its calls.

use core::ffi::c_int;

use super::attributes::Handle;
use super::payloads::{Data, forward, register};
use super::{end_in, mark_in, pop_in, push_in, start_in};

const PAYLOAD_MODULE: u16 = 2;

/// `nvtxExtModuleInfo_t`, and the first of its segments.
#[repr(C)]
struct Extension {
    _version_and_size: [u16; 2],
    module: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// A table of function pointers that NVTX gives to the tool to fill in.
#[repr(C)]
struct Segment {
    _id: usize,
    slot_count: usize,
    slots: *mut usize,
}

/// NCCL describes a new communicator as the range of the call that made it ends.
unsafe extern "C" fn pop(domain: Handle, data: *const Data, count: usize) -> c_int {
    if count > 0 {
        // SAFETY: NVTX passes on the program's payloads.
        unsafe { forward(domain, data) };
    }
    pop_in(domain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: *const Extension) -> c_int {
    // Events whose text is inside a payload get a fixed one. NCCL pushes plainly, and pops here.
    let functions = [
        (0, register as *const ()),
        (2, mark as *const ()),
        (3, push as *const ()),
        (4, pop as *const ()),
        (5, start as *const ()),
        (6, end_in as *const ()),
    ];
    // SAFETY: NVTX passes its tables, each with that many slots. The payloads that these functions
    // do not declare are their last arguments, which the caller keeps.
    unsafe {
        let extension = extension
            .as_ref()
            .filter(|extension| extension.module == PAYLOAD_MODULE && extension.segment_count > 0);
        let Some(segment) = extension.and_then(|extension| extension.segments.as_ref()) else {
            return 1;
        };
        for (slot, function) in functions
            .into_iter()
            .filter(|(slot, _)| *slot < segment.slot_count)
        {
            segment.slots.add(slot).write(function as usize);
        }
    }
    1
}

macro_rules! unnamed {
    ($($name:ident = $full:ident -> $result:ty;)*) => {$(
        unsafe extern "C" fn $name(domain: Handle) -> $result {
            // SAFETY: NVTX passes on the program's domain, and the text is static.
            unsafe { $full(domain, c"[payload]".as_ptr()) }
        }
    )*};
}

unnamed! {
    mark = mark_in -> ();
    push = push_in -> c_int;
    start = start_in -> u64;
}
