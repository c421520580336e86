//! Recognises the calls of some functions: direct, as tail jumps, and through the PLT or the GOT.

use iced_x86::Code as Opcode;
use rustc_hash::FxHashSet;

use super::body::Line;
use super::instruction::{Flow, decoder};
use crate::units::Code;

/// The addresses of those functions, of their stubs, and of the words that point to them.
pub struct Callees(FxHashSet<u64>);

impl Callees {
    /// `is_one` is given mangled names.
    pub fn find(code: &Code, is_one: impl Fn(&str) -> bool) -> Self {
        let own = code
            .symbols
            .iter()
            .filter(|it| it.is_function)
            .map(|it| (it.address, it.name));
        let all = own
            .chain(code.binary.imports())
            .filter(|(_, name)| is_one(name));
        let mut found: FxHashSet<_> = all.map(|(address, _)| address).collect();
        for stubs in code
            .binary
            .sections()
            .iter()
            .filter(|it| it.name.starts_with(".plt"))
        {
            let mut marker = None;
            for it in decoder(stubs.bytes, stubs.address) {
                if Flow::of(&it) == Flow::IndirectJump
                    && found.contains(&it.memory_displacement64())
                {
                    found.insert(marker.unwrap_or(it.ip()));
                }
                marker = (it.code() == Opcode::Endbr64).then_some(it.ip());
            }
        }
        Self(found)
    }

    pub fn is_called_by(&self, line: &Line) -> bool {
        let instruction = &line.instruction;
        match line.flow {
            Flow::Call(target) => self.0.contains(&target),
            Flow::Jump(target) | Flow::Branch(target, _) => {
                line.probes.exit && self.0.contains(&target)
            }
            Flow::IndirectCall | Flow::IndirectJump if instruction.is_ip_rel_memory_operand() => {
                self.0.contains(&instruction.ip_rel_memory_address())
            }
            _ => false,
        }
    }
}
