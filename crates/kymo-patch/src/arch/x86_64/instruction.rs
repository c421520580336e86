//! What patching needs to know about one instruction.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

/// Where control goes next.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Flow {
    Next,
    Return,
    Jump(u64),
    /// A conditional jump, with the condition as it is encoded.
    Branch(u64, u8),
    IndirectJump,
    Call(u64),
    IndirectCall,
    /// It traps or halts.
    Stop,
    /// A jump with no long form, such as `loop` and `jrcxz`, or the start of a transaction.
    RigidBranch(u64),
    /// It continues with the next, but must stay at its address, as a system call must.
    Rigid,
}

impl Flow {
    #[inline]
    pub fn of(instruction: &Instruction) -> Self {
        let target = || instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Next if instruction.code() == Code::Endbr64 => Self::Rigid,
            FlowControl::Next if instruction.code() == Code::Hlt => Self::Stop,
            FlowControl::Next => Self::Next,
            FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Self::Return,
            FlowControl::UnconditionalBranch => Self::Jump(target()),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                Self::Branch(target(), instruction.condition_code() as u8 - 1)
            }
            FlowControl::IndirectBranch if instruction.is_jmp_near_indirect() => Self::IndirectJump,
            FlowControl::Call if instruction.is_call_near() => Self::Call(target()),
            FlowControl::IndirectCall if instruction.is_call_near_indirect() => Self::IndirectCall,
            FlowControl::Exception | FlowControl::Return | FlowControl::IndirectBranch => {
                Self::Stop
            }
            _ if instruction.op0_kind() == OpKind::NearBranch64 => Self::RigidBranch(target()),
            _ => Self::Rigid,
        }
    }

    pub fn falls_through(self) -> bool {
        !matches!(
            self,
            Self::Return | Self::Jump(_) | Self::IndirectJump | Self::Stop
        )
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall)
    }

    pub fn jump_target(self) -> Option<u64> {
        match self {
            Self::Jump(target) | Self::Branch(target, _) => Some(target),
            _ => None,
        }
    }
}

pub fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// Whether assemblers and linkers fill gaps with it.
pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether it does the same from a trampoline.
pub fn is_movable(instruction: &Instruction, flow: Flow) -> bool {
    match flow {
        Flow::Stop | Flow::Rigid | Flow::RigidBranch(_) => false,
        // A moved call becomes a push and a jump, so its operand cannot depend on the stack.
        Flow::IndirectCall => instruction.memory_base() != Register::RSP,
        _ => instruction.memory_base() != Register::EIP,
    }
}
