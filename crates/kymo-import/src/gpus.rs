//! The GPUs that a file describes, by its own ids for them. Each enters the run when first used.

use std::collections::BTreeMap;

use kymo_store::{Device, DeviceId, PartWriter};

#[derive(Default)]
pub struct Gpus {
    described: BTreeMap<u64, (Device, Option<DeviceId>)>,
    /// By [`DeviceId`].
    is_amd: Vec<bool>,
}

/// What AMD's files say of an agent, in their three names for it.
pub struct Agent<'a> {
    pub node: u64,
    pub vendor: &'a str,
    pub product: &'a str,
    pub architecture: &'a str,
}

impl Agent<'_> {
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
    pub fn describe(&mut self, key: u64, device: Device) {
        self.described.insert(key, (device, None));
    }

    /// `None` for an agent that is not known to be a GPU.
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

    /// For an agent that has done a GPU's work, whether or not it is described.
    pub fn id(&mut self, key: u64, part: &mut PartWriter) -> DeviceId {
        self.id_or(key, part, || Device::amd(key, "", |_| None))
    }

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

    /// Some GPU's engine also copies within the host, and the files do not say whose.
    pub fn any(&mut self, part: &mut PartWriter) -> DeviceId {
        let first = self.described.keys().next().copied();
        self.id(first.unwrap_or(u32::MAX.into()), part)
    }

    /// An index into lists such as [`kymo_store::Category::KERNELS`].
    pub fn vendor(&self, id: DeviceId) -> usize {
        self.is_amd[id.index()].into()
    }
}
