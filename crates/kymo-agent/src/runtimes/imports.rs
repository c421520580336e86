//! Points each module's imports of the wrapped functions at their wrappers.
//!
//! The agent does not export those names. A program that looks for MPI would find it, every lock
//! would pay even when none is traced, and a library that is opened locally could not be reached.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::lifecycle::CoreNotice;
use kymo_abi::runtime::Library;

use super::table::{Function, Table};
use super::{mpi, wrappers};
use crate::core::sys::{self, PAGE, syscall};
use crate::core::{config, process, thread};
use crate::gpu::cuda;
use crate::loader::elf::{self, Import, Module};
use crate::loader::modules;
use crate::source::{ImportedFunction, Loading};
use crate::{causal, sources};

/// How many modules were loaded at the start. Their symbols are global.
static AT_START: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The functions with which a program can load a runtime, or find Kymo's API.
const LOADER_FUNCTIONS: [&[u8]; 4] = [b"dlopen", b"dlmopen", b"dlsym", b"dlvsym"];

/// Wraps the imports of the executable and of the libraries that came with it.
pub fn wrap_all() {
    if config::get().is_launched() && process::can_record() {
        // A library comes after the modules that import from it.
        elf::for_each(|_, module| cuda::interception::intercept(module));
        let mut count = 0;
        elf::for_each(|index, module| {
            count = index + 1;
            wrap(module);
        });
        AT_START.store(count, Relaxed);
    }
}

/// Wraps the imports of the module that holds `address`, if that was loaded after the start.
pub fn wrap_loaded(address: usize) {
    let first = AT_START.load(Relaxed);
    elf::search(|index, module| {
        (index >= first && modules::extent(module.info).contains(&address)).then(|| wrap(module))
    });
}

fn wrap(module: &Module) {
    if modules::extent(module.info).contains(&(&raw const AT_START as usize)) {
        return;
    }
    let loading = match AT_START.load(Relaxed) {
        usize::MAX => Loading::AtStart,
        _ => Loading::Later,
    };
    for source in sources::ALL {
        source.module_loaded(module, loading);
    }
    let is_causal = causal::experiments().is_some();
    let mut uses_mpi = false;
    for import in module.imports() {
        if LOADER_FUNCTIONS.contains(&import.name) {
            process::allow_for_records();
        }
        if import.name == b"clone" {
            process::allow_for_clones();
        }
        install_stand_ins(module, &import);
        let function = find_wrapped(import.name, is_causal);
        uses_mpi |= function.is_some_and(|function| function.table.library == Library::MPI);
        if !function.is_some_and(|function| redirect(module, &import, function)) && !is_causal {
            mpi::unrecorded::note_import(module, import.name);
        }
    }
    if !is_causal {
        mpi::unrecorded::note_module(module);
    }
    if uses_mpi {
        wrap_mpi_pointers(module);
    }
}

fn all_tables() -> impl Iterator<Item = &'static Table> {
    sources::ALL
        .iter()
        .flat_map(|source| source.wrapped_functions())
}

/// The function of this name, if this run wraps it.
fn find_wrapped(name: &[u8], is_causal: bool) -> Option<Function> {
    if is_causal {
        return causal::source::TABLES
            .iter()
            .find_map(|table| table.find(name));
    }
    let wants_locks = config::settings().locks;
    all_tables()
        .filter(|table| wants_locks || !table.is_about_locks)
        .find_map(|table| table.find(name))
}

/// Wraps the MPI functions that a module keeps pointers to, or their messages would shift the
/// numbers of all others. C++ libraries have very many pointers, so only MPI's users are searched.
fn wrap_mpi_pointers(module: &Module) {
    let extent = modules::extent(module.info);
    for import in module.imported_pointers() {
        // A constructor may have pointed it at a function of the module's own, which `definition`
        // would take for a lazy binding.
        // SAFETY: the pointer is aligned, and lies in one of the module's segments.
        if extent.contains(&unsafe { import.slot().read() }) {
            continue;
        }
        let mut tables = all_tables().filter(|table| table.library == Library::MPI);
        let function = tables.find_map(|table| table.find(import.name));
        if !function.is_some_and(|function| redirect(module, &import, function)) {
            mpi::unrecorded::note_import(module, import.name);
        }
    }
}

