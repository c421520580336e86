//! Lists the *modules* of the process, which are its executable and its libraries, and their
//! segments in memory.

use core::ffi::{c_int, c_void};
use core::ops::{Deref, Range};

use kymo_abi::handshake::{ELF_FLAGS, INSTRUMENTED};
use libc::{Elf64_Phdr, dl_phdr_info};

use crate::core::sys::{self, PAGE, syscall};
use crate::loader::next::Next;

/// The loader's description of a module that is loaded. Safe code cannot make one up, so its
/// pointers can be followed.
#[repr(transparent)]
pub struct ModuleInfo(dl_phdr_info);

impl ModuleInfo {
    /// # Safety
    /// `info` describes a module that stays loaded for as long as the result is used.
    pub unsafe fn new(info: dl_phdr_info) -> Self {
        Self(info)
    }
}

impl Deref for ModuleInfo {
    type Target = dl_phdr_info;

    fn deref(&self) -> &dl_phdr_info {
        &self.0
    }
}

/// Calls `visit` on each loaded module, the executable first, until it returns false.
pub fn for_each<F: FnMut(&ModuleInfo) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&ModuleInfo) -> bool>(
        info: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `visit` is the closure below.
        unsafe { c_int::from(!(*visit.cast::<F>())(&*info.cast())) }
    }
    // SAFETY: `call` matches the closure's type.
    unsafe { iterate(&OWN_ITERATE, call::<F>, (&raw mut visit).cast()) };
}

/// How many modules the loader has added since the start, with those that were unloaded since.
pub fn ever_added() -> u64 {
    let mut count = 0;
    for_each(|info| {
        count = info.dlpi_adds;
        false
    });
    count
}

pub fn segments(info: &ModuleInfo) -> &[Elf64_Phdr] {
    if info.dlpi_phdr.is_null() {
        return &[];
    }
    // SAFETY: the loader keeps a module's program headers mapped.
    unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) }
}

/// The pages and the flags of each loaded segment.
pub fn loaded(info: &ModuleInfo) -> impl Iterator<Item = (Range<usize>, u32)> {
    segments(info)
        .iter()
        .filter(|segment| segment.p_type == libc::PT_LOAD)
        .map(|segment| {
            let start = info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
            let end = (start + segment.p_memsz as usize).next_multiple_of(PAGE);
            (start & !(PAGE - 1)..end, segment.p_flags)
        })
}

pub fn extent(info: &ModuleInfo) -> Range<usize> {
    let all = loaded(info).map(|(pages, _)| pages);
    all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        .unwrap_or_default()
}

/// Writes to a segment of a module, even if that is read-only.
///
/// # Safety
/// The bytes lie within one page, outside the module's RELRO, and nothing is using them.
pub unsafe fn write(info: &ModuleInfo, address: usize, bytes: &[u8]) -> sys::Result<()> {
    let (_, flags) = loaded(info)
        .find(|(pages, _)| pages.contains(&address))
        .ok_or(libc::EFAULT)?;
    let granted = |flag, access| if flags & flag != 0 { access } else { 0 };
    let access = libc::PROT_READ
        | granted(libc::PF_W, libc::PROT_WRITE)
        | granted(libc::PF_X, libc::PROT_EXEC);
    let page = address & !(PAGE - 1);
    // SAFETY: the caller's promise. The page keeps every access that it had.
    unsafe {
        syscall!(SYS_mprotect, page, PAGE, access | libc::PROT_WRITE)?;
        (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        syscall!(SYS_mprotect, page, PAGE, access).map(drop)
    }
}

/// Whether `kymo instrument` wrote its file.
pub fn is_instrumented(info: &ModuleInfo) -> bool {
    let holds_header = |segment: &&Elf64_Phdr| {
        segment.p_type == libc::PT_LOAD
            && segment.p_offset == 0
            && segment.p_flags & libc::PF_R != 0
    };
    segments(info)
        .iter()
        .find(holds_header)
        .is_some_and(|first| {
            let flags = info.dlpi_addr.wrapping_add(first.p_vaddr) as usize + ELF_FLAGS.start;
            // SAFETY: that is in the first page of a readable segment.
            unsafe { (flags as *const [u8; 4]).read() == INSTRUMENTED }
        })
}

pub type Visitor = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;

/// The `dl_iterate_phdr` for the agent's own walks, which bypass a sanitizer's version.
pub static OWN_ITERATE: Next = Next::new(c"dl_iterate_phdr");

/// Calls `visit` on each module that `function` lists.
///
/// # Safety
/// `function` is a `dl_iterate_phdr`, and `data` is what `visit` expects.
pub unsafe fn iterate(function: &Next, visit: Visitor, data: *mut c_void) -> c_int {
    // SAFETY: that is the type of `dl_iterate_phdr`.
    unsafe {
        let next = function.get::<unsafe extern "C" fn(Visitor, *mut c_void) -> c_int>();
        next.map_or(0, |next| next(visit, data))
    }
}
