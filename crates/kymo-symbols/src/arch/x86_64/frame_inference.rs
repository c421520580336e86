//! Infers the layout of a stack frame from machine code, where there are no unwind tables.
//!
//! The code is followed from an address to a return, along any path that leads to one. What that
//! path pops and adds to the stack pointer shows where the return address and the caller's
//! registers are.

use std::collections::{BTreeMap, HashSet};

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::decoding::{instructions, stack_change, writes};
use super::registers::{FP, PC, SP};
use crate::elf_contents::ElfContents;

/// The general registers, in the order of DWARF's numbers.
const GENERAL_REGISTERS: [Register; 16] = {
    use Register::*;
    [
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ]
};
/// A bit for each register that a call preserves: `rbx`, `rbp`, and `r12` to `r15`.
const CALLEE_SAVED: u16 = 1 << 3 | 1 << FP | 0xf << 12;
/// How many instructions are followed in search of a return. OpenBLAS's kernels have thousands.
const MAX_SEARCHED_INSTRUCTIONS: usize = 20_000;
/// The size of a return address, and of a saved register.
const WORD_BYTES: i64 = 8;

/// The layout of a frame. Its CFA (canonical frame address) is the caller's stack pointer.
#[derive(Clone, Debug, PartialEq)]
pub struct InferredFrame {
    /// The register from which the CFA is found.
    pub base: u8,
    /// The CFA minus the value of `base`.
    pub cfa_offset: i64,
    /// The caller's registers that lie on the stack, with offsets from the CFA.
    pub saved: Vec<SavedRegister>,
}

/// A register whose value is kept in a stack slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SavedRegister {
    /// DWARF's number for the register.
    pub register: u8,
    pub offset: i64,
}

/// The frame of a function that has begun with `push rbp; mov rbp, rsp`.
pub fn frame_pointer_frame() -> InferredFrame {
    let slot = |register, offset| SavedRegister { register, offset };
    InferredFrame {
        base: FP,
        cfa_offset: 2 * WORD_BYTES,
        saved: vec![slot(FP, -2 * WORD_BYTES), slot(PC, -WORD_BYTES)],
    }
}

/// The frame of code that saves no register, and has put `words` on the stack below its return address.
pub fn stub_frame(words: i64) -> InferredFrame {
    InferredFrame {
        base: SP,
        cfa_offset: (words + 1) * WORD_BYTES,
        saved: vec![SavedRegister {
            register: PC,
            offset: -WORD_BYTES,
        }],
    }
}

/// Infers the frame at `address` by following the code to a return, or to a `known` frame.
pub fn infer_frame(
    code: &ElfContents,
    address: u64,
    known: &BTreeMap<u64, InferredFrame>,
) -> Option<InferredFrame> {
    let mut paths = vec![CodePath::starting_at(address)];
    let mut visited = HashSet::new();
    while visited.len() < MAX_SEARCHED_INSTRUCTIONS {
        let mut path = paths.pop()?;
        let Some(instruction) = instructions(code, path.address).next() else {
            continue;
        };
        if !visited.insert(path.address) {
            continue;
        }
        if let Some(frame) = known.get(&path.address)
            && path.has_left_intact(frame)
        {
            return Some(frame.clone());
        }
        let is_tail_call =
            instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand();
        let leaves = is_tail_call || instruction.flow_control() == FlowControl::Return;
        if leaves && path.is_at_top() {
            return Some(path.into_frame());
        }
        path.address = instruction.next_ip();
        let after_jump = |path: &CodePath| CodePath {
            address: instruction.near_branch_target(),
            ..path.clone()
        };
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => paths.push(after_jump(&path)),
            FlowControl::ConditionalBranch => paths.extend([after_jump(&path), path]),
            FlowControl::Call | FlowControl::IndirectCall => paths.push(path),
            FlowControl::Next => paths.extend(path.after(&instruction)),
            _ => {}
        }
    }
    None
}