/// Points an import at its wrapper. False if the program can call it and no gap says that it has
/// none.
fn redirect(module: &Module, import: &Import, function: Function) -> bool {
    let Some(real) = target(module, import, function) else {
        // A weak import may have no function behind it.
        return function.table.library == Library::MPI && elf::find(import.name).is_none();
    };
    process::expect_records();
    let thunk = wrappers::thunk_for(function, real).ok_or(libc::ENOSPC);
    // SAFETY: the thunk is for the function of this import.
    if let Err(error) = thunk.and_then(|thunk| unsafe { store(module, import.slot(), thunk) }) {
        thread::notify(CoreNotice::Unwrapped, error as u64);
    }
    true
}

/// Points an import at a function of the source that has one for it.
fn install_stand_ins(module: &Module, import: &Import) {
    let imported = ImportedFunction {
        importer: module,
        name: import.name,
        // SAFETY: the loader has filled the slot, which is aligned.
        bound: unsafe { import.slot().read() },
        find_real: &|| definition(module, import, |_| true),
    };
    let Some(stand_in) = sources::ALL
        .iter()
        .find_map(|source| source.stand_in(&imported))
    else {
        return;
    };
    // SAFETY: a stand-in has the type of the function that it replaces.
    let stored = unsafe { store(module, import.slot(), stand_in.address) };
    if let Err(error) = stored
        && stand_in.is_needed
    {
        thread::notify(CoreNotice::Unwrapped, error as u64);
    }
}

/// The function that the import stands for, if that is certain and is to be wrapped.
fn target(module: &Module, import: &Import, function: Function) -> Option<usize> {
    definition(module, import, |definer| match function.table.library {
        Library::MPI => mpi::calls::can_wrap(definer),
        // LLVM's runtime reports through OMPT.
        Library::OPENMP => definer.defines(b"__kmpc_fork_call", None).is_none(),
        _ => true,
    })
}

/// The function that the import stands for, if that is certain and `accepts` its module.
fn definition(
    module: &Module,
    import: &Import,
    accepts: impl Fn(&Module) -> bool,
) -> Option<usize> {
    // SAFETY: the loader has filled the slot, which is aligned.
    let bound = unsafe { import.slot().read() };
    let version = module.version_of(import);
    // An import that is bound lazily points into its own module until its first call.
    let is_lazy = modules::extent(module.info).contains(&bound);
    let (place, real, is_wanted) = elf::search(|index, definer| {
        let defined = definer.defines(import.name, version);
        let address = defined.filter(|address| is_lazy || *address == bound)?;
        Some((index, address, accepts(definer)))
    })?;
    let has_later_definition = || {
        elf::search(|index, other| {
            other
                .defines(import.name, version)
                .filter(|_| index > place)
        })
        .is_some()
    };
    let is_certain = !is_lazy || place < AT_START.load(Relaxed) || !has_later_definition();
    (is_certain && is_wanted).then_some(real)
}

/// # Safety
/// `slot` is one of the module's imports, and `value` can stand in for its function.
unsafe fn store(module: &Module, slot: *mut usize, value: usize) -> sys::Result<()> {
    let page = slot as usize & !(PAGE - 1);
    let bias = module.info.dlpi_addr;
    // The loader makes this segment read-only once it has filled it.
    let is_sealed = modules::segments(module.info).iter().any(|segment| {
        let [start, end] = [segment.p_vaddr, segment.p_vaddr + segment.p_memsz]
            .map(|address| bias.wrapping_add(address) as usize & !(PAGE - 1));
        segment.p_type == libc::PT_GNU_RELRO && (start..end).contains(&page)
    });
    // SAFETY: the page is writable for the store, and the thunk behaves as the function does.
    unsafe {
        let protect = |access| {
            if is_sealed {
                syscall!(SYS_mprotect, page, PAGE, access).map(drop)
            } else {
                Ok(())
            }
        };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        slot.write_volatile(value);
        protect(libc::PROT_READ)
    }
}
