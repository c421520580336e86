//! Remembers which hardware counters have been set up on each AMD GPU, and sends their values to
//! the recorder.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use kymo_abi::gpu::hardware::{MAX_COUNTERS, Service};
use kymo_abi::gpu::rocm_items::ItemKind;

use super::agents::MAX_GPUS;
use super::catalog::Catalog;
use super::instances::Instances;
use super::items;
use super::sdk::{Count, Sdk, Status};
use super::selection::Selection;
use crate::core::config;
use crate::core::text::Text;

/// What one GPU counts. It is filled before the SDK calls back.
pub struct Choice {
    pub gpu: AtomicU64,
    pub config: AtomicU64,
    /// Each counter's [`key`], or zero if the GPU lacks it.
    pub counters: [AtomicU32; MAX_COUNTERS],
}

pub static CHOICES: [Choice; MAX_GPUS] = [const {
    let counters = [const { AtomicU32::new(0) }; MAX_COUNTERS];
    Choice {
        gpu: AtomicU64::new(0),
        config: AtomicU64::new(0),
        counters,
    }
}; MAX_GPUS];

/// What tells a GPU's counters apart, and is never zero. ROCm 7.2 has the GPU in the high bits of
/// an id, and those of a value's counter need not agree with those of the counter that was asked
/// for.
pub fn key(id: u64) -> u32 {
    u32::from(id as u16) + 1
}

/// The chosen counters' names, between commas. The two ways of counting exclude each other.
pub fn chosen() -> &'static [u8] {
    config::settings()
        .dispatch_counters
        .or(config::settings().device_counters)
        .unwrap_or_default()
}

/// The choices of the GPUs that count anything.
pub fn choices() -> impl Iterator<Item = &'static Choice> {
    CHOICES.iter().filter(|choice| choice.config() != 0)
}

impl Choice {
    pub fn make(&self, sdk: &'static Sdk, gpu: u64, service: Service) -> Result<(), Status> {
        let selection = Selection::make(sdk, &mut Catalog::of(sdk, gpu)?, chosen(), service);
        for (slot, counter) in self.counters.iter().zip(selection.counters) {
            slot.store(counter.map_or(0, |counter| key(counter.id)), Relaxed);
        }
        self.gpu.store(gpu, Relaxed);
        self.config.store(selection.config, Relaxed);
        Ok(())
    }

    pub fn gpu(&self) -> u64 {
        self.gpu.load(Relaxed)
    }

    /// The SDK's configuration for these counters.
    pub fn config(&self) -> u64 {
        self.config.load(Relaxed)
    }

    /// The place among the GPU's counters of the one that has counted `count`.
    pub fn index_of(&self, sdk: &Sdk, count: &Count) -> Option<usize> {
        let mut id = 0;
        // SAFETY: it fills only `id`.
        let status = unsafe { (sdk.query_record_counter_id)(count.instance, &mut id) };
        self.counters
            .iter()
            .position(|slot| slot.load(Relaxed) == key(id))
            .filter(|_| status == 0)
    }

    /// Sends any `instances`, and then an item of `head` and each counter's sum over its instances.
    pub fn send<'a>(
        &self,
        sdk: &Sdk,
        item: ItemKind,
        head: &[u64],
        counts: impl Iterator<Item = &'a Count>,
        mut instances: Option<Instances>,
    ) {
        let mut sums = [None; MAX_COUNTERS];
        for count in counts {
            let Some(index) = self.index_of(sdk, count) else {
                continue;
            };
            if let Some(sum) = sums.get_mut(index) {
                *sum = Some(sum.unwrap_or(0.0) + count.value);
            }
            if let Some(instances) = &mut instances {
                instances.add(sdk, index as u8, count);
            }
        }
        if let Some(instances) = &mut instances {
            instances.send();
        }
        let mut record = Text::<{ 8 * (MAX_COUNTERS + 4) }>::EMPTY;
        let values = sums.map(|sum| sum.unwrap_or(f64::NAN).to_bits());
        for word in head.iter().chain(&values) {
            record.push(&word.to_le_bytes());
        }
        items::send(item, record.as_bytes(), &[]);
    }
}
