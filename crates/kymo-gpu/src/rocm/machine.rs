//! The GPUs and the clock of rocprofiler-sdk, AMD's profiling library ("the SDK"), in the run's terms.
//!
//! The SDK calls each CPU and GPU an *agent*, and its records name them by a handle. Only the GPUs that a
//! process uses are stored.

use kymo_store::{Device, DeviceId, Nanos};
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::payload;

// Offsets in `rocprofiler_agent_v0_t`.
const HANDLE: usize = 8;
const TYPE: usize = 16;
/// `ROCPROFILER_AGENT_TYPE_GPU`
const GPU: u32 = 2;

struct Gpu {
    device: Device,
    /// Given at the first use.
    id: Option<DeviceId>,
}

/// What one process's SDK has said of the machine.
#[derive(Default)]
pub struct Machine {
    /// What turns the SDK's times into the run's, when it is added modulo 2^64.
    clock_offset: u64,
    gpus: FxHashMap<u64, Gpu>,
}

impl Machine {
    /// Relates the two clocks, given one instant on both.
    pub fn set_clock(&mut self, sdk_time: u64, run_time: Nanos) {
        self.clock_offset = run_time.0.wrapping_sub(sdk_time);
    }

    /// The run's time for one on the SDK's clock.
    pub fn time(&self, sdk_time: u64) -> Nanos {
        Nanos(sdk_time.wrapping_add(self.clock_offset))
    }

    /// Takes the SDK's record of an agent, and keeps it if that is a GPU.
    pub fn add_agent(&mut self, record: &[u8], product: &str) {
        if payload::read_at(record, TYPE) == Ok(GPU)
            && let Ok(handle) = payload::read_at(record, HANDLE)
        {
            let node = property(record, Device::NODE).unwrap_or(0);
            let device = Device::amd(node, product, |name: &str| property(record, name));
            self.gpus.insert(handle, Gpu { device, id: None });
        }
    }

    /// What the SDK has said of a GPU.
    pub fn description(&self, agent: u64) -> Option<&Device> {
        self.gpus.get(&agent).map(|gpu| &gpu.device)
    }

    /// The run's id for an agent that is in use, or `None` for the host.
    pub fn device(&mut self, agent: u64, context: &mut impl Context) -> Option<DeviceId> {
        let Gpu { device, id } = self.gpus.get_mut(&agent)?;
        Some(*id.get_or_insert_with(|| {
            let id = context.part().device(device.clone());
            context.uses(id, device);
            id
        }))
    }

    /// The GPU with the lowest handle, for work of which the SDK does not say where it ran.
    pub fn first_device(&mut self, context: &mut impl Context) -> Option<DeviceId> {
        self.device(*self.gpus.keys().min()?, context)
    }
}

/// The field of an agent's record that has this name in the SDK's header.
fn property(record: &[u8], name: &str) -> Option<u64> {
    let u16_at = |offset| payload::read_at::<u16>(record, offset).ok().map(u64::from);
    let u32_at = |offset| payload::read_at::<u32>(record, offset).ok().map(u64::from);
    match name {
        "simd_count" => u32_at(24),
        "max_waves_per_simd" => u32_at(48),
        "lds_size_in_kb" => u32_at(52),
        "wave_front_size" => u32_at(64),
        "num_xcc" => u32_at(68),
        "array_count" => u32_at(76),
        "simd_arrays_per_engine" => u32_at(84),
        "simd_per_cu" => u32_at(92),
        "gfx_target_version" => u32_at(100),
        "vendor_id" => u16_at(104),
        "device_id" => u16_at(106),
        "location_id" => u32_at(108),
        "domain" => u32_at(112),
        "drm_render_minor" => u32_at(116),
        Device::NODE => u32_at(280),
        _ => None,
    }
}
