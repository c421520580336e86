//! Vendors' records in, the event model out. It needs no GPU, so captured records replay anywhere.

pub mod capture;
mod cupti;
mod decoder;
mod events;
mod launches;
mod markers;
mod memory;
mod projections;
mod rocm;

pub use decoder::Decoder;
use kymo_store::{Device, DeviceId, PartWriter, ThreadId};
pub use markers::marker_name;
pub use rocm::SampledCode;

/// What a decoder needs from the recorder of one process.
pub trait Context {
    /// Where definitions and events go.
    fn part(&mut self) -> &mut PartWriter;
    /// The run's time for a reading of the time-stamp counter.
    fn time(&mut self, ticks: u64) -> u64;
    /// Hears that the process uses a device.
    fn uses(&mut self, _: DeviceId, _: &Device) {}
    /// Hears of the start and the end of the next collective of some kind.
    fn meets(&mut self, _kind: u64, _times: [u64; 2]) {}
    /// The thread with this system id, which was running at `time`.
    fn thread(&mut self, tid: u32, time: u64) -> ThreadId;
}
