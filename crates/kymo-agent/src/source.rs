//! The [`Source`] trait. A *source* records one kind of data, such as GPU work or Python's calls.
//!
//! Each source has a folder, and a line in [`crate::sources::ALL`]. It keeps its state in statics
//! and in thread-local variables of its own, and sends its messages with
//! [`crate::core::thread::send`].

use crate::loader::elf::Module;
use crate::runtimes::table::Table;

/// The moments of a process's life at which a source can act. Each default does nothing.
pub trait Source: Sync {
    /// Runs once, before any code of the program's.
    fn start(&self) {}

    /// Hears of the executable and of each library, before its constructors run.
    fn module_loaded(&self, _: &Module, _: Loading) {}

    /// The library functions whose calls are to be wrapped and recorded.
    fn wrapped_functions(&self) -> &'static [Table] {
        &[]
    }

    /// The source's own function to put in the place of one that a module imports, if it has one.
    fn stand_in(&self, _: &ImportedFunction) -> Option<StandIn> {
        None
    }

    /// Runs in the child of libc's `fork`.
    fn after_fork(&self) {}

    /// Runs as a thread that has recorded ends.
    fn thread_ending(&self) {}

    /// Runs before an `exec`, which may fail.
    fn before_exec(&self) {}

    /// Runs as the process ends, unless a signal ends it.
    fn process_ending(&self, _: Ending) {}
}

/// A function that a module imports.
pub struct ImportedFunction<'a> {
    pub importer: &'a Module<'a>,
    pub name: &'a [u8],
    /// The address that the import has now. It lies in the importer until a lazy import is first called.
    pub bound: usize,
    /// Finds the function that the import stands for, if that is certain. It searches all modules.
    pub find_real: &'a dyn Fn() -> Option<usize>,
}

/// A function of the agent's, which has the type of the imported one that it replaces.
pub struct StandIn {
    pub address: usize,
    /// Whether the user must be told if it cannot be put in place.
    pub is_needed: bool,
}

/// When a module is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum Loading {
    /// The module came with the executable, so it is never unloaded.
    AtStart,
    /// The module was loaded by `dlopen`.
    Later,
}

/// How a process ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The program called `exit` or returned from `main`. All exit handlers have run.
    Normal,
    /// The program called `_exit`, which runs no handlers.
    Immediate,
}
