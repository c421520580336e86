//! The addresses that a plan of patches needs before it can become bytes for one process.

/// Where a binary, its trampolines and the probe lie in one process.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// What the loader has added to the file's addresses.
    pub bias: u64,
    /// The start of the memory for trampolines, within 2 GiB of all of the binary.
    pub area: u64,
    /// The address of the probe, the function in Kymo's agent that records an event.
    pub probe: u64,
    /// The id under which the plan's first function is recorded. The others follow.
    pub first_id: u32,
}

impl Placement {
    /// The address in the process of what the file has at `address`.
    pub(super) fn loaded(&self, address: u64) -> u64 {
        self.bias.wrapping_add(address)
    }
}
