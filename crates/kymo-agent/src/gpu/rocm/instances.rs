//! Sends a counter's value for each instance of its block, which some derived counters need.

use kymo_abi::gpu::rocm_items::ItemKind;
use kymo_abi::gpu::rocprofiler::DIMENSIONS;

use super::items;
use super::sdk::{Count, Sdk};
use crate::core::text::Text;

const BATCH_BYTES: usize = 8 << 10;

/// The values of one dispatch or reading that are yet to be sent.
pub struct Instances {
    /// The dispatch or the GPU.
    key: u64,
    batch: Text<BATCH_BYTES>,
}

impl Instances {
    pub fn new(key: u64) -> Self {
        Self {
            key,
            batch: Text::EMPTY,
        }
    }

    pub fn add(&mut self, sdk: &Sdk, counter: u8, count: &Count) {
        if self.batch.as_bytes().len() + 32 > BATCH_BYTES {
            self.send();
        }
        if self.batch.as_bytes().is_empty() {
            self.batch.push(&self.key.to_le_bytes());
        }
        for dimension in 1..=DIMENSIONS.len() as u64 {
            let mut index = 0;
            // SAFETY: it fills only `index`.
            unsafe { (sdk.query_record_dimension_position)(count.instance, dimension, &mut index) };
            self.batch.push(&[index as u8]);
        }
        self.batch.push(&[counter]);
        self.batch.push(&count.value.to_le_bytes());
    }

    pub fn send(&mut self) {
        if !self.batch.as_bytes().is_empty() {
            items::send(ItemKind::Instances, self.batch.as_bytes(), &[]);
            self.batch = Text::EMPTY;
        }
    }
}
