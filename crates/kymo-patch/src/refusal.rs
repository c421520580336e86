//! The reasons for which no function of a binary can be patched.

/// Why a whole binary is left alone. Each text follows the binary's name in a message.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Refusal {
    #[error(transparent)]
    Unreadable(#[from] kymo_symbols::Error),
    #[error("it is not linked. Name an executable or a shared library")]
    NotLinked,
    #[error("it is statically linked, so it cannot load Kymo's agent. Link it dynamically")]
    Static,
    #[error("it holds Go code, whose small stacks have no room for probes")]
    Go,
    #[error("it has no section headers or no code. Use a build that keeps them")]
    NoCode,
    #[error("its code spans more than 1 GiB. Trace a smaller library")]
    TooLarge,
    #[error("it is already instrumented. Instrument the original file")]
    AlreadyInstrumented,
    #[error(
        "what `kymo instrument` added to it is damaged or removed. Instrument the original file again"
    )]
    DamagedPlan,
}
