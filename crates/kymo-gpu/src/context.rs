//! The decoder's view of the recorder, which is the `kymo` process that stores a run.

use kymo_store::{Device, DeviceId, Nanos, PartWriter, ThreadId, Ticks};

/// What a decoder needs from the recorder in order to store one process's GPU events.
pub trait Context {
    /// The writer of the recorder's part of the run, where definitions and events go.
    fn part(&mut self) -> &mut PartWriter;

    /// The run's time for a reading of the CPU's time-stamp counter.
    fn time(&mut self, ticks: Ticks) -> Nanos;

    /// Tells the recorder that the process has begun to use a device, so that it can poll its metrics.
    fn uses(&mut self, _id: DeviceId, _device: &Device) {}

    /// The thread that had the system's id `tid` at `time`.
    fn thread(&mut self, tid: u32, time: Nanos) -> ThreadId;
}
