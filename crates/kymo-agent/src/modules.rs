//! Offers each loaded module to the recorder, and applies the patches that come back.

use core::ffi::{c_int, c_void};
use core::ops::Range;

use kymo_abi::handshake::{Frame, Step};
use kymo_abi::shared::Header;
use libc::{Elf64_Phdr, PROT_EXEC, PROT_READ, PROT_WRITE, dl_phdr_info};

use crate::connection::Connection;
use crate::sys::{self, PAGE, Result, syscall};
use crate::{arch, hooks};

/// How far a 32-bit displacement reaches, less a margin.
const REACH: usize = (1 << 31) - (1 << 20);
const SEARCH_STEP: usize = 1 << 20;
const LOWEST_ADDRESS: usize = 1 << 16;

/// Calls `visit` on each loaded module, the executable first, until it returns false.
pub fn for_each<F: FnMut(&dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&dl_phdr_info) -> bool>(
        info: *mut dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `visit` is the closure below.
        unsafe { c_int::from(!(*visit.cast::<F>())(&*info)) }
    }
    // SAFETY: `call` matches the closure's type.
    unsafe { hooks::iterate_real_modules(call::<F>, (&raw mut visit).cast()) };
}

pub fn segments(info: &dl_phdr_info) -> &[Elf64_Phdr] {
    if info.dlpi_phdr.is_null() {
        return &[];
    }
    // SAFETY: the loader keeps a module's program headers mapped.
    unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) }
}

/// The pages and the flags of each loaded segment.
pub fn loaded(info: &dl_phdr_info) -> impl Iterator<Item = (Range<usize>, u32)> {
    segments(info).iter().filter(|segment| segment.p_type == libc::PT_LOAD).map(|segment| {
        let start = info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
        let end = (start + segment.p_memsz as usize).next_multiple_of(PAGE);
        (start & !(PAGE - 1)..end, segment.p_flags)
    })
}

pub fn extent(info: &dl_phdr_info) -> Range<usize> {
    let all = loaded(info).map(|(pages, _)| pages);
    all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

pub fn patch_all(connection: &Connection, header: &Header) -> Result<()> {
    // SAFETY: `getauxval` only reads the auxiliary vector.
    let off_limits =
        [libc::AT_BASE, libc::AT_SYSINFO_EHDR].map(|it| unsafe { libc::getauxval(it) });
    let probe = arch::probe as *const () as usize;
    let (mut is_executable, mut result) = (true, Ok(()));
    for_each(|info| {
        let extent = extent(info);
        let is_ours = extent.contains(&probe);
        if !is_ours && !off_limits.iter().any(|address| extent.contains(&(*address as usize))) {
            let words = [info.dlpi_addr, extent.start as u64, is_executable.into(), probe as u64];
            let offer = Frame { step: Step::Module, words, payload_bytes: 0 };
            result = connection.send(offer).and_then(|()| patch(info, connection, header));
        }
        is_executable = false;
        result.is_ok()
    });
    result
}

fn patch(info: &dl_phdr_info, connection: &Connection, header: &Header) -> Result<()> {
    let receive = |step| {
        let frame = connection.receive(&header.heartbeat)?;
        if frame.step == step || frame.step == Step::Skip { Ok(frame) } else { Err(libc::EPROTO) }
    };
    let Frame { step: Step::Reserve, words: [bytes, ..], .. } = receive(Step::Reserve)? else {
        return Ok(());
    };
    let code = Mapping::near(extent(info), bytes as usize);
    connection.send(Frame::new(Step::Reserved, code.as_ref().map_or(0, |it| it.address as u64)))?;
    let Some(mut code) = code else { return Ok(()) };

    let [unwind_index, ..] = receive(Step::Code)?.words;
    connection.fill(code.bytes(), &header.heartbeat)?;
    let mut patches = Mapping::new(0, receive(Step::Patches)?.payload_bytes as usize)?;
    connection.fill(patches.bytes(), &header.heartbeat)?;

    let applied = apply(info, &code, patches.bytes());
    if applied.is_ok() {
        hooks::register_trampolines(code.address, code.length, unwind_index as usize);
        core::mem::forget(code);
    }
    connection.send(Frame::new(Step::Applied, applied.err().unwrap_or(0) as u64))
}

/// Changes the module wholly or not at all.
fn apply(info: &dl_phdr_info, code: &Mapping, patches: &[u8]) -> Result<()> {
    let text = || loaded(info).filter(|(_, flags)| flags & libc::PF_X != 0);
    for (address, old, _) in parse(patches) {
        let inside = text().any(|(it, _)| it.start <= address && address + old.len() <= it.end);
        // SAFETY: the bytes lie inside a loaded segment.
        if !inside || unsafe { core::slice::from_raw_parts(address as *const u8, old.len()) } != old
        {
            return Err(libc::ESTALE);
        }
    }
    let protect_text = |extra| {
        text().try_for_each(|(pages, flags)| {
            let own = if flags & libc::PF_W != 0 { PROT_WRITE } else { 0 };
            let access = PROT_READ | PROT_EXEC | own | extra;
            // SAFETY: the pages keep every access that they had.
            unsafe { syscall!(SYS_mprotect, pages.start, pages.len(), access) }.map(drop)
        })
    };
    // SAFETY: the mapping is ours, and nothing writes it again.
    unsafe { syscall!(SYS_mprotect, code.address, code.length, PROT_READ | PROT_EXEC)? };
    let writable = protect_text(PROT_WRITE);
    if writable.is_ok() {
        for (address, _, new) in parse(patches) {
            for (offset, byte) in new.iter().enumerate() {
                // SAFETY: checked above, and the module's code is not running. The stores are
                // volatile so that they do not become a `memcpy`, which may be half patched.
                unsafe { ((address + offset) as *mut u8).write_volatile(*byte) };
            }
        }
    }
    let _ = protect_text(0);
    writable
}

/// The address, old bytes and new bytes of each patch.
fn parse(mut patches: &[u8]) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
    core::iter::from_fn(move || {
        let (address, rest) = patches.split_first_chunk()?;
        let (length, rest) = rest.split_first()?;
        let (old, rest) = rest.split_at_checked((*length).into())?;
        let (new, rest) = rest.split_at_checked((*length).into())?;
        patches = rest;
        Some((usize::from_le_bytes(*address), old, new))
    })
}

/// Private memory that is unmapped when dropped.
struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    fn new(hint: usize, length: usize) -> Result<Self> {
        Ok(Self { address: sys::map_private(hint, length)?, length })
    }

    /// Memory from which all of `module` is within reach. Above it, the search starts far away,
    /// to leave the heap of an executable room to grow.
    fn near(module: Range<usize>, length: usize) -> Option<Self> {
        let lowest = module.end.saturating_sub(REACH).max(LOWEST_ADDRESS);
        let highest = (module.start + REACH).saturating_sub(length);
        let below = (lowest..=module.start.saturating_sub(length)).rev().step_by(SEARCH_STEP);
        let above = (module.end..=highest).rev().step_by(SEARCH_STEP);
        below
            .chain(above)
            .filter_map(|hint| Self::new(hint & !(PAGE - 1), length).ok())
            .find(|mapping| (lowest..=highest).contains(&mapping.address))
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is ours, and writable until `apply` seals it.
        unsafe { core::slice::from_raw_parts_mut(self.address as *mut u8, self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no patch leads to it.
        let _ = unsafe { syscall!(SYS_munmap, self.address, self.length) };
    }
}
