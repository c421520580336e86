//! Why a chunk of a run makes no sense, although its checksums are right.

/// What is wrong with a chunk.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    /// An entry of the catalog cannot be decoded.
    #[error("a definition cannot be decoded")]
    Definition,
    /// An event cannot be decoded, or one of its ids has no definition.
    #[error("an event cannot be decoded")]
    Event,
    /// An id has no definition.
    #[error("something is used there that is not defined")]
    UndefinedId,
}

/// The item that a stored id refers to in the list of those that are `defined`.
pub fn look_up<T: Copy>(defined: &[T], index: usize) -> Result<T, Malformed> {
    defined.get(index).copied().ok_or(Malformed::UndefinedId)
}
