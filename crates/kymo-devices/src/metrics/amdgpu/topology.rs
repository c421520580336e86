//! Finds AMD's GPUs in sysfs, and those of them that a program may use.
//!
//! ROCm sees a GPU for each *node* of the driver's topology that has compute units. A card may be
//! split into several such GPUs, its *partitions*, which share one set of metrics.

use std::path::{Path, PathBuf};

use kymo_store::Device;

use super::sysfs::{numbered_entries, read_text};

/// AMD's PCI vendor id.
const VENDOR: &str = "0x1002";

/// One GPU as ROCm sees it: a whole card, or a partition of one.
pub struct AmdGpu {
    pub device: Device,
    /// The folder of its card in sysfs.
    pub card_folder: PathBuf,
    /// The GPU's id in KFD, AMD's compute driver. In KFD's folder for each process, the names of
    /// this GPU's files end in it.
    pub kfd_id: Option<String>,
    /// The name by which `ROCR_VISIBLE_DEVICES` can choose it, such as `GPU-00c0ffee00c0ffee`.
    unique_name: Option<String>,
}

fn is_amd_card(folder: &Path) -> bool {
    read_text(folder.join("vendor")).as_deref() == Some(VENDOR)
}

fn product_name(card_folder: &Path) -> String {
    read_text(card_folder.join("product_name")).unwrap_or_default()
}

/// The number on the line `key number` of a node's `properties`.
fn find_property(properties: &str, key: &str) -> Option<u64> {
    properties.lines().find_map(|line| {
        let value = line.strip_prefix(key)?.strip_prefix(' ')?;
        value.trim().parse().ok()
    })
}

/// All of AMD's GPUs under `sysfs`, in the order in which ROCm numbers them.
pub fn find_all(sysfs: &Path) -> Vec<AmdGpu> {
    let mut drm = sysfs.join("class/drm");
    if !drm.is_dir() {
        // A saved copy of sysfs may hold only the cards, without the folders above them.
        drm = sysfs.into();
    }
    let cards = numbered_entries(&drm, "card").into_iter();
    let cards = cards.map(|(_, folder)| folder.join("device"));
    let cards = Vec::from_iter(cards.filter(|folder| is_amd_card(folder)));

    let nodes = numbered_entries(&sysfs.join("class/kfd/kfd/topology/nodes"), "");
    if nodes.is_empty() {
        return (0..)
            .zip(cards)
            .map(|(index, card)| gpu_without_node(index, card))
            .collect();
    }
    let mut gpus = Vec::new();
    for (node, node_folder) in nodes {
        // A node that a cgroup hides has no properties, and a CPU's has no SIMDs.
        let properties = read_text(node_folder.join("properties")).unwrap_or_default();
        let property = |key: &str| match key {
            Device::NODE => Some(node),
            _ => find_property(&properties, key),
        };
        if property("simd_count").unwrap_or(0) == 0 {
            continue;
        }

        let mut candidates = Vec::new();
        if let Some(minor) = property("drm_render_minor") {
            candidates.push(drm.join(format!("renderD{minor}/device")));
        }
        // A partition's PCI address is its card's, with another function number after the dot.
        if let Some((slot, _)) = Device::amd(node, "", property).uuid.rsplit_once('.') {
            candidates.push(sysfs.join(format!("bus/pci/devices/{slot}.0")));
        }
        candidates.extend(cards.get(gpus.len()).cloned());
        let card = candidates.into_iter().find(|folder| is_amd_card(folder));

        let kfd_id = read_text(node_folder.join("gpu_id"));
        let card_folder = card
            .and_then(|card| card.canonicalize().ok())
            .unwrap_or(node_folder);
        gpus.push(AmdGpu {
            device: Device::amd(node, &product_name(&card_folder), property),
            card_folder,
            kfd_id,
            unique_name: property("unique_id").map(|id| format!("GPU-{id:016x}")),
        });
    }
    gpus
}

/// Describes a card on a machine where the driver shows no topology.
fn gpu_without_node(index: u64, card_folder: PathBuf) -> AmdGpu {
    AmdGpu {
        device: Device::amd(index, &product_name(&card_folder), |_| None),
        card_folder,
        kfd_id: None,
        unique_name: None,
    }
}

