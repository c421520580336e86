//! How the JSON names a function: `name` is always bare, and other keys tell namesakes apart.

use kymo_analysis::CallTree;
use kymo_store::{Name, Run};
use schemars::JsonSchema;
use serde::Serialize;

/// The keys that say which function, or other region, an object is about.
#[derive(Default, Serialize, JsonSchema)]
pub struct Identity<'a> {
    pub name: &'a str,
    /// The name, with its file or binary added if another function has the same name.
    pub label: &'a str,
    /// The source file in which the function is defined.
    pub file: Option<&'a str>,
    pub first_line: Option<u32>,
    /// The binary that holds the function.
    pub module: Option<&'a str>,
}

impl<'a> Identity<'a> {
    pub fn of(name: &'a Name, run: &'a Run) -> Self {
        let declaration = name.declaration;
        Self {
            name: name.plain(),
            label: &name.text,
            file: declaration
                .and_then(|place| place.file)
                .map(|file| run.text(file)),
            first_line: declaration.map(|place| place.line).filter(|line| *line > 0),
            module: declaration.map(|place| run.text(place.module)),
        }
    }
}

/// One call stack, with what has happened at its innermost frame.
#[derive(Serialize, JsonSchema)]
pub struct Stack<'a> {
    /// The bare names, the outermost first.
    stack: Vec<&'a str>,
    /// The same frames, each with its file or binary added if another function has its name.
    labels: Vec<&'a str>,
    count: u64,
    total_ns: u64,
}

/// The stacks that end in `tree`, the heaviest first.
pub fn stacks<'a>(tree: &CallTree, run: &'a Run) -> Vec<Stack<'a>> {
    let mut all = Vec::new();
    for (id, node) in tree.stack_ends() {
        all.push(Stack {
            stack: tree.plain_path(id, run),
            labels: tree.path(id, run),
            count: node.own_calls,
            total_ns: node.own,
        });
    }
    all
}
