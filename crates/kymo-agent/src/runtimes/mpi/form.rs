//! The variants of an MPI function that its name shows, such as `MPI_Send_c` and `MPI_Bcast_init`.

/// What a function's name says beyond its shape.
#[derive(Clone, Copy)]
pub struct Form {
    /// The function's counts are `MPI_Count`, and not `int`.
    pub has_large_counts: bool,
    /// A collective only prepares a request, which follows the communicator and an info.
    pub is_persistent: bool,
}

impl Form {
    pub const PLAIN: Self = Self {
        has_large_counts: false,
        is_persistent: false,
    };

    /// Takes a function's name without its prefix. Also returns the name that the table has for it.
    pub fn of(name: &[u8]) -> (Self, &[u8]) {
        let listed = name.strip_suffix(b"_c").unwrap_or(name);
        let has_large_counts = listed.len() < name.len();
        (
            Self {
                has_large_counts,
                is_persistent: listed.ends_with(b"_init"),
            },
            listed,
        )
    }
}
