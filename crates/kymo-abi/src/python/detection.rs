//! Tells which CPython a binary holds, from the symbols that it exports, and so finds its [`Layout`].

use super::debug_offsets::DEBUG_OFFSETS_WORDS;
use super::layout::Layout;

/// The function that runs bytecode. The module that exports it is an interpreter.
pub const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// The exported symbols of a binary, in a file or in memory.
pub trait Symbols {
    /// Whether the binary exports this name.
    fn exports(&self, name: &str) -> bool;
    /// The first words of the exported variable `name`.
    fn words<const N: usize>(&self, name: &str) -> Option<[u64; N]>;
}

impl Layout {
    /// Finds the layout of an interpreter, if it is one that Kymo can read.
    pub fn of(symbols: &impl Symbols) -> Option<Self> {
        let minor = minor_version(symbols)?;
        if minor >= 13 {
            return Self::from_debug_offsets(&symbols.words::<DEBUG_OFFSETS_WORDS>("_PyRuntime")?);
        }
        // Objects have other headers where references are traced, and in forks without the GIL.
        if symbols.exports("_Py_ForgetReference") || symbols.exports("_Py_DecRefShared") {
            return None;
        }
        Self::of_old_version(minor)
    }
}

/// The 11 of 3.11. `Py_Version` came with that, so earlier ones are told by a function that each added.
fn minor_version(symbols: &impl Symbols) -> Option<u8> {
    match symbols.words("Py_Version") {
        Some([number]) if number >> 24 == 3 => Some((number >> 16) as u8),
        Some(_) => None,
        None if symbols.exports("PyIter_Send") => Some(10),
        None => symbols.exports("PyThreadState_GetFrame").then_some(9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Binary(Option<u64>, &'static [&'static str]);

    impl Symbols for Binary {
        fn exports(&self, name: &str) -> bool {
            self.1.contains(&name)
        }

        fn words<const N: usize>(&self, name: &str) -> Option<[u64; N]> {
            self.0
                .filter(|_| name == "Py_Version")
                .map(|version| [version; N])
        }
    }

    fn minor_of(version: Option<u64>, exports: &'static [&'static str]) -> Option<u8> {
        Layout::of(&Binary(version, exports)).map(|layout| layout.minor())
    }

    #[test]
    fn old_versions_are_told_by_their_functions() {
        assert_eq!(minor_of(Some(0x030c_01f0), &[]), Some(12));
        assert_eq!(
            minor_of(None, &["PyIter_Send", "PyThreadState_GetFrame"]),
            Some(10)
        );
        assert_eq!(minor_of(None, &["PyThreadState_GetFrame"]), Some(9));
        assert_eq!(minor_of(None, &[]), None);
    }

    #[test]
    fn a_build_with_other_object_headers_is_refused() {
        assert_eq!(minor_of(Some(0x030b_00f0), &["_Py_ForgetReference"]), None);
    }
}
