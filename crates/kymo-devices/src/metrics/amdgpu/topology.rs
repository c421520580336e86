//! Finds AMD's GPUs in sysfs, and those of them that a program may use.

use std::path::{Path, PathBuf};

use kymo_store::Device;

use super::text;
use kymo_linux::host;
use kymo_linux::proc;

pub struct Gpu {
    pub device: Device,
    /// That of its card, which partitions share.
    pub folder: PathBuf,
    /// What the names of its files in the folders of processes end with.
    pub driver_id: Option<String>,
    /// As ROCR_VISIBLE_DEVICES writes it.
    unique_name: Option<String>,
}

fn is_card(folder: &Path) -> bool {
    text(folder.join("vendor")).is_some_and(|it| it == "0x1002")
}

/// The entries that are `prefix` and a number, in that number's order.
fn numbered(folder: &Path, prefix: &str) -> Vec<(u64, PathBuf)> {
    let names = proc::names_in(folder).into_iter();
    let mut all = Vec::from_iter(
        names.filter_map(|it| Some((it.strip_prefix(prefix)?.parse().ok()?, folder.join(it)))),
    );
    all.sort();
    all
}

/// In the order of ROCm's runtimes.
pub fn all() -> Vec<Gpu> {
    let sysfs = host::sysfs();
    let drm = Some(sysfs.join("class/drm"))
        .filter(|it| it.is_dir())
        .unwrap_or(sysfs.clone());
    let cards = numbered(&drm, "card")
        .into_iter()
        .map(|(_, it)| it.join("device"));
    let cards = Vec::from_iter(cards.filter(|it| is_card(it)));
    let product = |folder: &Path| text(folder.join("product_name")).unwrap_or_default();
    let nodes = numbered(&sysfs.join("class/kfd/kfd/topology/nodes"), "");
    if nodes.is_empty() {
        let describe = |(index, folder): (u64, PathBuf)| Gpu {
            device: Device::amd(index, &product(&folder), |_| None),
            folder,
            driver_id: None,
            unique_name: None,
        };
        return (0..).zip(cards).map(describe).collect();
    }
    let mut gpus = Vec::new();
    for (node, path) in nodes {
        // Those that a cgroup hides have none.
        let properties = text(path.join("properties")).unwrap_or_default();
        let property = |key: &str| match key {
            Device::NODE => Some(node),
            _ => properties.lines().find_map(|it| {
                it.strip_prefix(key)?
                    .strip_prefix(' ')?
                    .trim()
                    .parse::<u64>()
                    .ok()
            }),
        };
        if property("simd_count").unwrap_or(0) == 0 {
            continue;
        }
        // A partition's address is its card's, with another function.
        let address = Device::amd(node, "", property).uuid;
        let card = address
            .rsplit_once('.')
            .map(|(it, _)| sysfs.join(format!("bus/pci/devices/{it}.0")));
        let render = property("drm_render_minor").map(|it| drm.join(format!("renderD{it}/device")));
        let folder = [render, card, cards.get(gpus.len()).cloned()]
            .into_iter()
            .flatten()
            .find(|it| is_card(it));
        let driver_id = text(path.join("gpu_id"));
        let folder = folder.and_then(|it| it.canonicalize().ok()).unwrap_or(path);
        let unique_name = property("unique_id").map(|it| format!("GPU-{it:016x}"));
        gpus.push(Gpu {
            device: Device::amd(node, &product(&folder), property),
            folder,
            driver_id,
            unique_name,
        });
    }
    gpus
}

/// HIP chooses among those that ROCr has chosen. Both stop at the first entry that names nothing.
pub fn visible(mut gpus: Vec<Gpu>, variable: impl Fn(&str) -> Option<String>) -> Vec<Gpu> {
    let of_hip = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
        .into_iter()
        .find_map(|name| variable(name).filter(|it| !it.is_empty()));
    for list in [variable("ROCR_VISIBLE_DEVICES"), of_hip]
        .into_iter()
        .flatten()
    {
        let mut offered = Vec::from_iter(gpus.into_iter().map(Some));
        let take = |entry: &str| {
            let is_named = |it: &Option<Gpu>| {
                it.as_ref()
                    .and_then(|it| it.unique_name.as_ref())
                    .is_some_and(|it| it.eq_ignore_ascii_case(entry))
            };
            let index = entry
                .parse()
                .ok()
                .or_else(|| offered.iter().position(is_named))?;
            offered.get_mut(index)?.take()
        };
        gpus = list.split(',').map(str::trim).map_while(take).collect();
    }
    gpus
}
