//! All windows of a binary, with the bytes that they replace. It holds for any load address.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::body::{Body, Probes};
use super::instruction::{Flow, decoder};
use super::survey::Jump;
use crate::units::Code;

/// What overwrites the start of a window.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Head {
    /// Nothing arrives there any more.
    None,
    Short {
        hop: u64,
    },
    Long,
    /// The window ends in a call, and becomes one long call to the trampoline. The CPU then holds
    /// the true return address, for its predictor and for a shadow stack.
    Call,
}

#[derive(Serialize, Deserialize)]
pub struct Moved {
    pub address: u64,
    pub bytes: Range<usize>,
    pub flow: Flow,
    pub probes: Probes,
    /// Where in its bytes an address relative to the instruction stands, and that address.
    pub relative: Option<(usize, u64)>,
    /// Whether it jumps back to its own function's entry, and so skips the probe there.
    pub loops: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Window {
    pub code: Range<u64>,
    pub bytes: Range<usize>,
    pub moved: Range<usize>,
    pub head: Head,
    pub function: u32,
}

/// A long jump that stays where it is, and goes to the moved copy of its target.
#[derive(Serialize, Deserialize)]
pub struct Retarget {
    /// The address of its displacement.
    pub field: u64,
    pub bytes: Range<usize>,
    pub target: u64,
    pub function: u32,
}

/// When, around a moved instruction, something happens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Moment {
    /// At a function's entry, unless it is looped back to.
    Called,
    Before,
    /// When it jumps.
    Jumping,
    /// When it runs on into the next.
    After,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// It ends whichever loop of this frame is open, if one is.
    LeaveLoop,
    EnterLoop(u32),
    Count(u32),
}

/// A probe for a loop or for coverage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub address: u64,
    pub moment: Moment,
    pub action: Action,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    /// By address, as the retargets and the marks are.
    pub windows: Vec<Window>,
    pub moved: Vec<Moved>,
    pub retargets: Vec<Retarget>,
    pub marks: Vec<Mark>,
    pub bytes: Vec<u8>,
    /// While the first function of a pair is patched, the second must be too.
    pub needs: Vec<(u32, u32)>,
    pub traces_calls: bool,
    pub counters: usize,
}

impl Layout {
    pub(super) fn add_window(
        &mut self,
        body: &Body,
        lines: Range<usize>,
        head: Head,
        function: u32,
    ) {
        let lines = &body.lines[lines];
        let code = lines[0].address()..lines[lines.len() - 1].end();
        let (first_byte, first_moved) = (self.bytes.len(), self.moved.len());
        self.bytes.extend(body.code.decoded_bytes(code.clone()));
        for line in lines.iter().filter(|line| !line.is_dead) {
            let start = first_byte + (line.address() - code.start) as usize;
            let bytes = start..start + line.instruction.len();
            let relative = line.instruction.is_ip_rel_memory_operand().then(|| {
                let mut decoder = decoder(&self.bytes[bytes.clone()], line.address());
                let again = decoder.decode();
                (
                    decoder.get_constant_offsets(&again).displacement_offset(),
                    again.ip_rel_memory_address(),
                )
            });
            let loops = line.flow.jump_target() == Some(body.lines[body.entry].address());
            let (address, flow, probes) = (line.address(), line.flow, line.probes);
            self.moved.push(Moved {
                address,
                bytes,
                flow,
                probes,
                relative,
                loops,
            });
        }
        let (bytes, moved) = (first_byte..self.bytes.len(), first_moved..self.moved.len());
        self.windows.push(Window {
            code,
            bytes,
            moved,
            head,
            function,
        });
    }

    pub(super) fn add_retarget(&mut self, code: &Code, jump: Jump, function: u32) {
        let (field, start) = (jump.source + u64::from(jump.length) - 4, self.bytes.len());
        self.bytes.extend(code.decoded_bytes(field..field + 4));
        let bytes = start..self.bytes.len();
        self.retargets.push(Retarget {
            field,
            bytes,
            target: jump.target,
            function,
        });
    }

    pub(super) fn sort_windows(&mut self) {
        self.windows.sort_by_key(|window| window.code.start);
    }

    /// Sorts, and drops the retargeting of jumps that have moved since.
    pub(super) fn finish(&mut self) {
        self.sort_windows();
        self.marks.sort_unstable();
        self.marks.dedup();
        let mut retargets = std::mem::take(&mut self.retargets);
        retargets.sort_unstable_by_key(|it| it.field);
        retargets.dedup_by_key(|it| it.field);
        for it in retargets {
            match self.window_at(it.field).map(|window| window.function) {
                Some(host) => self
                    .needs
                    .extend((host != it.function).then_some((it.function, host))),
                None => self.retargets.push(it),
            }
        }
    }

    pub fn window_at(&self, address: u64) -> Option<&Window> {
        let after = self
            .windows
            .partition_point(|window| window.code.start <= address);
        self.windows[..after]
            .last()
            .filter(|window| window.code.contains(&address))
    }

    /// The window and the index of the instruction at `address`, if it is moved.
    pub fn moved_at(&self, address: u64) -> Option<(&Window, usize)> {
        let window = self.window_at(address)?;
        Some((
            window,
            window
                .moved
                .clone()
                .find(|it| self.moved[*it].address == address)?,
        ))
    }

    /// More than the trampolines and their tables can take.
    pub fn area_bytes(&self) -> usize {
        let probes =
            |it: &Moved| [it.probes.enter, it.probes.exit, it.probes.resume].map(usize::from);
        let probes = self.moved.iter().flat_map(probes).sum::<usize>() + self.marks.len();
        4096 + 112 * self.windows.len() + 72 * self.moved.len() + 64 * probes
    }

    pub fn counter_bytes(&self) -> usize {
        (8 * self.counters).next_multiple_of(4096)
    }
}
