//! The changes to one process's code that lead into the trampolines.
//!
//! They can be made and undone function by function, also while the process runs. A stopped thread
//! that stands inside a patch site must then be moved first, and this module says where to.

use std::ops::Range;
use std::sync::Arc;

use super::encoding::{
    CALL, DISPLACEMENT_BYTES, LONG_JUMP, LONG_JUMP_BYTES, PADDING_PREFIX, SHORT_JUMP,
    SHORT_JUMP_BYTES, TRAP, displacement, long_branch,
};
use super::layout::{Head, Layout, PatchSite};
use super::placement::Placement;

/// All changes to one loaded binary.
pub struct Patches {
    layout: Arc<Layout>,
    placement: Placement,
    /// What replaces the layout's original bytes, at the same indexes.
    new_bytes: Vec<u8>,
    /// The offset in the trampolines' area of each moved instruction's copy.
    copy_offsets: Vec<u32>,
    /// See [`Self::hops`].
    hops: Vec<(u64, u64)>,
}

/// One change to a process's code. No two overlap.
pub struct CodeEdit<'a> {
    /// The address in the process.
    pub address: u64,
    /// The bytes that the file has there.
    pub old: &'a [u8],
    /// The bytes while the function is patched. There are as many as in `old`.
    pub new: &'a [u8],
    /// The index in the plan of the function that the change belongs to.
    pub function: usize,
}

/// Where linking has put the things that patches lead to. Each list follows one of the layout's.
pub struct TrampolineAddresses {
    /// The address of each site's trampoline.
    pub starts: Vec<u64>,
    /// The new target of each retargeted jump.
    pub retargets: Vec<u64>,
    /// The offset in the area of each moved instruction's copy.
    pub copy_offsets: Vec<u32>,
}

impl Patches {
    pub(super) fn new(
        layout: Arc<Layout>,
        placement: Placement,
        addresses: TrampolineAddresses,
    ) -> Self {
        let mut patches = Self {
            layout: layout.clone(),
            placement,
            new_bytes: vec![TRAP; layout.bytes.len()],
            copy_offsets: addresses.copy_offsets,
            hops: Vec::new(),
        };
        for (site, trampoline) in layout.sites.iter().zip(addresses.starts) {
            patches.write_head(site, trampoline);
        }
        for (jump, target) in layout.retargets.iter().zip(addresses.retargets) {
            let end = placement.loaded(jump.address + DISPLACEMENT_BYTES as u64);
            patches.write(jump.bytes.start, &displacement(end, target));
        }
        patches.hops.sort_unstable();
        patches
    }

    /// Writes the jump from `site` to the address `trampoline`.
    fn write_head(&mut self, site: &PatchSite, trampoline: u64) {
        let placement = self.placement;
        let to_trampoline =
            |opcode, address| long_branch(opcode, placement.loaded(address), trampoline);
        let start = site.code.start;
        match site.head {
            Head::None => {}
            Head::Long => self.write(site.bytes.start, &to_trampoline(LONG_JUMP, start)),
            Head::Short { hop } => {
                let distance = hop.wrapping_sub(start + SHORT_JUMP_BYTES) as u8;
                self.write(site.bytes.start, &[SHORT_JUMP, distance]);
                let host = self.layout.site_at(hop).expect("a hop lies in a site");
                let hop_index = host.bytes.start + (hop - host.code.start) as usize;
                self.write(hop_index, &to_trampoline(LONG_JUMP, hop));
                self.hops
                    .push((placement.loaded(hop), placement.loaded(start)));
            }
            Head::Call => {
                // Prefixes make one instruction of the site, so that the call ends where it did.
                let call_index = site.bytes.end - LONG_JUMP_BYTES as usize;
                self.new_bytes[site.bytes.start..call_index].fill(PADDING_PREFIX);
                self.write(
                    call_index,
                    &to_trampoline(CALL, site.code.end - LONG_JUMP_BYTES),
                );
            }
        }
    }

    fn write(&mut self, index: usize, bytes: &[u8]) {
        for (slot, byte) in self.new_bytes[index..].iter_mut().zip(bytes) {
            *slot = *byte;
        }
    }

    /// Maps the address of each hop to that of the patch site which it serves, sorted. A hop is a
    /// jump that lies in another instruction's place, so a sample there belongs to its site.
    pub fn hops(&self) -> &[(u64, u64)] {
        &self.hops
    }

    /// All changes: the patch sites by address, and then the retargeted jumps by address.
    pub fn edits(&self) -> impl Iterator<Item = CodeEdit<'_>> {
        let sites = self.layout.sites.iter();
        let sites = sites.map(|site| self.edit(site.code.start, &site.bytes, site.function));
        let jumps = self.layout.retargets.iter();
        sites.chain(jumps.map(|jump| self.edit(jump.address, &jump.bytes, jump.function)))
    }

    fn edit(&self, address: u64, bytes: &Range<usize>, function: u32) -> CodeEdit<'_> {
        CodeEdit {
            address: self.placement.loaded(address),
            old: &self.layout.bytes[bytes.clone()],
            new: &self.new_bytes[bytes.clone()],
            function: function as usize,
        }
    }

    /// Where a thread that stands at `pc` must resume once the code has changed, if that is elsewhere.
    ///
    /// `change` is given a function's index. It returns `Some(true)` if that function is about to be
    /// patched, `Some(false)` if it is about to be restored, and `None` if it stays as it is.
    pub fn resume_address(&self, pc: u64, change: impl Fn(usize) -> Option<bool>) -> Option<u64> {
        let address = pc.wrapping_sub(self.placement.bias);
        let site = self.layout.site_at(address)?;
        let is_being_patched = change(site.function as usize)?;
        if !is_being_patched {
            // A thread at a hop has only taken the short jump, and can start its site again.
            let found = self.hops.binary_search_by_key(&pc, |(hop, _)| *hop);
            let (_, site_start) = self.hops[found.ok()?];
            return Some(site_start);
        }
        if address == site.code.start && site.head != Head::None {
            return None;
        }
        let index = self.layout.moved_at(site, address)?;
        Some(self.placement.area + u64::from(self.copy_offsets[index]))
    }
}
