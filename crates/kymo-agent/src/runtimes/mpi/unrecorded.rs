//! Tells the recorder of communication that the wrappers cannot see, so that the run has a gap.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::mpi::{MpiNotice, may_communicate};

use super::{abi, world};
use crate::core::text::bytes;
use crate::core::{config, sys, thread};
use crate::loader::elf::{Module, find as find_symbol, find_function};

/// The process that has loaded an MPI, or zero. Its forks skip the check at exit, as another
/// thread may have held the loader's lock when they were made.
static LOADED_BY: AtomicU32 = AtomicU32::new(0);

/// Reports an import that got no wrapper, if it is a function of MPI's that may communicate.
pub fn note_import(importer: &Module, name: &[u8]) {
    // MPI's Fortran bindings import all its functions, whichever the program uses. The program's
    // own imports of those bindings are judged instead.
    let is_binding = || {
        let names: [&[u8]; 2] = [b"pmpi_init_", b"mpi_init_f08_"];
        names
            .iter()
            .any(|name| importer.defines(name, None).is_some())
    };
    if may_communicate(name) && !abi::is_unknown() && !is_binding() {
        thread::send(&kymo_abi::mpi::UnwrappedFunction, &[name]);
    }
    // Every MPI asks for the host's name, and few other libraries do. The recorder searches those.
    if name == b"gethostname" && config::get().may_be_rank && !exports_mpi(importer) {
        // SAFETY: the loader keeps a module's name while that is loaded.
        let path = unsafe { bytes(importer.info.dlpi_name) };
        // The executable has no name here, and is searched in any case.
        if !path.is_empty() {
            thread::send(&kymo_abi::mpi::SuspectLibrary, &[path]);
        }
    }
}

fn exports_mpi(module: &Module) -> bool {
    module.defines(b"PMPI_Initialized", None).is_some()
}

/// Prepares [`check_at_exit`], if the module is an MPI.
pub fn note_module(module: &Module) {
    if exports_mpi(module) {
        LOADED_BY.store(sys::pid(), Relaxed);
    }
}

/// Reports an MPI that was started past the wrappers, as through `dlsym`.
pub fn check_at_exit() {
    type Initialized = unsafe extern "C" fn(*mut i32) -> i32;
    let loaded_by = LOADED_BY.load(Relaxed);
    if loaded_by == 0 || world::has_started() || abi::is_unknown() || loaded_by != sys::pid() {
        return;
    }
    // OpenSHMEM starts Open MPI from the inside, for a program that makes no MPI call.
    if find_symbol(b"shmem_init").is_some() {
        return;
    }
    let mut has_started = 0;
    // SAFETY: that is the standard's type, and the standard allows the call at any time. The
    // function is looked up now, as its library may have been closed.
    unsafe {
        if let Some(initialized) = find_function::<Initialized>("PMPI_Initialized") {
            initialized(&mut has_started);
        }
    }
    if has_started != 0 {
        thread::notify(MpiNotice::UnseenMpi, 0);
    }
}
