//! Recognises the instructions that call any of a set of functions.
//!
//! A call may be direct or a tail jump, and may go through a stub in the PLT or a pointer in the
//! GOT. `--caller-include` needs this, and so does finding loops, for calls that never return.

use iced_x86::Code;
use rustc_hash::FxHashSet;

use super::body::BodyInstruction;
use super::instruction::{Flow, decoder};
use crate::units::CodeMap;

/// Functions of the C and C++ runtimes that never return.
const NON_RETURNING: [&str; 12] = [
    "abort",
    "exit",
    "_exit",
    "longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
];
/// What the mangled names of libstdc++'s throwing helpers and of Rust's panics hold.
const NON_RETURNING_PARTS: [&str; 2] = ["__throw_", "9panicking"];

/// A set of functions, as the code of one binary refers to them.
pub struct Callees {
    /// The addresses of the functions, of their stubs, and of the words that point to them.
    addresses: FxHashSet<u64>,
}

impl Callees {
    /// Finds the own and the imported functions whose mangled name `is_wanted`.
    pub fn find(code: &CodeMap, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut addresses = FxHashSet::default();
        for symbol in &code.symbols {
            if symbol.is_function && is_wanted(symbol.name) {
                addresses.insert(symbol.address);
            }
        }
        for (pointer, name) in code.binary.imports() {
            if is_wanted(name) {
                addresses.insert(pointer);
            }
        }
        let sections = code.binary.sections().iter();
        for stubs in sections.filter(|section| section.name.starts_with(".plt")) {
            // A stub is a jump through the pointer, which may come after an `endbr64`.
            let mut endbr_before = None;
            for instruction in decoder(stubs.bytes, stubs.address) {
                if Flow::of(&instruction) == Flow::IndirectJump
                    && addresses.contains(&instruction.memory_displacement64())
                {
                    addresses.insert(endbr_before.unwrap_or(instruction.ip()));
                }
                endbr_before = (instruction.code() == Code::Endbr64).then_some(instruction.ip());
            }
        }
        Self { addresses }
    }

    /// Finds the well-known functions that never return.
    pub fn non_returning(code: &CodeMap) -> Self {
        Self::find(code, |symbol| {
            NON_RETURNING.contains(&symbol)
                || NON_RETURNING_PARTS.iter().any(|part| symbol.contains(part))
        })
    }

    /// Whether `instruction` calls one of the functions, or makes a tail call to one.
    pub fn is_called_by(&self, instruction: &BodyInstruction) -> bool {
        let decoded = &instruction.decoded;
        let address = match instruction.flow {
            Flow::Call(target) => target,
            Flow::Jump(target) | Flow::Branch { target, .. } if instruction.probes.exit => target,
            Flow::IndirectCall | Flow::IndirectJump if decoded.is_ip_rel_memory_operand() => {
                decoded.ip_rel_memory_address()
            }
            _ => return false,
        };
        self.addresses.contains(&address)
    }
}
