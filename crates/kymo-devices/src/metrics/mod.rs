//! GPU metrics, such as load, power, clocks and link traffic, which the drivers keep anyway.
//!
//! The [`DeviceMonitor`] polls NVIDIA's through its library NVML, and AMD's through the files of
//! its driver, amdgpu. Both vendors' metrics get the same names.

mod amdgpu;
mod card;
mod events;
mod monitor;
mod nvml;
pub(crate) mod offered;
mod pcie_traffic;
mod polling;
mod readings;

pub use events::{DeviceEvent, DeviceQueue};
pub use monitor::DeviceMonitor;
pub use offered::offered_metrics;