/// The `gpus` that a process with this environment sees, in its order. ROCm's base runtime, ROCr,
/// chooses first, and HIP chooses among those.
pub fn visible(mut gpus: Vec<AmdGpu>, variable: impl Fn(&str) -> Option<String>) -> Vec<AmdGpu> {
    if let Some(list) = variable("ROCR_VISIBLE_DEVICES") {
        gpus = pick(gpus, &list);
    }
    let unless_empty = |name| variable(name).filter(|list| !list.is_empty());
    let of_hip =
        unless_empty("HIP_VISIBLE_DEVICES").or_else(|| unless_empty("CUDA_VISIBLE_DEVICES"));
    if let Some(list) = of_hip {
        gpus = pick(gpus, &list);
    }
    gpus
}

/// The GPUs that a list of indexes and unique names chooses, up to its first entry that names none.
fn pick(gpus: Vec<AmdGpu>, list: &str) -> Vec<AmdGpu> {
    let mut remaining = Vec::from_iter(gpus.into_iter().map(Some));
    let mut picked = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let is_named = |slot: &Option<AmdGpu>| {
            let name = slot.as_ref().and_then(|gpu| gpu.unique_name.as_ref());
            name.is_some_and(|name| name.eq_ignore_ascii_case(entry))
        };
        let index = entry
            .parse()
            .ok()
            .or_else(|| remaining.iter().position(is_named));
        match index.and_then(|index| remaining.get_mut(index)?.take()) {
            Some(gpu) => picked.push(gpu),
            None => break,
        }
    }
    picked
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::amdgpu::sysfs::stand_in;

    /// Which of four GPUs a process with this `environment` sees.
    fn seen(environment: &[(&str, &str)]) -> Vec<String> {
        let gpus = ["a", "b", "c", "d"].map(|name| AmdGpu {
            unique_name: Some(format!("GPU-{name}")),
            ..gpu_without_node(0, name.into())
        });
        let variable = |wanted: &str| {
            let (_, value) = environment.iter().find(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        };
        let gpus = visible(gpus.into(), variable);
        Vec::from_iter(gpus.iter().map(|gpu| gpu.card_folder.display().to_string()))
    }

    #[test]
    fn hip_chooses_among_the_gpus_that_rocr_has_chosen() {
        let both = [
            ("ROCR_VISIBLE_DEVICES", "3, gpu-B,0"),
            ("HIP_VISIBLE_DEVICES", "1,0"),
        ];
        assert_eq!(seen(&both), ["b", "d"]);
    }

    #[test]
    fn a_list_ends_at_an_entry_that_is_unknown_or_repeated() {
        assert_eq!(seen(&[("HIP_VISIBLE_DEVICES", "2,9,1")]), ["c"]);
        assert_eq!(seen(&[("CUDA_VISIBLE_DEVICES", "1,1,2")]), ["b"]);
    }

    #[test]
    fn an_empty_list_hides_all_gpus_from_rocr_and_none_from_hip() {
        assert!(seen(&[("ROCR_VISIBLE_DEVICES", "")]).is_empty());
        assert_eq!(seen(&[("HIP_VISIBLE_DEVICES", "")]).len(), 4);
    }

    #[test]
    fn partitions_are_gpus_of_their_own_that_share_a_cards_folder() {
        // Location 0x500 is bus 5, and 0x501 is its function 1.
        let sysfs = stand_in(&[
            ("class/kfd/kfd/topology/nodes/0/properties", "simd_count 0"),
            (
                "class/kfd/kfd/topology/nodes/10/properties",
                "simd_count 152\nlocation_id 1281",
            ),
            (
                "class/kfd/kfd/topology/nodes/2/properties",
                "simd_count 152\nlocation_id 1280",
            ),
            ("bus/pci/devices/0000:05:00.0/vendor", "0x1002\n"),
            ("bus/pci/devices/0000:05:00.0/product_name", "MI300X\n\0\0"),
        ]);
        let gpus = find_all(sysfs.path());
        let uuids = Vec::from_iter(gpus.iter().map(|gpu| gpu.device.uuid.as_str()));
        assert_eq!(uuids, ["0000:05:00.0", "0000:05:00.1"]);
        assert_eq!(gpus[0].card_folder, gpus[1].card_folder);
        assert_eq!(gpus[1].device.name, "MI300X");
    }
}
