//! [`InstalledModule`]: the patches of one binary in one running process, each of which may be on or off.
//!
//! The process's memory is what counts, and is checked before each change. The process may have forked,
//! unloaded a library or called `exec` since the recorder last looked.

use std::io;
use std::sync::{Arc, OnceLock};

use kymo_linux::proc::{self, Mapped};
use kymo_linux::ptrace::Memory;
use kymo_patch::Patches;

use super::module_plan::ModulePlan;

/// The reason why a binary is left alone when something else has changed its code.
pub const FOREIGN_CODE: &str =
    "its code in memory differs from the file. Remove other tools that patch it";
/// The start of the trampolines says how long they are and where their probe is, which identifies them.
const SIGNATURE_BYTES: usize = 120;

/// Which functions of a binary are patched.
#[derive(Clone)]
pub struct PatchState {
    /// The version of [`Wanted`](super::wanted::Wanted) that this follows.
    pub version: u64,
    /// Whether each function of the plan is patched.
    pub is_patched: Arc<[bool]>,
}

/// For each function of a plan: `Some(true)` to patch it, `Some(false)` to restore it, or `None`.
pub type Changes = Vec<Option<bool>>;

/// One binary in one process.
#[derive(Clone)]
pub struct InstalledModule {
    pub plan: Arc<ModulePlan>,
    pub patches: Arc<Patches>,
    /// Where the binary's first mapping starts.
    pub start: u64,
    inode: u64,
    /// The address of the *trampolines*, which are the generated code that the patches jump to.
    trampolines: u64,
    /// The first bytes of the trampolines.
    signature: Arc<[u8]>,
    /// Is set once the process has put the trampolines in place.
    pub is_ready: Arc<OnceLock<()>>,
    /// What is patched, if that is known without looking.
    pub state: Option<PatchState>,
}

impl InstalledModule {
    /// The binary that is `mapped`, whose trampolines have this `code` at the address `trampolines`.
    pub fn new(
        plan: Arc<ModulePlan>,
        patches: Patches,
        mapped: &Mapped,
        trampolines: u64,
        code: &[u8],
        state: Option<PatchState>,
    ) -> Self {
        Self {
            plan,
            patches: patches.into(),
            start: mapped.addresses.start,
            inode: mapped.inode,
            trampolines,
            signature: code[..SIGNATURE_BYTES].into(),
            is_ready: Arc::default(),
            state,
        }
    }

    /// Whether the patches can be switched.
    pub fn can_switch(&self) -> bool {
        self.is_ready.get().is_some()
    }

    /// Whether the patches can be switched, and may differ from this version of what is wanted.
    pub fn is_behind(&self, version: u64) -> bool {
        self.can_switch()
            && self
                .state
                .as_ref()
                .is_none_or(|state| state.version != version)
    }

    /// Whether the process still has the trampolines.
    pub fn has_trampolines(&self, memory: &mut Memory) -> bool {
        memory.holds(self.trampolines, &self.signature)
    }

    /// Whether the process still has both the binary and the trampolines.
    pub fn is_loaded(&self, pid: u32) -> bool {
        let maps = proc::maps(pid);
        proc::mappings(&maps)
            .any(|mapped| mapped.addresses.start == self.start && mapped.inode == self.inode)
            && Memory::open(pid).is_ok_and(|mut memory| self.has_trampolines(&mut memory))
    }

    /// What it takes to have just the `wanted` functions patched, or `None` if the memory holds neither
    /// the original code nor the patches.
    pub fn changes_for(&self, wanted: &[bool], memory: &mut Memory) -> Option<Changes> {
        if !self.has_trampolines(memory) {
            return None;
        }
        let mut changes = vec![None; wanted.len()];
        for edit in self.patches.edits() {
            let is_wanted = wanted[edit.function];
            let is_known_right = self
                .state
                .as_ref()
                .is_some_and(|state| state.is_patched[edit.function] == is_wanted);
            let (before, after) = if is_wanted {
                (edit.old, edit.new)
            } else {
                (edit.new, edit.old)
            };
            if is_known_right || memory.holds(edit.address, after) {
                continue;
            }
            if !memory.holds(edit.address, before) {
                return None;
            }
            changes[edit.function] = Some(is_wanted);
        }
        Some(changes)
    }

    /// Adds the changes to those that `memory` will commit.
    pub fn apply(&self, changes: &Changes, memory: &mut Memory) -> io::Result<()> {
        for edit in self.patches.edits() {
            if let Some(is_wanted) = changes[edit.function] {
                memory.change(edit.address, if is_wanted { edit.new } else { edit.old })?;
            }
        }
        Ok(())
    }
}
