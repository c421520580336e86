//! Writes the trampolines for a binary's patch sites, at one process's addresses.
//!
//! Each trampoline runs the instructions that were moved from its site, with their probes, and
//! jumps back. It leaves every register, the flags and the red zone as the program has them. All
//! trampolines share one *area* of memory, which looks like a small ELF binary to unwinders:
//!
//! ```text
//! two program headers | the probe's address | trampolines | .eh_frame | .eh_frame_hdr
//! ```

use std::sync::Arc;

use kymo_abi::record::{LANDING_PAD, LOOP_OFFSET, RecordKind};

use super::encoding::{DISPLACEMENT_BYTES, LONG_JUMP, TRAP, displacement};
use super::instruction::Flow;
use super::layout::{COUNTER_BYTES, Head, Layout, MovedInstruction, PatchSite};
use super::patches::{Patches, TrampolineAddresses};
use super::placement::Placement;
use super::unwind::{PROGRAM_HEADERS_BYTES, UnwindWriter};
use crate::probes::{Mark, MarkAction, Moment};

/// The bytes below the stack pointer in which a function may keep data.
const RED_ZONE: i32 = 128;
/// The offset in the area of the word that holds the probe's address.
const PROBE_SLOT: usize = PROGRAM_HEADERS_BYTES;
const TRAMPOLINE_ALIGNMENT: usize = 16;

/// A plan, as bytes for one process.
pub struct Linked {
    /// The contents of the trampolines' memory, which start with two ELF program headers.
    pub area: Vec<u8>,
    /// The offset of `.eh_frame_hdr` in `area`.
    pub unwind_index: usize,
    /// The changes to the binary's code that lead to the trampolines.
    pub patches: Patches,
}

/// Writes the trampolines of `layout`, and the patches that lead to them.
pub fn link(layout: &Arc<Layout>, placement: Placement) -> Linked {
    let mut area = Vec::with_capacity(layout.area_bytes());
    area.resize(PROBE_SLOT, 0);
    area.extend(placement.probe.to_le_bytes());
    let mut linker = Linker {
        layout,
        placement,
        area,
        unwind: UnwindWriter::new(),
        copy_offsets: vec![0; layout.moved.len()],
        pending_jumps: Vec::new(),
        remaining_marks: &layout.marks,
    };
    let sites = layout.sites.iter();
    let starts = sites.map(|site| linker.trampoline(site)).collect();
    for jump in std::mem::take(&mut linker.pending_jumps) {
        let destination = linker.destination(jump.target, jump.skips_entry_probe);
        linker.set_displacement(jump.offset, jump.offset + DISPLACEMENT_BYTES, destination);
    }
    let retargets = layout.retargets.iter();
    let addresses = TrampolineAddresses {
        starts,
        retargets: retargets
            .map(|jump| linker.destination(jump.target, true))
            .collect(),
        copy_offsets: linker.copy_offsets,
    };
    let mut area = linker.area;
    let unwind_index = linker.unwind.append_to(&mut area);
    Linked {
        area,
        unwind_index,
        patches: Patches::new(layout.clone(), placement, addresses),
    }
}

/// A jump in a trampoline, whose destination is known only once all trampolines are written.
struct PendingJump {
    /// The offset of the jump's displacement in the area.
    offset: usize,
    /// The address in the file that the jump stands for.
    target: u64,
    skips_entry_probe: bool,
}

/// Appends trampolines to the area, in the order of their sites.
struct Linker<'a> {
    layout: &'a Layout,
    placement: Placement,
    area: Vec<u8>,
    unwind: UnwindWriter,
    /// The offset in the area at which each moved instruction's copy is entered. That is after any
    /// entry probe, and before all other probes.
    copy_offsets: Vec<u32>,
    pending_jumps: Vec<PendingJump>,
    /// The marks for loops and coverage that are not written yet, in order.
    remaining_marks: &'a [Mark],
}

