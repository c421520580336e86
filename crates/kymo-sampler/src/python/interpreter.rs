//! Recognises the CPython interpreter in a binary, by its exported symbols, and finds its bytecode
//! loop (the *evaluator*), its garbage collector and its global state there.

use std::ops::Range;

use kymo_abi::python::{EVALUATOR, Layout, Symbols};
use kymo_symbols::CodeFile;

use super::collector;
use super::process::Process;
use super::role::Role;

/// A CPython interpreter in a binary. All addresses are those in the file.
pub struct Interpreter {
    /// The offsets in its structures. `None` for a version whose frames cannot be read.
    pub layout: Option<Layout>,
    /// The addresses of `_PyRuntime`.
    runtime: Range<u64>,
    /// The evaluator, and the parts that the compiler or BOLT has moved out of it.
    evaluator: Vec<Range<u64>>,
    /// The function that runs a garbage collection, and its parts.
    collector: Vec<Range<u64>>,
    /// Whether the binary is the interpreter alone. If not, it is linked into a program whose own
    /// code cannot be told from it.
    is_alone: bool,
}

/// Lets the search for the version's layout read a binary's exported variables.
struct Exports<'a>(&'a CodeFile);

impl Symbols for Exports<'_> {
    fn exports(&self, name: &str) -> bool {
        self.0.exported(name).is_some()
    }

    fn words<const N: usize>(&self, name: &str) -> Option<[u64; N]> {
        let (variable, mut words) = (self.0.exported(name)?, [0; N]);
        for (word, address) in words.iter_mut().zip((variable.start..=u64::MAX).step_by(8)) {
            *word = self.0.word_at(address)?;
        }
        Some(words)
    }
}

impl Interpreter {
    /// The interpreter in this binary, if it has one.
    pub fn find(code: &CodeFile) -> Option<Self> {
        let (evaluator, runtime) = (code.exported(EVALUATOR)?, code.exported("_PyRuntime"));
        let path = code.path().to_string_lossy();
        let name = kymo_store::file_name(&path);
        Some(Self {
            layout: runtime.as_ref().and(Layout::of(&Exports(code))),
            runtime: runtime.unwrap_or_default(),
            collector: collector::find(code),
            evaluator: code.parts_of(evaluator),
            is_alone: name
                .strip_prefix("lib")
                .unwrap_or(name)
                .starts_with("python"),
        })
    }

    /// This interpreter as a process has loaded it. `bias` is the distance from addresses in the
    /// file to those in the process.
    pub fn loaded_at(&self, bias: u64) -> Option<Process> {
        let moved = |code: &Range<u64>| code.start.wrapping_add(bias)..code.end.wrapping_add(bias);
        let evaluator = self.evaluator.iter().map(moved).collect();
        Some(Process::new(self.layout?, moved(&self.runtime), evaluator))
    }

    /// What the code at this address of the interpreter's binary is to Python.
    pub fn role_at(&self, address: u64) -> Role {
        let is_in = |parts: &[Range<u64>]| parts.iter().any(|part| part.contains(&address));
        if is_in(&self.evaluator) {
            Role::Evaluator
        } else if is_in(&self.collector) {
            Role::Collector
        } else if self.is_alone {
            Role::Interpreter
        } else {
            Role::Foreign
        }
    }
}
