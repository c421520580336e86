//! Lets the program's own unwinder find the trampolines' unwind tables.
//!
//! Unwinders ask the loader which module holds an address, in one of two ways, and both are
//! answered here. `__register_frame` would do too, but it puts a global lock on every exception
//! and deadlocks a `backtrace` in a signal handler.

use core::ffi::{c_int, c_void};
use core::mem::offset_of;

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::core::arch::weak_symbol;
use crate::loader::modules::{self, Visitor, iterate};
use crate::loader::next::Next;
use crate::loader::own_libc::Glibc;
use crate::tracing::areas;

static ITERATE: Next = Next::new(c"dl_iterate_phdr");
static FIND: Next = Next::new(c"_dl_find_object");

/// glibc added `_dl_find_object` in the same release as `__rseq_offset`.
fn libc_can_find() -> bool {
    weak_symbol!("__rseq_offset") != 0
}

pub fn prepare(glibc: Option<&Glibc>) {
    let next = ITERATE.address();
    if let Some(glibc) = glibc {
        modules::OWN_ITERATE.set(glibc.own_function(b"dl_iterate_phdr", next));
    }
    if libc_can_find() {
        FIND.address();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int {
    // SAFETY: the caller's arguments.
    let result = unsafe { iterate(&ITERATE, visit, data) };
    if result != 0 {
        return result;
    }
    for start in areas::all().map(|area| area.addresses.start) {
        // SAFETY: a zeroed `dl_phdr_info` is valid, and `visit` is told which fields are set.
        let result = unsafe {
            let mut info: dl_phdr_info = core::mem::zeroed();
            info.dlpi_addr = start as u64;
            info.dlpi_name = c"[kymo]".as_ptr();
            // An area begins with its two program headers.
            info.dlpi_phdr = start as *const Elf64_Phdr;
            info.dlpi_phnum = 2;
            visit(&mut info, offset_of!(dl_phdr_info, dlpi_adds), data)
        };
        if result != 0 {
            return result;
        }
    }
    0
}

/// The start of glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    unwind_index: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _dl_find_object(address: usize, result: *mut FoundObject) -> c_int {
    let mut found = None;
    if libc_can_find() {
        // SAFETY: the next definition has our type, and gets the caller's arguments.
        unsafe {
            let next = FIND.get::<unsafe extern "C" fn(usize, *mut FoundObject) -> c_int>();
            if next.is_some_and(|next| next(address, result) == 0) {
                return 0;
            }
        }
    } else {
        // A program that probes for this function finds ours, so it has to work.
        modules::for_each(|info| {
            let extent = modules::extent(info);
            let index = modules::segments(info)
                .iter()
                .find(|segment| segment.p_type == libc::PT_GNU_EH_FRAME);
            let index = index.map_or(0, |segment| {
                info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize
            });
            found = extent.contains(&address).then_some((extent, index));
            found.is_none()
        });
    }
    let trampolines = areas::all().map(|area| (area.addresses, area.unwind_index));
    let Some((extent, unwind_index)) = found
        .into_iter()
        .chain(trampolines)
        .find(|(extent, _)| extent.contains(&address))
    else {
        return -1;
    };
    let object = FoundObject {
        flags: 0,
        start: extent.start,
        end: extent.end,
        link_map: 0,
        unwind_index,
    };
    // SAFETY: the caller passes room for the whole struct.
    unsafe { result.write(object) };
    0
}