/// What one path through the code has done to the stack. All offsets count from the value that the
/// register `base` had at the path's start.
#[derive(Clone)]
struct CodePath {
    /// The next instruction.
    address: u64,
    base: u8,
    /// The stack pointer.
    sp_offset: i64,
    /// The highest that the stack pointer has been. Whatever lies below was pushed on this path.
    highest_offset: i64,
    /// A bit for each callee-saved register that the path has written to.
    overwritten: u16,
    /// The registers that the path has restored, and from where.
    restored: Vec<SavedRegister>,
}

impl CodePath {
    fn starting_at(address: u64) -> Self {
        Self {
            address,
            base: SP,
            sp_offset: 0,
            highest_offset: 0,
            overwritten: 0,
            restored: Vec::new(),
        }
    }

    /// Whether nothing that this path has pushed is still on the stack.
    fn is_at_top(&self) -> bool {
        self.sp_offset >= self.highest_offset
    }

    fn has_overwritten(&self, register: u8) -> bool {
        self.overwritten & (1 << register) != 0
    }

    /// Whether the path has changed nothing that `frame` relies on, so that it held at the start.
    fn has_left_intact(&self, frame: &InferredFrame) -> bool {
        self.base == SP
            && self.sp_offset == 0
            && self.highest_offset == 0
            && self.restored.is_empty()
            && !self.has_overwritten(frame.base)
    }

    /// Extends the path by `instruction`. Returns `None` if the stack pointer is lost track of.
    fn after(mut self, instruction: &Instruction) -> Option<Self> {
        let reset = stack_reset(instruction);
        if let Some((base, offset)) = reset {
            if self.has_overwritten(base) {
                return None;
            }
            self.base = base;
            self.sp_offset = offset;
            self.highest_offset = offset;
            self.restored.clear();
        }
        // `leave` is `mov rsp, rbp; pop rbp`.
        let is_leave = instruction.mnemonic() == Mnemonic::Leave;
        let popped = match instruction.mnemonic() {
            Mnemonic::Pop => dwarf_number(instruction.op0_register()),
            Mnemonic::Leave => Some(FP),
            _ => None,
        };
        if let Some(register) = popped
            && self.is_at_top()
        {
            let offset = self.sp_offset;
            self.restored.push(SavedRegister { register, offset });
        }
        if is_leave {
            self.sp_offset += WORD_BYTES;
        } else if reset.is_none() {
            self.sp_offset += stack_change(instruction)?;
        }
        self.highest_offset = self.highest_offset.max(self.sp_offset);
        self.note_write(instruction);
        Some(self)
    }

    /// Notes the callee-saved register that `instruction` writes to, if there is one.
    fn note_write(&mut self, instruction: &Instruction) {
        let destination = instruction.op0_register().full_register();
        let Some(register) = callee_saved(destination).filter(|_| writes(instruction, destination))
        else {
            return;
        };
        // Go and hand-written code reload registers, and do not pop them.
        if instruction.mnemonic() == Mnemonic::Mov && instruction.memory_base() == Register::RSP {
            let offset = instruction.memory_displacement64() as i64 + self.sp_offset;
            if offset >= self.highest_offset {
                self.restored.retain(|saved| saved.register != register);
                self.restored.push(SavedRegister { register, offset });
            }
        }
        self.overwritten |= 1 << register;
    }

    /// The frame at the path's start, given that the stack pointer is now at the return address.
    fn into_frame(self) -> InferredFrame {
        let cfa_offset = self.sp_offset + WORD_BYTES;
        let mut saved = self.restored;
        saved.push(SavedRegister {
            register: PC,
            offset: self.sp_offset,
        });
        for slot in &mut saved {
            slot.offset -= cfa_offset;
        }
        InferredFrame {
            base: self.base,
            cfa_offset,
            saved,
        }
    }
}

/// If `instruction` sets the stack pointer to a callee-saved register plus an offset, returns both.
fn stack_reset(instruction: &Instruction) -> Option<(u8, i64)> {
    match instruction.mnemonic() {
        Mnemonic::Leave => Some((FP, 0)),
        _ if !writes(instruction, Register::RSP) => None,
        Mnemonic::Mov => Some((callee_saved(instruction.op1_register())?, 0)),
        Mnemonic::Lea => {
            let base = callee_saved(instruction.memory_base())?;
            Some((base, instruction.memory_displacement64() as i64))
        }
        _ => None,
    }
}

