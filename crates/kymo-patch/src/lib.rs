//! Plans the patches that trace a binary's functions: an ELF file in, bytes to write out.
//!
//! A *window* is a run of whole instructions that is overwritten with a jump to a *trampoline*,
//! which calls the probe and runs the moved instructions. Return addresses are never changed.
//! One rule keeps the program whole: control never arrives inside a window, only at its head.

mod address_set;
mod arch;
mod units;

use kymo_symbols::{Binary, UnwindTables};

use arch::Layout;

/// Why a whole binary is left alone.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Refusal {
    #[error("it holds Go code, whose small stacks have no room for probes")]
    Go,
    #[error("it has no section headers or no code. Use a build that keeps them")]
    NoCode,
    #[error("its code spans more than 1 GiB. Trace a smaller library")]
    TooLarge,
}

/// A selected function.
pub struct Function {
    /// Its address in the file.
    pub address: u64,
    /// Its mangled name. A stripped binary may have none.
    pub symbol: Option<String>,
    /// How well it is traced.
    pub status: Status,
}

/// How well a function is traced. The texts say why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// The entry and every exit have a probe.
    Exact,
    /// Calls are counted, but some end only when the next event shows that they have.
    Estimated(&'static str),
    /// It is not traced.
    Skipped(&'static str),
}

/// The patches for one binary, wherever it is loaded.
pub struct Plan {
    /// The probes of `functions[i]` carry the id `Placement::first_id + i`.
    pub functions: Vec<Function>,
    layout: Layout,
    area_bytes: usize,
}

/// Where things lie in one process.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// What is added to the file's addresses.
    pub bias: u64,
    /// The start of the memory for trampolines, within 2 GiB of all of the binary.
    pub area: u64,
    /// The agent's probe.
    pub probe: u64,
    /// The id of the first function.
    pub first_id: u32,
}

/// A plan, as bytes for one process.
pub struct Linked {
    /// The contents of the trampolines' memory. It starts with two ELF program headers.
    pub area: Vec<u8>,
    /// The offset of `.eh_frame_hdr` in `area`.
    pub unwind_index: usize,
    /// The payload of `Step::Patches`.
    pub patches: Vec<u8>,
    /// Jumps that lie in another instruction's place, and the address that each stands for.
    pub hops: Vec<(u64, u64)>,
}

impl Plan {
    /// Plans for the functions that `is_selected` accepts, given an address and a symbol.
    pub fn new(
        binary: &Binary,
        is_selected: impl Fn(u64, Option<&str>) -> bool,
    ) -> Result<Self, Refusal> {
        if [".gopclntab", ".go.buildinfo"].iter().any(|name| binary.section(name).is_some()) {
            return Err(Refusal::Go);
        }
        let tables = UnwindTables::read(binary);
        let code = units::Code::divide(binary, &tables)?;
        let (functions, layout) = arch::plan(code, is_selected);
        let area_bytes = layout.link(Placement::default()).area.len();
        Ok(Self { functions, layout, area_bytes })
    }

    /// Whether there is nothing to patch.
    pub fn is_empty(&self) -> bool {
        self.functions.iter().all(|function| matches!(function.status, Status::Skipped(_)))
    }

    /// The length of [`Linked::area`].
    pub fn area_bytes(&self) -> usize {
        self.area_bytes
    }

    /// The bytes for one process.
    pub fn link(&self, placement: Placement) -> Linked {
        self.layout.link(placement)
    }
}
