//! The answer to "where in the source is this address?", whichever table has given it.

/// One function at an address, with its place in the source.
///
/// An address in inlined code has several frames: one for each inlined function, and one for the
/// function that holds the machine code.
#[derive(Debug, Default)]
pub struct SourceFrame {
    /// The function's demangled name.
    pub function: String,
    /// The source file of the line that runs.
    pub file: Option<String>,
    /// The line that runs, or zero if it is unknown.
    pub line: u32,
    /// The file that defines the function. `file` differs from it on lines that were included.
    pub declared_file: Option<String>,
    /// The line at which the definition begins, or zero. It tells apart functions that share a name
    /// and a file.
    pub first_line: u32,
}
