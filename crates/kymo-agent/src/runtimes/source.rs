//! Ties the recording of parallel runtimes to the life of the process.

use super::call::own_calls;
use super::table::Table;
use super::{mpi, old_kokkos, tables, user};
use crate::loader::elf::Module;
use crate::source::{Ending, ImportedFunction, Loading, Source, StandIn};

/// The source of the calls of MPI, OpenMP and their kin, and of the regions that a program names.
pub struct Runtimes;

impl Source for Runtimes {
    fn module_loaded(&self, module: &Module, _: Loading) {
        user::bind(module);
    }

    fn wrapped_functions(&self) -> &'static [Table] {
        &tables::TABLES
    }

    fn stand_in(&self, function: &ImportedFunction) -> Option<StandIn> {
        if function.name != b"getenv" {
            return None;
        }
        Some(StandIn {
            address: old_kokkos::getenv_wrapper(function.importer, function.find_real)?,
            // Few modules that import `getenv` hold a Kokkos.
            is_needed: false,
        })
    }

    fn thread_ending(&self) {
        own_calls().polls.flush(kymo_abi::ticks());
    }

    fn process_ending(&self, ending: Ending) {
        if ending == Ending::Normal {
            mpi::unrecorded::check_at_exit();
        }
    }
}
