//! Writes GPU events together with the values that belong to them.

use kymo_store::{GpuEvent, GpuStream, PartWriter};

/// The arguments of a call, or the counters of a kernel.
pub struct AttachedValues {
    /// The run's number for the list of their names and types.
    pub signature: u32,
    pub values: Vec<u64>,
}

impl From<(u32, Vec<u64>)> for AttachedValues {
    fn from((signature, values): (u32, Vec<u64>)) -> Self {
        Self { signature, values }
    }
}

/// Appends `event` and its `attached` values to a process's `stream` of GPU events.
pub fn write_event(
    stream: &mut GpuStream,
    event: &GpuEvent,
    attached: Option<&AttachedValues>,
    part: &mut PartWriter,
) {
    let attached = attached.map(|attached| (attached.signature, &attached.values[..]));
    stream.push_with(event, attached, part);
}
