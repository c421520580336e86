//! The format of a table of wrapped functions: their names, and the [`Shape`] that says how the
//! calls of each are recorded.

use kymo_abi::gpu::MarkerKind;
use kymo_abi::runtime::Library;

use super::locks;
use super::mpi::form::Form;
use super::mpi::{self};
use crate::causal::blocking;

/// What a wrapper does. Arguments are counted from zero.
#[derive(Clone, Copy)]
pub enum Shape {
    /// A call that is recorded unless another wrapped library makes it.
    Plain,
    /// A plain call that moves data: the argument that counts the items, and the bytes of one item.
    Sized(u8, u8),
    /// A plain call that polls, and has failed if it returns zero.
    Progress,
    /// A call whose region is named after the source line that makes it.
    AtCaller,
    Mpi(mpi::shape::Shape),
    Lock(locks::Shape),
    Causal(blocking::Shape),
    Marker(MarkerKind),
    /// A call that tells profilers to record (true) or to pause.
    Switch(bool),
    /// libgomp's start of a parallel region, and of a task.
    Parallel,
    Task,
    /// The program's own code, which those two hand to the runtime.
    Body,
    LoopStart,
    LoopEnd {
        waits: bool,
    },
}

/// Functions of one library whose names start alike.
pub struct Table {
    pub library: Library,
    pub prefix: &'static str,
    pub is_about_locks: bool,
    /// The rest of each name, separated by spaces. `A=B` is recorded as `omp_B`.
    pub groups: &'static [(Shape, &'static str)],
}

/// A function that has been found in a table.
#[derive(Clone, Copy)]
pub struct Function {
    pub table: &'static Table,
    pub shape: &'static Shape,
    /// The function's name after the table's prefix.
    pub word: &'static str,
    pub mpi_form: Form,
}

impl Function {
    pub const IMPLICIT_TASK: Self = Self {
        table: &OPENMP_NAMES,
        shape: &Shape::Body,
        word: "implicit_task",
        mpi_form: Form::PLAIN,
    };
    pub const TASK: Self = Self {
        word: "task",
        ..Self::IMPLICIT_TASK
    };

    /// The most arguments that the function takes beyond the six in registers.
    pub fn max_stack_words(&self) -> usize {
        match (self.table.library, self.shape) {
            (_, Shape::Causal(blocking::Shape::Syscall)) => 1,
            (Library::PTHREAD | Library::NUMA | Library::USER, _) => 0,
            (Library::OPENMP, Shape::AtCaller | Shape::Body | Shape::LoopEnd { .. }) => 0,
            _ => 8,
        }
    }
}

impl Table {
    /// A table of functions whose names start with `prefix`.
    pub const fn new(
        library: Library,
        prefix: &'static str,
        groups: &'static [(Shape, &'static str)],
    ) -> Self {
        Self {
            library,
            prefix,
            is_about_locks: false,
            groups,
        }
    }

    pub fn find(&'static self, name: &[u8]) -> Option<Function> {
        // Fortran's bindings call MPI by the names of its profiling interface.
        let name = name
            .strip_prefix(b"P")
            .filter(|_| self.library == Library::MPI)
            .unwrap_or(name);
        let rest = name.strip_prefix(self.prefix.as_bytes())?;
        let (mpi_form, rest) = match self.library {
            Library::MPI => Form::of(rest),
            _ => (Form::PLAIN, rest),
        };
        for (shape, words) in self.groups {
            for word in words.split_ascii_whitespace() {
                let (own, table, word) = match word.split_once('=') {
                    Some((own, shown)) => (own, &OPENMP_NAMES, shown),
                    None => (word, self, word),
                };
                if own.as_bytes() == rest {
                    return Some(Function {
                        table,
                        shape,
                        word,
                        mpi_form,
                    });
                }
            }
        }
        None
    }
}

/// libgomp's calls are shown under the names that OMPT's events have.
static OPENMP_NAMES: Table = Table::new(Library::OPENMP, "omp_", &[]);
