//! x86-64 patching, in the order of its steps:
//!
//! 1. [`survey`] decodes all code, to learn every place where control can arrive.
//! 2. [`body`] decodes one function, and finds its entry, exits and landing pads.
//! 3. [`windows`] chooses the instructions to move.
//! 4. [`link`] writes trampolines and patches for one process, and [`unwind`] their tables.

mod body;
mod instruction;
mod link;
mod survey;
mod unwind;
mod windows;

pub use link::Layout;

use crate::units::{Code, Role};
use crate::{Function, Status};
use body::Body;
use survey::Survey;

pub fn plan(
    mut code: Code,
    is_selected: impl Fn(u64, Option<&str>) -> bool,
) -> (Vec<Function>, Layout) {
    let survey = Survey::of(&mut code);
    let (mut functions, mut layout) = (Vec::new(), Layout::default());
    for (index, unit) in code.units.iter().enumerate() {
        if unit.role != Role::Function || !is_selected(unit.code.start, unit.symbol) {
            continue;
        }
        let id = functions.len() as u32;
        let status = Body::decode(&code, &survey, index)
            .and_then(|body| windows::place(&body, &survey, id, &mut layout))
            .unwrap_or_else(Status::Skipped);
        let symbol = unit.symbol.map(Into::into);
        functions.push(Function { address: unit.code.start, symbol, status });
    }
    layout.finish();
    (functions, layout)
}
