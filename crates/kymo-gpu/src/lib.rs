//! Vendors' records in, the event model out. It needs no GPU, so captured records replay anywhere.

pub mod capture;
mod cupti;
mod launches;

pub use cupti::CuptiDecoder;
use kymo_store::{PartWriter, ThreadId};

/// What a decoder needs from the recorder of one process.
pub trait Context {
    /// Where definitions and events go.
    fn part(&mut self) -> &mut PartWriter;
    /// The run's time for a reading of the time-stamp counter.
    fn time(&mut self, ticks: u64) -> u64;
    /// The thread with this system id, which was running at `time`.
    fn thread(&mut self, tid: u32, time: u64) -> ThreadId;
}
