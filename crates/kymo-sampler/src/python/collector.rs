//! Finds the function that runs a garbage collection, in the binary of a CPython interpreter.
//!
//! That function is not exported, so a stripped binary has no symbol for it. But the exported
//! `PyGC_Collect` leads to it within a few calls, and only it has the message for an exception that
//! is left over from a collection.

use std::ops::Range;

use kymo_symbols::CodeFile;
use rustc_hash::FxHashSet;

/// The message up to 3.12, and that of later versions.
const MESSAGES: [&[u8]; 2] = [
    b"in garbage collection\0",
    b"Exception ignored in garbage collection\0",
];
/// How many calls away from `PyGC_Collect` the search goes. Without any inlining, the collector is two away.
const MAX_CALLS: usize = 2;

/// The addresses of the collector, with the parts that the compiler has moved out of it. There are none
/// if it is not found.
pub fn find(code: &CodeFile) -> Vec<Range<u64>> {
    let mut functions = Vec::from_iter(code.exported("PyGC_Collect"));
    let mut seen = FxHashSet::default();
    for _ in 0..=MAX_CALLS {
        let mut named = Vec::new();
        for function in functions.drain(..) {
            let parts = code.parts_of(function);
            let own = Vec::from_iter(parts.iter().flat_map(|part| code.addresses_named_in(part)));
            if own.iter().any(|address| is_message(code, *address)) {
                return parts;
            }
            named.extend(own);
        }
        for address in named {
            if seen.insert(address)
                && let Some((function, _)) = code.look_up(address)
                && function.start == address
            {
                functions.push(function);
            }
        }
    }
    Vec::new()
}

fn is_message(code: &CodeFile, address: u64) -> bool {
    MESSAGES
        .iter()
        .any(|message| code.has_bytes_at(address, message))
}
