//! All patch sites of a binary, with the bytes that they replace. It holds for any load address.
//!
//! A *patch site* is a run of whole instructions that move to a trampoline. A layout has all that is
//! needed to write those trampolines without the binary. Instrumented files hold it in postcard's
//! encoding, which depends on the order of fields. Functions are given by their index in the plan.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::body::Body;
use super::encoding::DISPLACEMENT_BYTES;
use super::instruction::{Flow, decoder};
use super::survey::Jump;
use crate::probes::{CallProbes, Mark};
use crate::units::CodeMap;

const PAGE_BYTES: usize = 4096;
/// The size of a coverage counter.
pub const COUNTER_BYTES: usize = 8;

// Upper bounds on the code and the unwind information that each item adds to the trampolines.
/// A site adds alignment, the jump back, the header of an unwind entry and a row of the index.
const MAX_BYTES_PER_SITE: usize = 112;
/// The longest moved instruction is a call, which has to push its return address.
const MAX_BYTES_PER_INSTRUCTION: usize = 72;
const MAX_BYTES_PER_PROBE: usize = 64;

/// What overwrites the start of a patch site. Traps overwrite the rest.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Head {
    /// No jump is needed, as nothing arrives there any more.
    None,
    /// A short jump to the address `hop`, where a long jump leads on to the trampoline.
    Short { hop: u64 },
    /// A long jump to the trampoline.
    Long,
    /// The site ends in a call, and all of it becomes one call of the trampoline. The CPU then holds
    /// the true return address, for its predictor and for a shadow stack.
    Call,
}

/// An instruction that runs in a trampoline.
#[derive(Serialize, Deserialize)]
pub struct MovedInstruction {
    /// The instruction's original address.
    pub address: u64,
    /// The instruction's place in [`Layout::bytes`].
    pub bytes: Range<usize>,
    pub flow: Flow,
    pub probes: CallProbes,
    pub relative_operand: Option<RelativeOperand>,
    /// Whether this is a jump back to its own function's entry, which must skip the probe there.
    pub loops_to_entry: bool,
}

impl MovedInstruction {
    /// The original address of the next instruction.
    pub fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }
}

/// A memory operand that counts from its instruction's address, and so changes when that moves.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RelativeOperand {
    /// The offset of the displacement in the instruction.
    pub offset: usize,
    /// The address that the operand refers to.
    pub target: u64,
}

/// A run of instructions that is overwritten, and runs in a trampoline instead.
#[derive(Serialize, Deserialize)]
pub struct PatchSite {
    /// The overwritten addresses.
    pub code: Range<u64>,
    /// The site's place in [`Layout::bytes`].
    pub bytes: Range<usize>,
    /// The site's place in [`Layout::moved`]. Filler that never runs is not moved.
    pub moved: Range<usize>,
    pub head: Head,
    /// The function with which the site is patched and restored.
    pub function: u32,
}

/// A long jump that stays where it is, and is pointed at the moved copy of its target.
#[derive(Serialize, Deserialize)]
pub struct Retarget {
    /// The address of the jump's displacement.
    pub address: u64,
    /// The displacement's place in [`Layout::bytes`].
    pub bytes: Range<usize>,
    /// The jump's original target.
    pub target: u64,
    /// The function with which the jump is patched and restored.
    pub function: u32,
}

/// While `function` is patched, the function that it `needs` must be patched too.
#[derive(Serialize, Deserialize)]
pub struct Dependency {
    pub function: u32,
    pub needs: u32,
}

/// The patch sites of one binary. Once it is finished, `sites`, `retargets` and `marks` are sorted.
#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    pub sites: Vec<PatchSite>,
    pub moved: Vec<MovedInstruction>,
    pub retargets: Vec<Retarget>,
    pub marks: Vec<Mark>,
    /// The original bytes of all sites and retargets.
    pub bytes: Vec<u8>,
    pub dependencies: Vec<Dependency>,
    /// Whether the call probes of the moved instructions are wanted.
    pub traces_calls: bool,
    /// The number of coverage counters.
    pub counters: usize,
}

