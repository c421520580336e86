//! What the writers of all formats have in common.

use std::io;

use kymo_store::Observer;

/// Where a format lists call paths, those beyond this many fold into `[other]`.
pub const MAX_PATHS: usize = 1_000_000;

/// A format's writer. It is shown a run's events, and then finishes its file.
pub trait Writer: Observer {
    /// Writes whatever is still missing from the file.
    fn finish(self) -> io::Result<()>;
}

/// Replaces line breaks and other control characters by spaces, for formats that have no escapes.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Writes a JSON object without its closing brace, so that more members can follow.
pub fn write_open_object(out: &mut impl io::Write, object: &serde_json::Value) -> io::Result<()> {
    let text = object.to_string();
    out.write_all(text.strip_suffix('}').unwrap_or_default().as_bytes())
}

/// An id that a GPU call shares with its work, and with nothing in another process. A correlation
/// id is unique only in its own process, so the process's number goes into the high bits.
pub fn run_wide_correlation(process: kymo_store::ProcessId, correlation: u64) -> u64 {
    ((u64::from(process) + 1) << 40) ^ correlation
}