impl Linker<'_> {
    /// Where a jump to the file's address `target` must go: to its copy if it has moved. But a site
    /// that became a call is entered only through its head, and so is a function that is called.
    fn destination(&self, target: u64, skips_entry_probe: bool) -> u64 {
        if let Some(site) = self.layout.site_at(target)
            && site.head != Head::Call
            && let Some(index) = self.layout.moved_at(site, target)
            && (skips_entry_probe || !self.layout.moved[index].probes.enter)
        {
            return self.placement.area + u64::from(self.copy_offsets[index]);
        }
        self.placement.loaded(target)
    }

    /// Points the displacement at `offset` in the area, of an instruction that ends at the offset
    /// `end`, to the address `destination`.
    fn set_displacement(&mut self, offset: usize, end: usize, destination: u64) {
        let bytes = displacement(self.placement.area + end as u64, destination);
        self.area[offset..offset + DISPLACEMENT_BYTES].copy_from_slice(&bytes);
    }

    /// Tells unwinders that the code from here on stands for the file's instruction at `address`.
    fn stand_for(&mut self, address: u64) {
        let loaded = self.placement.loaded(address);
        self.unwind.set_interrupted_pc(self.area.len(), loaded);
    }

    /// Appends the trampoline of `site`, and returns its address. A site of mere filler has none.
    fn trampoline(&mut self, site: &PatchSite) -> u64 {
        let Some(last) = self.layout.moved[site.moved.clone()].last() else {
            return 0;
        };
        let start = self.area.len().next_multiple_of(TRAMPOLINE_ALIGNMENT);
        self.area.resize(start, TRAP);
        self.unwind.begin_trampoline(start);
        if site.head == Head::Call {
            // The instructions before the moved call must not see the head's return address.
            self.stand_for(site.code.start);
            self.unwind.set_stack_depth(start, 8);
            self.move_stack(8, 0);
        }
        for index in site.moved.clone() {
            self.instruction_with_probes(index, self.placement.first_id + site.function);
        }
        if last.flow.falls_through() && !last.flow.is_call() {
            self.stand_for(last.end());
            self.jump(&[LONG_JUMP], last.end(), false);
        }
        self.unwind.end_trampoline(self.area.len());
        self.placement.area + start as u64
    }

    /// Appends the moved instruction `index`, of the function that is recorded as `function_id`.
    fn instruction_with_probes(&mut self, index: usize, function_id: u32) {
        let moved = &self.layout.moved[index];
        let traces_calls = self.layout.traces_calls;
        self.stand_for(moved.address);
        if moved.probes.enter && traces_calls {
            self.probe(RecordKind::Enter.site(function_id), 0);
        }
        self.marks(moved, Moment::Called);
        self.copy_offsets[index] = self.area.len() as u32;
        if moved.probes.resume && traces_calls {
            self.probe(RecordKind::Resume.site(LANDING_PAD), 0);
        }
        self.marks(moved, Moment::Before);
        let exit =
            (moved.probes.exit && traces_calls).then_some(RecordKind::Exit.site(function_id));
        match moved.flow {
            Flow::Branch { target, condition } => self.branch(moved, target, condition, exit),
            _ => self.unconditional_instruction(moved, exit),
        }
        if self.has_mark(moved, Moment::After) {
            self.stand_for(moved.end());
            self.marks(moved, Moment::After);
        }
    }

    /// Appends a conditional jump. `exit` is the event to record if it is taken.
    fn branch(&mut self, moved: &MovedInstruction, target: u64, condition: u8, exit: Option<u32>) {
        if exit.is_none() && !self.has_mark(moved, Moment::Jumping) {
            self.jump(&[0x0f, 0x80 | condition], target, moved.loops_to_entry);
            return;
        }
        // A short jump on the opposite condition skips the probes and a long jump.
        self.area.extend([0x70 | (condition ^ 1), 0]);
        let skipped_start = self.area.len();
        self.probes_on_leaving(moved, exit);
        self.jump(&[LONG_JUMP], target, moved.loops_to_entry);
        self.area[skipped_start - 1] = (self.area.len() - skipped_start) as u8;
    }

    /// Appends any other instruction. `exit` is the event to record before it.
    fn unconditional_instruction(&mut self, moved: &MovedInstruction, exit: Option<u32>) {
        self.probes_on_leaving(moved, exit);
        // A call becomes a push and a jump, so that it returns to the binary's own code.
        if moved.flow.is_call() {
            self.push_return_address(moved);
        }
        if let Flow::Jump(target) | Flow::Call(target) = moved.flow {
            self.jump(&[LONG_JUMP], target, moved.loops_to_entry);
            return;
        }
        let start = self.area.len();
        self.area.extend(&self.layout.bytes[moved.bytes.clone()]);
        if let Some(operand) = moved.relative_operand {
            let destination = self.placement.loaded(operand.target);
            self.set_displacement(start + operand.offset, self.area.len(), destination);
        }
        // After its prefixes comes 0xff, and then a byte whose middle bits say call (2) or jump (4).
        if moved.flow == Flow::IndirectCall
            && let Some(opcode) = self.area[start..].iter().position(|byte| *byte == 0xff)
        {
            self.area[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
    }

    /// Appends a jump with a 32-bit displacement, to the file's address `target` or to its copy.
    fn jump(&mut self, opcode: &[u8], target: u64, skips_entry_probe: bool) {
        self.area.extend(opcode);
        self.pending_jumps.push(PendingJump {
            offset: self.area.len(),
            target,
            skips_entry_probe,
        });
        self.area.extend([0; DISPLACEMENT_BYTES]);
    }

    /// Appends `code`, after which the stack pointer is `depth` bytes below the program's own.
    fn emit(&mut self, code: &[u8], depth: i32) {
        self.area.extend(code);
        self.unwind.set_stack_depth(self.area.len(), depth);
    }

    /// Appends the displacement that ends an instruction, and refers to `offset` in the area.
    fn emit_reference(&mut self, offset: u64) {
        let end = self.area.len() + DISPLACEMENT_BYTES;
        self.area.extend(displacement(end as u64, offset));
    }

    /// Appends `lea rsp, [rsp + bytes]`, which leaves the flags alone. `depth` is as for `emit`.
    fn move_stack(&mut self, bytes: i32, depth: i32) {
        if let Ok(small) = i8::try_from(bytes) {
            self.emit(&[0x48, 0x8d, 0x64, 0x24, small as u8], depth);
        } else {
            self.area.extend([0x48, 0x8d, 0xa4, 0x24]);
            self.emit(&bytes.to_le_bytes(), depth);
        }
    }

    /// Appends the probes for when an instruction returns or jumps.
    fn probes_on_leaving(&mut self, moved: &MovedInstruction, exit: Option<u32>) {
        self.marks(moved, Moment::Jumping);
        if let Some(event) = exit {
            self.probe(event, 0);
        }
    }

    fn has_mark(&self, moved: &MovedInstruction, moment: Moment) -> bool {
        let next = self.remaining_marks.first();
        next.is_some_and(|mark| mark.address == moved.address && mark.moment == moment)
    }

    /// Appends the marks that an instruction has for `moment`.
    fn marks(&mut self, moved: &MovedInstruction, moment: Moment) {
        let first_id = self.placement.first_id;
        // Events are matched by their stack pointer. A slightly lower one nests a loop between its
        // function and its callees, and makes the id of its exit irrelevant.
        let loop_offset = LOOP_OFFSET as i32;
        while self.has_mark(moved, moment) {
            match self.remaining_marks[0].action {
                MarkAction::LeaveLoop => self.probe(RecordKind::Exit.site(first_id), loop_offset),
                MarkAction::EnterLoop(id) => {
                    self.probe(RecordKind::Enter.site(first_id + id), loop_offset)
                }
                MarkAction::Count(counter) => self.increment(counter),
            }
            self.remaining_marks = &self.remaining_marks[1..];
        }
    }

    /// Appends a call of the probe, which records `event` with a stack pointer that is
    /// `stack_offset` bytes below the program's.
    fn probe(&mut self, event: u32, stack_offset: i32) {
        let depth = RED_ZONE + stack_offset;
        self.move_stack(-depth, depth);
        self.area.push(0x68); // push event
        self.emit(&event.to_le_bytes(), depth + 8);
        self.area.extend([0xff, 0x15]); // call [rip + slot]
        self.emit_reference(PROBE_SLOT as u64);
        self.move_stack(depth + 8, 0);
    }

    /// Appends code that adds one to a coverage counter, with the flags kept in `ax` meanwhile.
    fn increment(&mut self, counter: u32) {
        // The counters lie just before the area, so this offset is negative.
        let offset = (COUNTER_BYTES * counter as usize).wrapping_sub(self.layout.counter_bytes());
        self.move_stack(-RED_ZONE, RED_ZONE);
        self.emit(&[0x50], RED_ZONE + 8); // push rax
        self.area.extend([0x0f, 0x90, 0xc0, 0x9f]); // seto al; lahf
        self.area.extend([0xf0, 0x48, 0xff, 0x05]); // lock inc qword [rip + counter]
        self.emit_reference(offset as u64);
        // Adding 127 overflows exactly if `al` is 1, which restores the flag that `sahf` cannot.
        self.emit(&[0x04, 0x7f, 0x9e, 0x58], RED_ZONE); // add al, 127; sahf; pop rax
        self.move_stack(RED_ZONE, 0);
    }

    /// Appends code that pushes the original return address of `call`, and changes no register.
    fn push_return_address(&mut self, call: &MovedInstruction) {
        self.emit(&[0x50], 8); // push rax
        self.emit(&[0x50], 16); // push rax
        self.area.extend([0x48, 0xb8]); // mov rax, address
        self.area
            .extend(self.placement.loaded(call.end()).to_le_bytes());
        self.area.extend([0x48, 0x89, 0x44, 0x24, 8]); // mov [rsp + 8], rax
        self.emit(&[0x58], 8); // pop rax
    }
}
