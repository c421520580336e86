//! The changes to one process's code, which can be made and undone function by function.

use std::ops::Range;
use std::sync::Arc;

use super::layout::{Head, Layout};
use super::link::{JUMP, Placement, TRAP, displacement};

/// All changes to one loaded binary.
pub struct Patches {
    layout: Arc<Layout>,
    placement: Placement,
    /// What replaces `Layout::bytes`.
    new: Vec<u8>,
    /// The offset in the area of each moved instruction.
    labels: Vec<u32>,
    /// Jumps that lie in another instruction's place, and the address that each stands for.
    hops: Vec<(u64, u64)>,
}

/// One change. No two overlap.
pub struct Edit<'a> {
    /// In the process.
    pub address: u64,
    /// The bytes in the file.
    pub old: &'a [u8],
    /// As many, for while it is patched.
    pub new: &'a [u8],
    /// An index into [`crate::Plan::functions`].
    pub function: usize,
}

impl Patches {
    /// `heads` has the address of each window's trampoline, and `targets` that of each retarget.
    pub(super) fn new(
        layout: Arc<Layout>,
        placement: Placement,
        heads: &[u64],
        targets: &[u64],
        labels: Vec<u32>,
    ) -> Self {
        let loaded = |address: u64| placement.bias.wrapping_add(address);
        let (mut new, mut hops) = (vec![TRAP; layout.bytes.len()], Vec::new());
        let mut write = |start: usize, parts: [&[u8]; 2]| {
            new[start..]
                .iter_mut()
                .zip(parts.into_iter().flatten())
                .for_each(|(to, it)| *to = *it);
        };
        for (window, &head) in layout.windows.iter().zip(heads) {
            let (start, bytes) = (window.code.start, &window.bytes);
            let from = |end| displacement(loaded(end), head);
            match window.head {
                Head::None => {}
                Head::Long => write(bytes.start, [&[JUMP], &from(start + 5)]),
                Head::Short { hop } => {
                    write(bytes.start, [&[0xeb], &[hop.wrapping_sub(start + 2) as u8]]);
                    let host = layout.window_at(hop).expect("a hop lies in a window");
                    write(
                        host.bytes.start + (hop - host.code.start) as usize,
                        [&[JUMP], &from(hop + 5)],
                    );
                    hops.push((loaded(hop), loaded(start)));
                }
                Head::Call => {
                    // Segment prefixes mean nothing here, and make one instruction of the window.
                    write(bytes.start, [&[0x2e; 10][..bytes.len() - 5], &[]]);
                    write(bytes.end - 5, [&[0xe8], &from(window.code.end)]);
                }
            }
        }
        for (it, target) in layout.retargets.iter().zip(targets) {
            write(
                it.bytes.start,
                [&displacement(loaded(it.field + 4), *target), &[]],
            );
        }
        hops.sort_unstable();
        Self {
            layout,
            placement,
            new,
            labels,
            hops,
        }
    }

    /// Jumps that lie in another instruction's place, and the address that each stands for.
    pub fn hops(&self) -> &[(u64, u64)] {
        &self.hops
    }

    /// Those of the windows by address, and then those of other jumps by address.
    pub fn edits(&self) -> impl Iterator<Item = Edit<'_>> {
        let edit = |address: u64, bytes: &Range<usize>, function: u32| Edit {
            address: self.placement.bias.wrapping_add(address),
            old: &self.layout.bytes[bytes.clone()],
            new: &self.new[bytes.clone()],
            function: function as usize,
        };
        let windows = self
            .layout
            .windows
            .iter()
            .map(move |it| edit(it.code.start, &it.bytes, it.function));
        windows.chain(
            self.layout
                .retargets
                .iter()
                .map(move |it| edit(it.field, &it.bytes, it.function)),
        )
    }

    /// Where a thread that stands at `pc` must go on, if that is elsewhere once the code around it
    /// has changed. `change` says of a function whether it is being patched or restored, if either.
    pub fn way_on(&self, pc: u64, change: impl Fn(usize) -> Option<bool>) -> Option<u64> {
        let address = pc.wrapping_sub(self.placement.bias);
        let window = self.layout.window_at(address)?;
        if !change(window.function as usize)? {
            let hop = self.hops.binary_search_by_key(&pc, |(hop, _)| *hop).ok()?;
            return Some(self.hops[hop].1);
        }
        let (_, index) = self.layout.moved_at(address)?;
        let is_at_head = address == window.code.start && window.head != Head::None;
        (!is_at_head).then(|| self.placement.area + u64::from(self.labels[index]))
    }
}
