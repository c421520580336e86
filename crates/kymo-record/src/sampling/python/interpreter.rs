//! Recognises CPython in a binary.

use std::ops::Range;

use kymo_abi::python::{EVALUATOR, Version};
use kymo_symbols::CodeFile;

use super::process::Process;

/// What a native frame is to Python.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It runs some Python frames.
    Evaluator,
    /// It is other code of the interpreter's.
    Interpreter,
    /// It is Kymo's.
    Own,
    /// It is the greenlet extension's, which starts each greenlet on top of an unrelated stack.
    Greenlet,
    Foreign,
}

/// Its addresses are those in the file.
pub struct Interpreter {
    /// `None` if its frames cannot be read.
    pub version: Option<Version>,
    runtime: u64,
    /// The evaluator, and the part that the compiler has moved out of it.
    evaluator: [Range<u64>; 2],
    /// If not, it is linked into a program whose own code cannot be told from it.
    is_alone: bool,
}

impl Interpreter {
    pub fn find(code: &CodeFile) -> Option<Self> {
        let (evaluator, runtime) = (code.exported(EVALUATOR)?, code.exported("_PyRuntime"));
        let number = code.exported("Py_Version").and_then(|it| code.word_at(it.start));
        let path = code.path().to_string_lossy();
        let name = kymo_store::file_name(&path);
        Some(Self {
            version: runtime.as_ref().and(Version::of(|it| code.exported(it).is_some(), number)),
            runtime: runtime.unwrap_or_default().start,
            evaluator: [code.cold_part(&evaluator).unwrap_or_default(), evaluator],
            is_alone: name.strip_prefix("lib").unwrap_or(name).starts_with("python"),
        })
    }

    /// `bias` is the distance from addresses in the file to those in the process.
    pub fn loaded_at(&self, bias: u64) -> Option<Process> {
        let moved = |code: Range<u64>| code.start.wrapping_add(bias)..code.end.wrapping_add(bias);
        let evaluator = self.evaluator.clone().map(moved);
        Some(Process::new(self.version?, self.runtime.wrapping_add(bias), evaluator))
    }

    pub fn role_at(&self, address: u64) -> Role {
        match self.evaluator.iter().any(|it| it.contains(&address)) {
            true => Role::Evaluator,
            false if self.is_alone => Role::Interpreter,
            false => Role::Foreign,
        }
    }
}