fn dwarf_number(register: Register) -> Option<u8> {
    let index = GENERAL_REGISTERS.iter().position(|own| *own == register)?;
    Some(index as u8)
}

/// DWARF's number for `register`, if calls preserve it.
fn callee_saved(register: Register) -> Option<u8> {
    dwarf_number(register).filter(|number| CALLEE_SAVED & (1 << number) != 0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{FP, InferredFrame, PC, SP, SavedRegister, frame_pointer_frame, infer_frame};
    use crate::elf_contents::ElfContents;

    const RBX: u8 = 3;

    fn infer_with(code: &[u8], known: &BTreeMap<u64, InferredFrame>) -> Option<InferredFrame> {
        infer_frame(&ElfContents::headerless(code.into(), 0), 0, known)
    }

    fn infer(code: &[u8]) -> Option<InferredFrame> {
        infer_with(code, &BTreeMap::new())
    }

    fn frame(base: u8, cfa_offset: i64, slots: &[(u8, i64)]) -> Option<InferredFrame> {
        let slot = |&(register, offset)| SavedRegister { register, offset };
        Some(InferredFrame {
            base,
            cfa_offset,
            saved: slots.iter().map(slot).collect(),
        })
    }

    #[test]
    fn an_epilogue_gives_the_frame_size_and_the_saved_registers() {
        let code = [
            0x48, 0x83, 0xc4, 0x18, // add rsp, 24
            0x5b, // pop rbx
            0x5d, // pop rbp
            0xc3, // ret
        ];
        let slots = [(RBX, -24), (FP, -16), (PC, -8)];
        assert_eq!(infer(&code), frame(SP, 48, &slots));
    }

    #[test]
    fn what_is_pushed_on_the_way_is_not_part_of_the_frame() {
        let code = [
            0x53, // push rbx
            0x5b, // pop rbx
            0xc3, // ret
        ];
        assert_eq!(infer(&code), frame(SP, 8, &[(PC, -8)]));
    }

    #[test]
    fn leave_means_a_frame_pointer() {
        let code = [
            0xc9, // leave
            0xc3, // ret
        ];
        assert_eq!(infer(&code), Some(frame_pointer_frame()));
    }

    #[test]
    fn an_overwritten_frame_pointer_cannot_be_the_base() {
        let code = [
            0x31, 0xed, // xor ebp, ebp
            0xc9, // leave
            0xc3, // ret
        ];
        assert_eq!(infer(&code), None);
    }

    #[test]
    fn a_reloaded_register_counts_as_saved() {
        let code = [
            0x48, 0x8b, 0x6c, 0x24, 0x10, // mov rbp, [rsp + 16]
            0x48, 0x83, 0xc4, 0x18, // add rsp, 24
            0xc3, // ret
        ];
        assert_eq!(infer(&code), frame(SP, 32, &[(FP, -16), (PC, -8)]));
    }

    #[test]
    fn a_dead_end_leaves_the_other_branch_to_be_tried() {
        let code = [
            0x74, 0x02, // je 4
            0xeb, 0xfe, // 2: jmp 2
            0x5b, // 4: pop rbx
            0xff, 0x25, 0, 0, 0, 0, // jmp [rip]
        ];
        assert_eq!(infer(&code), frame(SP, 16, &[(RBX, -16), (PC, -8)]));
    }

    #[test]
    fn a_known_frame_is_reused_only_if_the_stack_has_not_moved() {
        let known = BTreeMap::from([(1, frame(SP, 64, &[(PC, -8)]).unwrap())]);
        let (nop, push_rax, hlt) = (0x90, 0x50, 0xf4);
        assert_eq!(infer_with(&[nop, hlt], &known), frame(SP, 64, &[(PC, -8)]));
        assert_eq!(infer_with(&[push_rax, hlt], &known), None);
    }
}