impl Layout {
    /// Adds a site for a `run` of the instructions of `body`.
    pub(super) fn add_site(&mut self, body: &Body, run: Range<usize>, head: Head, function: u32) {
        let code = body.addresses(&run);
        let bytes = self.add_bytes(body.code, code.clone());
        let entry = body.instructions[body.entry].address();
        let first_moved = self.moved.len();
        for instruction in &body.instructions[run] {
            if instruction.is_dead {
                continue;
            }
            let address = instruction.address();
            let start = bytes.start + (address - code.start) as usize;
            let own_bytes = start..start + instruction.decoded.len();
            let is_relative = instruction.decoded.is_ip_rel_memory_operand();
            self.moved.push(MovedInstruction {
                address,
                relative_operand: is_relative
                    .then(|| relative_operand(&self.bytes[own_bytes.clone()], address)),
                bytes: own_bytes,
                flow: instruction.flow,
                probes: instruction.probes,
                loops_to_entry: instruction.flow.jump_target() == Some(entry),
            });
        }
        self.sites.push(PatchSite {
            code,
            bytes,
            moved: first_moved..self.moved.len(),
            head,
            function,
        });
    }

    pub(super) fn add_retarget(&mut self, code: &CodeMap, jump: Jump, function: u32) {
        let end = jump.source + u64::from(jump.length);
        let address = end - DISPLACEMENT_BYTES as u64;
        let bytes = self.add_bytes(code, address..end);
        self.retargets.push(Retarget {
            address,
            bytes,
            target: jump.target,
            function,
        });
    }

    /// Keeps the original bytes at `addresses`, and returns their place in [`Self::bytes`].
    fn add_bytes(&mut self, code: &CodeMap, addresses: Range<u64>) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend(code.decoded_bytes(addresses));
        start..self.bytes.len()
    }

    pub(super) fn sort_sites(&mut self) {
        self.sites.sort_by_key(|site| site.code.start);
    }

    /// Sorts the lists, once all sites have been added.
    pub fn finish(&mut self) {
        self.sort_sites();
        self.marks.sort_unstable();
        self.marks.dedup();
        let mut retargets = std::mem::take(&mut self.retargets);
        retargets.sort_unstable_by_key(|retarget| retarget.address);
        retargets.dedup_by_key(|retarget| retarget.address);
        for retarget in retargets {
            // A jump that has moved since needs no retargeting, as long as its site is patched.
            match self.site_at(retarget.address) {
                None => self.retargets.push(retarget),
                Some(site) if site.function == retarget.function => {}
                Some(site) => self.dependencies.push(Dependency {
                    function: retarget.function,
                    needs: site.function,
                }),
            }
        }
    }

    /// The site that holds `address`.
    pub fn site_at(&self, address: u64) -> Option<&PatchSite> {
        let after = self
            .sites
            .partition_point(|site| site.code.start <= address);
        self.sites[..after]
            .last()
            .filter(|site| site.code.contains(&address))
    }

    /// The index in [`Self::moved`] of the instruction of `site` that starts at `address`.
    pub fn moved_at(&self, site: &PatchSite, address: u64) -> Option<usize> {
        let mut indexes = site.moved.clone();
        indexes.find(|index| self.moved[*index].address == address)
    }

    /// More bytes than the trampolines and their unwind tables can take.
    pub fn area_bytes(&self) -> usize {
        let call_probes: usize = self.moved.iter().map(|moved| moved.probes.count()).sum();
        PAGE_BYTES
            + MAX_BYTES_PER_SITE * self.sites.len()
            + MAX_BYTES_PER_INSTRUCTION * self.moved.len()
            + MAX_BYTES_PER_PROBE * (call_probes + self.marks.len())
    }

    /// The size of the coverage counters, in whole pages.
    pub fn counter_bytes(&self) -> usize {
        (COUNTER_BYTES * self.counters).next_multiple_of(PAGE_BYTES)
    }
}

/// Decodes an instruction again, since only its decoder knows where the displacement lies.
fn relative_operand(bytes: &[u8], address: u64) -> RelativeOperand {
    let mut decoder = decoder(bytes, address);
    let instruction = decoder.decode();
    RelativeOperand {
        offset: decoder
            .get_constant_offsets(&instruction)
            .displacement_offset(),
        target: instruction.ip_rel_memory_address(),
    }
}
