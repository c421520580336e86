//! Small questions that the unwinder asks of x86-64 machine code.
//!
//! Where no table gives a frame's size, the unwinder has to guess, and these answers check the
//! guess: a true return address follows a call, and a frame pointer lies above the prologue's space.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::elf_contents::ElfContents;

/// The lengths that a call instruction can have. A direct call has five bytes, and is the commonest.
const CALL_LENGTHS: [usize; 6] = [5, 2, 3, 4, 6, 7];

/// Where a call instruction leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallTarget {
    /// The call leads to this address.
    Direct(u64),
    /// The call goes through a pointer or a stub, and so may lead to any address.
    Indirect,
}

/// The targets of the direct jumps and branches in `code`, which lies at `address`.
pub fn jump_targets(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .filter(|next| next.is_jcc_short_or_near() || next.is_jmp_short_or_near())
        .map(|jump| jump.near_branch_target())
}

/// What the instructions in `code`, which lies at `address`, name that may be an address: the targets of
/// direct calls and jumps, the places that are relative to the program counter, and constants.
pub fn named_addresses(code: &[u8], address: u64) -> Vec<u64> {
    let mut named = Vec::new();
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        if instruction.op0_kind() == OpKind::NearBranch64 {
            named.push(instruction.near_branch_target());
        } else if instruction.is_ip_rel_memory_operand() {
            named.push(instruction.ip_rel_memory_address());
        } else if let Ok(constant) = instruction.try_immediate(1) {
            named.push(constant);
        }
    }
    named
}

/// The target of the call that returns to `address`, if a call instruction ends there.
pub fn call_before(code: &ElfContents, address: u64) -> Option<CallTarget> {
    // Instructions cannot be decoded backwards, so each possible length is tried.
    let call = CALL_LENGTHS.into_iter().find_map(|length| {
        let candidate = instructions(code, address.checked_sub(length as u64)?).next()?;
        let is_call = candidate.is_call_near() || candidate.is_call_near_indirect();
        (is_call && candidate.len() == length).then_some(candidate)
    })?;
    let target = call.near_branch_target();
    if call.is_call_near() && !is_stub(code, target) {
        Some(CallTarget::Direct(target))
    } else {
        Some(CallTarget::Indirect)
    }
}

/// Whether the code at `address` only jumps on, as an entry of the PLT does.
fn is_stub(code: &ElfContents, address: u64) -> bool {
    instructions(code, address)
        .map(|instruction| instruction.mnemonic())
        .find(|mnemonic| *mnemonic != Mnemonic::Endbr64)
        == Some(Mnemonic::Jmp)
}

/// The stack space that a function's prologue takes after `mov rbp, rsp`, as far as it lies before
/// `pc`. That is the least distance from the stack pointer up to the frame pointer.
pub fn prologue_bytes(code: &ElfContents, function: u64, pc: u64) -> u64 {
    let sets_frame_pointer = |instruction: &Instruction| {
        writes(instruction, Register::RBP) && instruction.op1_register() == Register::RSP
    };
    let change: i64 = instructions(code, function)
        .take_while(|instruction| instruction.ip() < pc)
        .skip_while(|instruction| !sets_frame_pointer(instruction))
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next)
        .filter_map(|instruction| stack_change(&instruction))
        .sum();
    change.min(0).unsigned_abs()
}

/// Decodes from `address` to the end of its segment.
pub(super) fn instructions(code: &ElfContents, address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code.bytes_from(address), address, DecoderOptions::NONE).into_iter()
}

/// Whether `register`, or a part of it, is the destination of `instruction`.
pub(super) fn writes(instruction: &Instruction, register: Register) -> bool {
    instruction.op0_kind() == OpKind::Register
        && instruction.op0_register().full_register() == register
        && !matches!(
            instruction.mnemonic(),
            Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test
        )
}

/// How far `instruction` moves the stack pointer, if that is a constant.
pub(super) fn stack_change(instruction: &Instruction) -> Option<i64> {
    if !writes(instruction, Register::RSP) {
        return Some(instruction.stack_pointer_increment().into());
    }
    let constant = || Some(instruction.try_immediate(1).ok()? as i64);
    match instruction.mnemonic() {
        Mnemonic::Add => constant(),
        Mnemonic::Sub => Some(-constant()?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{CallTarget, call_before, prologue_bytes};
    use crate::elf_contents::ElfContents;

    fn at_zero(code: &[u8]) -> ElfContents {
        ElfContents::headerless(code.into(), 0)
    }

    #[test]
    fn only_the_end_of_a_call_is_a_return_address() {
        let code = at_zero(&[
            0xe8, 3, 0, 0, 0, // 0: call 8
            0xff, 0xd0, // 5: call rax
            0x90, // 7: nop
            0xc3, // 8: ret
        ]);
        assert_eq!(call_before(&code, 5), Some(CallTarget::Direct(8)));
        assert_eq!(call_before(&code, 7), Some(CallTarget::Indirect));
        assert_eq!(call_before(&code, 8), None);
        assert_eq!(call_before(&code, 1), None);
    }

    #[test]
    fn a_call_of_a_plt_stub_may_lead_anywhere() {
        let code = at_zero(&[
            0xe8, 0, 0, 0, 0, // 0: call 5
            0xf3, 0x0f, 0x1e, 0xfa, // 5: endbr64
            0xff, 0x25, 0, 0, 0, 0, // jmp [rip]
        ]);
        assert_eq!(call_before(&code, 5), Some(CallTarget::Indirect));
    }

    #[test]
    fn a_prologue_counts_from_the_frame_pointer_to_the_pc_or_the_first_branch() {
        let code = at_zero(&[
            0x55, // 0: push rbp
            0x48, 0x89, 0xe5, // 1: mov rbp, rsp
            0x53, // 4: push rbx
            0x48, 0x83, 0xec, 0x28, // 5: sub rsp, 40
            0x74, 0x01, // 9: je 12
            0x50, // 11: push rax
            0xc3, // 12: ret
        ]);
        assert_eq!(prologue_bytes(&code, 0, 4), 0);
        assert_eq!(prologue_bytes(&code, 0, 5), 8);
        assert_eq!(prologue_bytes(&code, 0, 12), 48);
    }
}
