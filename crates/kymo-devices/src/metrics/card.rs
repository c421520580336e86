//! What the polling thread needs from a graphics card, whichever vendor has made it.

use std::time::Duration;

use kymo_store::Gap;

use super::readings::Metric;

/// The time between two calls of [`Card::tick`]. PCIe's byte counters have 32 bits, which a fast
/// link runs through in 70 ms.
pub const TICK: Duration = Duration::from_millis(25);

/// A GPU whose metrics can be read.
pub trait Card {
    /// The word by which exports name the source of this card's metrics.
    fn category(&self) -> &'static str;

    /// Does what is needed more often than readings are. Returns a gap, if there is one.
    fn tick(&mut self) -> Option<Gap>;

    /// Reads the metrics. Those that keep the driver busy for milliseconds need `with_slow`.
    fn read(&mut self, with_slow: bool) -> Vec<Metric>;
}
