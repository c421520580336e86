//! Turns windows into trampolines, for one process's addresses.

use std::sync::Arc;

use kymo_abi::record::{LANDING_PAD, LOOP_OFFSET, RecordKind};

use super::instruction::Flow;
use super::layout::{Action, Head, Layout, Mark, Moment, Moved, Window};
use super::patches::Patches;
use super::unwind::{HEADERS_BYTES, Tables};

const RED_ZONE: i32 = 128;
const PROBE_SLOT: usize = HEADERS_BYTES;
pub const TRAP: u8 = 0xcc;
pub const JUMP: u8 = 0xe9;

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
    /// What leads to the trampolines.
    pub patches: Patches,
}

impl Layout {
    pub fn link(self: &Arc<Self>, placement: Placement) -> Linked {
        let mut area = Vec::with_capacity(self.area_bytes());
        area.resize(PROBE_SLOT, 0);
        area.extend(placement.probe.to_le_bytes());
        let mut linker = Linker {
            layout: self,
            placement,
            area,
            tables: Tables::new(),
            labels: vec![0; self.moved.len()],
            jumps: Vec::new(),
            marks: &self.marks,
        };
        let heads: Vec<_> = self
            .windows
            .iter()
            .map(|window| linker.trampoline(window))
            .collect();
        for (field, target, loops) in std::mem::take(&mut linker.jumps) {
            linker.point(field, field + 4, linker.resolve(target, loops));
        }
        let targets: Vec<_> = self
            .retargets
            .iter()
            .map(|it| linker.resolve(it.target, true))
            .collect();
        let Linker {
            mut area,
            tables,
            labels,
            ..
        } = linker;
        let unwind_index = tables.append_to(&mut area);
        let patches = Patches::new(self.clone(), placement, &heads, &targets, labels);
        Linked {
            area,
            unwind_index,
            patches,
        }
    }
}

struct Linker<'a> {
    layout: &'a Layout,
    placement: Placement,
    area: Vec<u8>,
    tables: Tables,
    /// The offset of each moved instruction, which is after any entry probe and before the others.
    labels: Vec<u32>,
    /// Displacements to fill in: their offset, the original target, and `Moved::loops`.
    jumps: Vec<(usize, u64, bool)>,
    /// Those that are still to come.
    marks: &'a [Mark],
}

