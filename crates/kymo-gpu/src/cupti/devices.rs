//! The NVIDIA GPUs of one process, which knows each by a small number, its *ordinal*.
//!
//! CUPTI (NVIDIA's profiling library) describes every visible device. Only those that the process uses
//! are stored, and a device's description may come before or after its first use.

use kymo_store::{Device, DeviceId, Gap};
use rustc_hash::FxHashMap;

use super::activity::ActivityRecord;
use super::strings::StringTable;
use crate::context::Context;

/// Turns a process's ordinals into the run's ids of devices.
#[derive(Default)]
pub struct CudaDevices {
    described: FxHashMap<u32, Device>,
    /// The devices in use. One that has not been described may have no id yet.
    used: FxHashMap<u32, Option<DeviceId>>,
}

impl CudaDevices {
    /// Takes a record of the kind `DEVICE`.
    pub fn describe(
        &mut self,
        record: ActivityRecord,
        strings: &StringTable,
        context: &mut impl Context,
    ) {
        // A hidden device's ordinal may be that of a visible one.
        if record.is_hidden_device() {
            return;
        }
        let name = strings.get(record.name_address()).unwrap_or_default();
        let mut device = nvidia_device(record.device_uuid(), name);
        for (property, value) in Device::NVIDIA_PROPERTIES
            .into_iter()
            .zip(record.device_properties())
        {
            device.properties.insert(property.into(), value);
        }
        let ordinal = record.device_ordinal();
        self.described.insert(ordinal, device);
        if self.used.contains_key(&ordinal) {
            self.start_using(ordinal, context);
        }
    }

    /// What CUPTI has said of a device.
    pub fn description(&self, ordinal: u32) -> Option<&Device> {
        self.described.get(&ordinal)
    }

    /// Notes that the process uses a device, and stores that as soon as it is described.
    pub fn start_using(
        &mut self,
        ordinal: u32,
        context: &mut impl Context,
    ) -> &mut Option<DeviceId> {
        let id = self.used.entry(ordinal).or_default();
        if id.is_none()
            && let Some(device) = self.described.get(&ordinal)
        {
            let id = *id.insert(context.part().device(device.clone()));
            context.uses(id, device);
        }
        id
    }

    /// The id of a device that has work. That cannot wait for a description, so one is made up if need be.
    pub fn id(&mut self, ordinal: u32, context: &mut impl Context) -> DeviceId {
        *self.start_using(ordinal, context).get_or_insert_with(|| {
            let text =
                format!("CUPTI did not describe GPU {ordinal}, so it is known only by that number");
            let part = context.part();
            part.add_gap(Gap::new("gpu_undescribed", text));
            part.device(nvidia_device(format!("ordinal-{ordinal}"), "GPU"))
        })
    }
}

fn nvidia_device(uuid: String, name: &str) -> Device {
    Device {
        uuid,
        vendor: "NVIDIA".into(),
        name: name.into(),
        ..Device::default()
    }
}
