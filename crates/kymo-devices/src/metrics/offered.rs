//! Says which GPUs and metrics this machine has, without recording anything.

use kymo_linux::host;
use kymo_store::Device;
use nvml_wrapper::Nvml;

use super::amdgpu::card::AmdCard;
use super::amdgpu::topology;
use super::card::Card;
use super::nvml::NvidiaCard;

/// The name of each metric of each GPU of this machine. Returns `None` if no driver answers.
pub fn offered_metrics() -> Option<Vec<String>> {
    let nvml = Nvml::init().ok();
    let mut cards = Vec::<Box<dyn Card>>::new();
    if let Some(nvml) = &nvml {
        for index in 0..nvml.device_count().ok()? {
            cards.push(Box::new(NvidiaCard::new(nvml.device_by_index(index).ok()?)));
        }
    }
    let sysfs = host::sysfs();
    for gpu in topology::find_all(&sysfs) {
        cards.push(Box::new(AmdCard::new(&sysfs, gpu.card_folder)));
    }
    if nvml.is_none() && cards.is_empty() {
        return None;
    }
    let metrics = cards.iter_mut().flat_map(|card| card.read(true));
    Some(metrics.map(|metric| metric.name).collect())
}

/// This machine's AMD GPUs, in the order in which ROCm numbers them.
pub fn amd_gpus() -> Vec<Device> {
    let gpus = topology::find_all(&host::sysfs());
    gpus.into_iter().map(|gpu| gpu.device).collect()
}