impl Linker<'_> {
    fn here(&self) -> u64 {
        self.placement.area + self.area.len() as u64
    }

    fn loaded(&self, address: u64) -> u64 {
        self.placement.bias.wrapping_add(address)
    }

    fn resolve(&self, target: u64, loops: bool) -> u64 {
        match self.layout.moved_at(target) {
            Some((window, index))
                if window.head != Head::Call
                    && (loops || !self.layout.moved[index].probes.enter) =>
            {
                self.placement.area + u64::from(self.labels[index])
            }
            _ => self.loaded(target),
        }
    }

    /// Sets the displacement at offset `field`, of an instruction that ends at offset `end`.
    fn point(&mut self, field: usize, end: usize, target: u64) {
        let distance = displacement(self.placement.area + end as u64, target);
        self.area[field..field + 4].copy_from_slice(&distance);
    }

    /// Returns its address.
    fn trampoline(&mut self, window: &Window) -> u64 {
        let moved = &self.layout.moved[window.moved.clone()];
        let Some(last) = moved.last() else { return 0 };
        self.area.resize(self.area.len().next_multiple_of(16), TRAP);
        let head = self.here();
        self.tables.begin(self.area.len());
        if window.head == Head::Call {
            self.tables
                .stands_for(self.area.len(), self.loaded(window.code.start));
            self.tables.depth(self.area.len(), 8);
            self.move_stack(8, 0);
        }
        let (id, traces) = (
            self.placement.first_id + window.function,
            self.layout.traces_calls,
        );
        for (it, index) in moved.iter().zip(window.moved.clone()) {
            self.tables
                .stands_for(self.area.len(), self.loaded(it.address));
            if it.probes.enter && traces {
                self.probe(RecordKind::Enter.site(id), 0);
            }
            self.marks(it, Moment::Called);
            self.labels[index] = self.area.len() as u32;
            if it.probes.resume && traces {
                self.probe(RecordKind::Resume.site(LANDING_PAD), 0);
            }
            self.marks(it, Moment::Before);
            self.instruction(
                it,
                (it.probes.exit && traces).then_some(RecordKind::Exit.site(id)),
            );
            if self.has_marks(it, Moment::After) {
                let next = it.address + it.bytes.len() as u64;
                self.tables.stands_for(self.area.len(), self.loaded(next));
                self.marks(it, Moment::After);
            }
        }
        if last.flow.falls_through() && !last.flow.is_call() {
            let next = last.address + last.bytes.len() as u64;
            self.tables.stands_for(self.area.len(), self.loaded(next));
            self.jump(&[JUMP], next, false);
        }
        self.tables.end(self.area.len());
        head
    }

    fn instruction(&mut self, moved: &Moved, exit: Option<u32>) {
        if let Flow::Branch(target, condition) = moved.flow {
            if exit.is_none() && !self.has_marks(moved, Moment::Jumping) {
                return self.jump(&[0x0f, 0x80 | condition], target, moved.loops);
            }
            self.area.extend([0x70 | (condition ^ 1), 0]);
            let skipped = self.area.len();
            self.leave(moved, exit);
            self.jump(&[JUMP], target, moved.loops);
            self.area[skipped - 1] = (self.area.len() - skipped) as u8;
            return;
        }
        self.leave(moved, exit);
        if moved.flow.is_call() {
            self.push_return_address(moved);
        }
        if let Flow::Jump(target) | Flow::Call(target) = moved.flow {
            return self.jump(&[JUMP], target, moved.loops);
        }
        let start = self.area.len();
        self.area.extend(&self.layout.bytes[moved.bytes.clone()]);
        if let Some((field, address)) = moved.relative {
            self.point(start + field, self.area.len(), self.loaded(address));
        }
        // After its prefixes comes 0xff, and then a byte whose middle bits say call (2) or jump (4).
        if moved.flow == Flow::IndirectCall
            && let Some(opcode) = self.area[start..].iter().position(|byte| *byte == 0xff)
        {
            self.area[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
    }

    fn jump(&mut self, opcode: &[u8], target: u64, loops: bool) {
        self.area.extend(opcode);
        self.jumps.push((self.area.len(), target, loops));
        self.area.extend([0; 4]);
    }

    /// Appends `code`, after which the stack is `depth` bytes below the program's own.
    fn emit(&mut self, code: &[u8], depth: i32) {
        self.area.extend(code);
        self.tables.depth(self.area.len(), depth);
    }

    /// `lea rsp, [rsp + bytes]`, which leaves the flags alone.
    fn move_stack(&mut self, bytes: i32, depth: i32) {
        match i8::try_from(bytes) {
            Ok(small) => self.emit(&[0x48, 0x8d, 0x64, 0x24, small as u8], depth),
            Err(_) => self.emit(
                [[0x48, 0x8d, 0xa4, 0x24], bytes.to_le_bytes()].as_flattened(),
                depth,
            ),
        }
    }

    /// The probes for when it returns or jumps.
    fn leave(&mut self, moved: &Moved, exit: Option<u32>) {
        self.marks(moved, Moment::Jumping);
        exit.into_iter().for_each(|site| self.probe(site, 0));
    }

    fn has_marks(&self, moved: &Moved, moment: Moment) -> bool {
        self.marks
            .first()
            .is_some_and(|it| (it.address, it.moment) == (moved.address, moment))
    }

    fn marks(&mut self, moved: &Moved, moment: Moment) {
        while self.has_marks(moved, moment) {
            let (first, lower) = (self.placement.first_id, LOOP_OFFSET as i32);
            match self.marks[0].action {
                Action::LeaveLoop => self.probe(RecordKind::Exit.site(first), lower),
                Action::EnterLoop(id) => self.probe(RecordKind::Enter.site(first + id), lower),
                Action::Count(counter) => self.count(counter),
            }
            self.marks = &self.marks[1..];
        }
    }

    /// The record's stack pointer is `lower` than the program's.
    fn probe(&mut self, site: u32, lower: i32) {
        let depth = RED_ZONE + lower;
        self.move_stack(-depth, depth);
        self.area.push(0x68); // push site
        self.emit(&site.to_le_bytes(), depth + 8);
        self.area.extend([0xff, 0x15]); // call [rip + slot]
        self.area
            .extend(displacement(self.area.len() as u64 + 4, PROBE_SLOT as u64));
        self.move_stack(depth + 8, 0);
    }

    /// Adds one to a counter, with the flags kept in `ax` meanwhile.
    fn count(&mut self, counter: u32) {
        let offset = (8 * u64::from(counter)).wrapping_sub(self.layout.counter_bytes() as u64);
        self.move_stack(-RED_ZONE, RED_ZONE);
        self.emit(&[0x50], RED_ZONE + 8); // push rax
        self.area.extend([0x0f, 0x90, 0xc0, 0x9f]); // seto al; lahf
        self.area.extend([0xf0, 0x48, 0xff, 0x05]); // lock inc qword [rip + counter]
        self.area
            .extend(displacement(self.area.len() as u64 + 4, offset));
        self.emit(&[0x04, 0x7f, 0x9e, 0x58], RED_ZONE); // add al, 127; sahf; pop rax
        self.move_stack(RED_ZONE, 0);
    }

    fn push_return_address(&mut self, call: &Moved) {
        self.emit(&[0x50], 8); // push rax
        self.emit(&[0x50], 16); // push rax
        self.area.extend([0x48, 0xb8]); // mov rax, address
        self.area.extend(
            self.loaded(call.address + call.bytes.len() as u64)
                .to_le_bytes(),
        );
        self.area.extend([0x48, 0x89, 0x44, 0x24, 8]); // mov [rsp + 8], rax
        self.emit(&[0x58], 8); // pop rax
    }
}

pub fn displacement(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}
