//! Recognises CPython in a binary.

use std::ops::Range;

use kymo_abi::python::{EVALUATOR, Version};
use kymo_symbols::CodeFile;

/// What a native frame is to Python.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It runs some Python frames.
    Evaluator,
    /// It is other code of the interpreter's.
    Interpreter,
    /// It is Kymo's.
    Own,
    Foreign,
}

/// Its addresses are those in the file.
pub struct Interpreter {
    /// `None` if its frames cannot be read.
    pub version: Option<Version>,
    pub runtime: u64,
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

    pub fn role_at(&self, address: u64) -> Role {
        match self.evaluator.iter().any(|it| it.contains(&address)) {
            true => Role::Evaluator,
            false if self.is_alone => Role::Interpreter,
            false => Role::Foreign,
        }
    }
}
