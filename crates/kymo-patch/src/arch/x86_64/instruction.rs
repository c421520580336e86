//! What patching needs to know about one x86-64 instruction: where control goes after it, and
//! whether it can be moved to a trampoline.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Flow {
    /// To the next instruction.
    Next,
    Return,
    Jump(u64),
    /// A conditional jump. `condition` is the low four bits of its opcode.
    Branch {
        target: u64,
        condition: u8,
    },
    IndirectJump,
    Call(u64),
    IndirectCall,
    /// Nowhere, as the instruction traps or halts.
    Stop,
    /// A conditional jump that cannot move: one with no long form, such as `loop` and `jrcxz`, or
    /// the start of a transaction.
    ImmovableBranch(u64),
    /// To the next instruction, from one that must stay at its address, as a system call must.
    ImmovableNext,
}

impl Flow {
    #[inline]
    pub fn of(instruction: &Instruction) -> Self {
        let target = || instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Next if instruction.code() == Code::Endbr64 => Self::ImmovableNext,
            FlowControl::Next if instruction.code() == Code::Hlt => Self::Stop,
            FlowControl::Next => Self::Next,
            FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Self::Return,
            FlowControl::UnconditionalBranch => Self::Jump(target()),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => Self::Branch {
                target: target(),
                // iced numbers the conditions as the CPU does, after a first one for "none".
                condition: instruction.condition_code() as u8 - 1,
            },
            FlowControl::IndirectBranch if instruction.is_jmp_near_indirect() => Self::IndirectJump,
            FlowControl::Call if instruction.is_call_near() => Self::Call(target()),
            FlowControl::IndirectCall if instruction.is_call_near_indirect() => Self::IndirectCall,
            FlowControl::Exception | FlowControl::Return | FlowControl::IndirectBranch => {
                Self::Stop
            }
            _ if instruction.op0_kind() == OpKind::NearBranch64 => Self::ImmovableBranch(target()),
            _ => Self::ImmovableNext,
        }
    }

    /// Whether the next instruction can run after this one.
    pub fn falls_through(self) -> bool {
        !matches!(
            self,
            Self::Return | Self::Jump(_) | Self::IndirectJump | Self::Stop
        )
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall)
    }

    /// The target of a direct jump that can be moved or pointed elsewhere.
    pub fn jump_target(self) -> Option<u64> {
        match self {
            Self::Jump(target) | Self::Branch { target, .. } => Some(target),
            _ => None,
        }
    }
}

/// A decoder for `bytes`, which lie at `address`.
pub fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// Whether assemblers and linkers fill gaps with this instruction.
pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether the instruction can be made to do the same from a trampoline.
pub fn is_movable(instruction: &Instruction, flow: Flow) -> bool {
    match flow {
        Flow::Stop | Flow::ImmovableNext | Flow::ImmovableBranch(_) => false,
        // A moved call becomes a push and a jump, so its operand cannot depend on the stack.
        Flow::IndirectCall => instruction.memory_base() != Register::RSP,
        _ => instruction.memory_base() != Register::EIP,
    }
}

#[cfg(test)]
mod tests {
    use super::{Flow, decoder, is_movable};

    #[test]
    fn a_branch_has_the_condition_of_its_opcode_in_either_form() {
        for condition in 0..16 {
            let short = decoder(&[0x70 | condition, 8], 0).decode();
            let long = decoder(&[0x0f, 0x80 | condition, 4, 0, 0, 0], 0).decode();
            let expected = Flow::Branch {
                target: 10,
                condition,
            };
            assert_eq!([Flow::of(&short), Flow::of(&long)], [expected; 2]);
        }
    }

    #[test]
    fn instructions_that_depend_on_their_place_are_not_moved() {
        let can_move = |bytes: &[u8]| {
            let instruction = decoder(bytes, 0).decode();
            is_movable(&instruction, Flow::of(&instruction))
        };
        assert!(!can_move(&[0x0f, 0x05])); // syscall
        assert!(!can_move(&[0xf3, 0x0f, 0x1e, 0xfa])); // endbr64
        assert!(!can_move(&[0xe3, 0x10])); // jrcxz
        assert!(!can_move(&[0x0f, 0x0b])); // ud2
        assert!(!can_move(&[0xff, 0x54, 0x24, 0x08])); // call [rsp + 8]
        assert!(!can_move(&[0x67, 0x8b, 0x05, 0, 0, 0, 0])); // mov eax, [eip]
        assert!(can_move(&[0x8b, 0x05, 0, 0, 0, 0])); // mov eax, [rip]
        assert!(can_move(&[0xff, 0x50, 0x08])); // call [rax + 8]
    }
}
