//! What the thread that polls GPUs tells the thread that stores the run.

use std::sync::Arc;

use kymo_store::{Counter, DeviceId};

pub enum DeviceEvent {
    Reading {
        counter: Arc<Counter>,
        device: DeviceId,
        time: u64,
        value: f64,
    },
    Gap(String),
}

pub type DeviceQueue = kymo_linux::event_queue::EventQueue<DeviceEvent>;
