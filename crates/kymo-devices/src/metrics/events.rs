//! What the thread that polls GPUs tells the recorder's thread that stores the run.

use std::sync::Arc;

use kymo_linux::event_queue::EventQueue;
use kymo_store::{Counter, DeviceId, Gap, Nanos};

/// One thing for the recorder to store.
pub enum DeviceEvent {
    /// One value of a metric.
    Reading {
        /// The metric's name, unit and kind.
        counter: Arc<Counter>,
        /// The GPU that was read.
        device: DeviceId,
        /// When it was read, on the run's clock.
        time: Nanos,
        /// The metric's level, or for a total its increase since the last reading.
        value: f64,
    },
    /// A note for the user on metrics that are missing.
    Gap(Gap),
}

/// The queue through which [`DeviceEvent`]s reach the recorder.
pub type DeviceQueue = EventQueue<DeviceEvent>;
