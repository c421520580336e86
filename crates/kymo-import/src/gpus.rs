//! Keeps the GPUs that an imported file describes, by the file's own ids for them. Each enters the
//! run when it is first used.
//!
//! AMD's files call each CPU and GPU an *agent*.

use std::collections::BTreeMap;

use kymo_store::{Category, Device, DeviceId, Host, PartWriter};

/// The GPUs of one file.
#[derive(Default)]
pub struct Gpus {
    /// Each GPU by the file's id, with its id in the run once it has one.
    described: BTreeMap<u64, (Device, Option<DeviceId>)>,
    /// Whether each [`DeviceId`] is AMD's.
    is_amd: Vec<bool>,
}

/// An agent's number and names, as AMD's files give them.
pub struct Agent<'a> {
    pub node: u64,
    pub vendor: &'a str,
    pub product: &'a str,
    pub architecture: &'a str,
}

impl Agent<'_> {
    /// The run's description of this GPU. `property` looks up its sizes and ids by name.
    pub fn device(&self, property: impl Fn(&str) -> Option<u64>) -> Device {
        let mut device = Device::amd(self.node, self.product, property);
        if !self.vendor.is_empty() && !self.vendor.starts_with("Advanced Micro") {
            device.vendor = self.vendor.into();
        }
        if device.architecture.is_empty() && self.architecture != self.product {
            device.architecture = self.architecture.into();
        }
        device
    }
}

impl Gpus {
    /// Notes that the agent `key` is this GPU.
    pub fn describe(&mut self, key: u64, device: Device) {
        self.described.insert(key, (device, None));
    }

    /// The id of a GPU that has been described, or `None` for any other agent.
    pub fn known(&mut self, key: u64, part: &mut PartWriter) -> Option<DeviceId> {
        let (device, id) = self.described.get_mut(&key)?;
        Some(*id.get_or_insert_with(|| {
            let id = part.device(device.clone());
            self.is_amd.resize(
                self.is_amd.len().max(id.index() + 1),
                device.vendor == Device::AMD,
            );
            id
        }))
    }

    /// The id of an agent that has done a GPU's work, whether or not it has been described.
    pub fn id(&mut self, key: u64, part: &mut PartWriter) -> DeviceId {
        self.id_or(key, part, || Device::amd(key, "", |_| None))
    }

    /// The id of a GPU, which `describe` describes if nothing has yet.
    pub fn id_or(
        &mut self,
        key: u64,
        part: &mut PartWriter,
        describe: impl FnOnce() -> Device,
    ) -> DeviceId {
        self.described
            .entry(key)
            .or_insert_with(|| (describe(), None));
        self.known(key, part).unwrap_or_default()
    }

    /// The id of the first GPU, for work whose GPU the files do not name, such as a copy within the
    /// host.
    pub fn any(&mut self, part: &mut PartWriter) -> DeviceId {
        let first = self.described.keys().next().copied();
        self.id(first.unwrap_or(u32::MAX.into()), part)
    }

    /// The GPU's vendor, as an index into lists such as [`kymo_store::Category::KERNELS`].
    pub fn vendor(&self, id: DeviceId) -> usize {
        self.is_amd[id.index()].into()
    }
}

/// The host that AMD's files describe. `text` looks up each of its properties by their name for it.
pub fn amd_host(text: impl Fn(&str) -> String) -> Host {
    Host {
        name: text("hostname"),
        machine_id: text("machine_id"),
        kernel_release: text("release"),
        kernel_version: text("version"),
        architecture: text("hardware_name"),
        ..Host::default()
    }
}

/// The category of an allocation of ROCm's.
pub fn allocation_category(is_scratch: bool) -> Category {
    if is_scratch {
        Category::RocmScratchMemory
    } else {
        Category::RocmMemoryAllocation
    }
}

/// Whether one of rocprofv3's operations on memory gives it back.
pub fn is_release(operation: &str) -> bool {
    operation.ends_with("_FREE") || operation.ends_with("_RECLAIM")
}
