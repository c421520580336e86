//! Words for a place in the user's code, such as `solve (grid.c:41)`.

use kymo_analysis::{Culprit, SourceLine};
use kymo_store::{Run, file_name};

use crate::table::shortened;

/// A function, with its file and line where those are known.
pub fn place(at: SourceLine, run: &Run) -> String {
    match at.file.filter(|_| at.line > 0) {
        Some(file) => format!(
            "{} ({}:{})",
            shortened(run.plain(at.function)),
            file_name(run.text(file)),
            at.line
        ),
        None => shortened(run.text(at.function)),
    }
}

/// The place that a finding names, with its caller and the library functions below it.
pub fn described(culprit: &Culprit, run: &Run) -> String {
    let mut text = place(culprit.line(), run);
    let function = culprit.line().function;
    let mut callers = culprit.stack.iter().rev().map(|frame| frame.function);
    if let Some(caller) = callers
        .find(|caller| *caller != function)
        .map(|id| run.plain(id))
        && !["main", "<module>"].contains(&caller)
    {
        text += &format!(", called from {}", shortened(caller));
    }
    let below = culprit.library_call.into_iter().chain(culprit.innermost);
    let below = Vec::from_iter(below.map(|name| shortened(run.text(name))));
    if !below.is_empty() {
        text += &format!(", inside {}", below.join(" and "));
    }
    text
}
