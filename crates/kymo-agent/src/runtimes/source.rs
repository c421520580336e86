//! Ties the recording of parallel runtimes to the life of the process.

use super::call::own_calls;
use super::table::Table;
use super::{mpi, tables, user};
use crate::loader::elf::Module;
use crate::source::{Ending, Loading, Source};

/// The source of the calls of MPI, OpenMP and their kin, and of the regions that a program names.
pub struct Runtimes;

impl Source for Runtimes {
    fn module_loaded(&self, module: &Module, _: Loading) {
        user::bind(module);
    }

    fn wrapped_functions(&self) -> &'static [Table] {
        &tables::TABLES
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
