//! Leads other tools' calls of CUPTI to the [`hooks`], however they find it.
//!
//! Exporting CUPTI's names would not do: JAX, TensorFlow and Triton's Proton call `dlsym` on
//! libcupti's own handle. So as each copy of libcupti loads, its own symbol table is changed, which
//! every later look-up reads. Imports that were bound before that are changed one by one.
//!
//! Only one copy can be attached to the driver, and some versions never let go of it. Where Kymo
//! uses such a one, all functions of the other copies are redirected to it.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::lifecycle::CoreNotice;

use super::copies::{COPIES, copy_with_subscribe, real, without_hook};
use super::functions::Function;
use super::hooks;
use crate::core::sys::PAGE;
use crate::core::{arch, thread};
use crate::loader::elf::{self, Module};
use crate::loader::modules;

/// The address of `cuptiSubscribe` in the copy that all others are led to, or zero.
static SOLE_COPY: AtomicUsize = AtomicUsize::new(0);

/// What is to replace an import of `name` that has been bound to `address`, in a copy of libcupti.
pub fn replacement(name: &[u8], address: usize) -> Option<usize> {
    let copy = |_, module: &Module| {
        module
            .defines(name, None)
            .filter(|_| modules::extent(module.info).contains(&address))
    };
    elf::search(copy).filter(|current| *current != address)
}

/// Leads all other copies to the one with this number, both now and as they are loaded.
pub fn merge_copies_into(copy: Option<usize>) {
    SOLE_COPY.store(
        copy.map_or(0, |copy| real(copy, Function::Subscribe)),
        Relaxed,
    );
    elf::for_each(|_, module| {
        merge(module);
    });
}

/// Redirects every function of `module` to the sole copy, if there is one and `module` is another
/// copy. Returns whether that was so.
fn merge(module: &Module) -> bool {
    let sole = SOLE_COPY.load(Relaxed);
    let subscribe = module.defines(Function::Subscribe.name(), None);
    if subscribe.is_none_or(|subscribe| without_hook(subscribe) == sole) {
        return false;
    }
    let mut is_merged = false;
    elf::for_each(|_, target| {
        if !modules::extent(target.info).contains(&sole) {
            return;
        }
        for name in target.defined_names() {
            if name.starts_with(b"cupti")
                && let Some(address) = target.defines(name, None)
            {
                redirect(module, name, address);
            }
        }
        is_merged = true;
    });
    is_merged
}

/// Has later look-ups of `name` in `module` give `address`, a function that can stand in for it.
fn redirect(module: &Module, name: &[u8], address: usize) {
    let Some(value) = module.symbol_value(name) else {
        return;
    };
    let offset = address.wrapping_sub(module.info.dlpi_addr as usize);
    // SAFETY: the value is an aligned word of the module's symbol table.
    let written = unsafe { modules::write(module.info, value as usize, &offset.to_ne_bytes()) };
    if let Err(error) = written {
        thread::notify(CoreNotice::Unwrapped, error as u64);
    }
}

/// Redirects the functions of `module`, if it is a copy of libcupti. None of its code has run yet.
pub fn intercept(module: &Module) {
    let Some(subscribe) = module.defines(Function::Subscribe.name(), None) else {
        return;
    };
    let is_hooked_already = without_hook(subscribe) != subscribe;
    if is_hooked_already || merge(module) {
        return;
    }
    // A copy that is loaded again, at the address that it had, keeps its number.
    let Some(copy) = copy_with_subscribe(subscribe).or_else(|| copy_with_subscribe(0)) else {
        return;
    };
    let Some(redirections) = COPIES.get(copy) else {
        return;
    };
    let mut spare = spare_code(module).unwrap_or_default();
    for (function, redirection) in Function::ALL.into_iter().zip(redirections) {
        let Some(real) = module.defines(function.name(), None) else {
            continue;
        };
        let mut entry = hooks::hook(copy, function);
        // Proton finds libcupti's path by `dladdr` on a function, so the entry is to lie inside it.
        let jump = arch::absolute_jump(entry);
        // SAFETY: the spare bytes lie in one page, and belong to no code.
        let write_jump = || unsafe { modules::write(module.info, spare.start, &jump) };
        if spare.len() >= jump.len() && write_jump().is_ok() {
            entry = spare.start;
            spare.start += jump.len();
        }
        redirection.real.store(real, Relaxed);
        redirection.entry.store(entry, Relaxed);
        redirect(module, function.name(), entry);
    }
}

/// The bytes between the end of a module's code and the end of that page.
fn spare_code(module: &Module) -> Option<core::ops::Range<usize>> {
    let code = modules::segments(module.info)
        .iter()
        .find(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_X != 0)?;
    let end = module
        .info
        .dlpi_addr
        .wrapping_add(code.p_vaddr + code.p_memsz) as usize;
    Some(end..end.next_multiple_of(PAGE))
}
