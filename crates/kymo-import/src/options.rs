//! What the user can say about the files that are imported.

/// How files are read.
#[derive(Clone, Copy, Default)]
pub struct ImportOptions {
    /// Whether timestamps that look rounded are taken as they are.
    pub trusts_times: bool,
}
