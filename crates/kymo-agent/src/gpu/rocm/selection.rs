//! Turns the names that the user has chosen into the counters that one GPU counts.
//!
//! For a kernel, the SDK computes its derived counters itself. For a whole device it would compute
//! them from totals since the start, which says nothing about any one interval. So there the
//! hardware's counters are selected, and the recorder is sent the expressions.

use kymo_abi::gpu::hardware::{MAX_COUNTER_NAME, MAX_COUNTERS, Service};
use kymo_abi::gpu::rocm_items::{ItemKind, Problem, UnknownCounter};
use kymo_abi::gpu::rocprofiler::RESOLUTIONS;

use super::catalog::{Catalog, Counter, split_accumulation};
use super::sdk::{self, Sdk, Status, check};
use super::{definitions, items};
use crate::core::text::Text;

/// How deep the SDK's definitions may use each other. Its own go less than half as deep.
const MAX_DEPTH: u32 = 12;

/// Counters in the order in which their values are sent.
#[derive(Clone, Copy)]
pub struct Selection {
    pub counters: [Option<Counter>; MAX_COUNTERS],
    /// The SDK's configuration that counts them, or zero if there are none.
    pub config: u64,
}

impl Selection {
    /// Takes the `chosen` names in order. One that cannot be counted with those before it is a gap.
    pub fn make(sdk: &Sdk, catalog: &mut Catalog, chosen: &[u8], service: Service) -> Self {
        let mut selection = Self {
            counters: [None; MAX_COUNTERS],
            config: 0,
        };
        for (index, name) in chosen.split(|byte| *byte == b',').enumerate() {
            let Some(counter) = catalog.find(name) else {
                report_unknown(catalog, index);
                continue;
            };
            let mut larger = selection;
            let added = if service == Service::DeviceCounting {
                larger.add_inputs(catalog, counter, MAX_DEPTH)
            } else {
                larger.put(index, counter)
            };
            match added.and_then(|()| larger.create_config(sdk, catalog.gpu)) {
                Ok(()) => selection = larger,
                Err(sdk::EXCEEDS_HARDWARE) => {
                    items::report_problem(Problem::CounterDoesNotFit, name)
                }
                Err(status) => items::report(service, Err(status)),
            }
        }
        if service == Service::DeviceCounting {
            selection.send_inputs(catalog.gpu);
        }
        selection
    }

    fn put(&mut self, index: usize, counter: Counter) -> Result<(), Status> {
        *self.counters.get_mut(index).ok_or(sdk::EXCEEDS_HARDWARE)? = Some(counter);
        Ok(())
    }

    /// Adds the hardware's counters from which `counter` is computed.
    fn add_inputs(
        &mut self,
        catalog: &mut Catalog,
        counter: Counter,
        depth_left: u32,
    ) -> Result<(), Status> {
        if counter.expression.is_empty() || split_accumulation(counter.name).is_some() {
            let is_free_or_same =
                |slot: &Option<Counter>| slot.is_none_or(|other| other.name == counter.name);
            let index = self.counters.iter().position(is_free_or_same);
            return self.put(index.ok_or(sdk::EXCEEDS_HARDWARE)?, counter);
        }
        let depth_left = depth_left.checked_sub(1).ok_or(sdk::OUT_OF_RESOURCES)?;
        let name = Text::<{ 8 + 2 * MAX_COUNTER_NAME }>::joined(&[
            &catalog.gpu.to_le_bytes(),
            counter.name,
        ]);
        let name = name.ok_or(sdk::OUT_OF_RESOURCES)?;
        definitions::define(
            ItemKind::CounterDefinition,
            name.as_bytes(),
            counter.expression,
        );

        let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
        let mut words = counter
            .expression
            .split(is_separator)
            .filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let operand = if word == b"accumulate" {
                let level = words.next().unwrap_or_default();
                let resolution = words.next().unwrap_or_default();
                if RESOLUTIONS
                    .iter()
                    .any(|known| known.as_bytes() == resolution)
                {
                    Some(catalog.accumulation(level, resolution)?)
                } else {
                    catalog.find(level)
                }
            } else {
                // Numbers and the names of functions are no counters.
                catalog.find(word)
            };
            if let Some(operand) = operand {
                self.add_inputs(catalog, operand, depth_left)?;
            }
        }
        Ok(())
    }

    fn create_config(&mut self, sdk: &Sdk, gpu: u64) -> Result<(), Status> {
        let (mut ids, mut count) = ([0; MAX_COUNTERS], 0);
        for (id, counter) in ids.iter_mut().zip(self.counters.iter().flatten()) {
            *id = counter.id;
            count += 1;
        }
        // The SDK would extend a configuration that it is given.
        self.config = 0;
        // SAFETY: `ids` has that many, and the call fills only `config`.
        check(unsafe {
            (sdk.create_counter_config)(gpu, ids.as_mut_ptr(), count, &mut self.config)
        })
    }

    fn send_inputs(&self, gpu: u64) {
        let mut names = Text::<{ MAX_COUNTERS * (MAX_COUNTER_NAME + 2) }>::EMPTY;
        let mut constants = 0;
        for (index, counter) in self.counters.iter().flatten().enumerate() {
            names.push_field(counter.name, MAX_COUNTER_NAME);
            constants |= u64::from(counter.is_constant) << index;
        }
        let words = [gpu, constants].map(u64::to_le_bytes);
        definitions::define(
            ItemKind::DeviceInputs,
            words.as_flattened(),
            names.as_bytes(),
        );
    }
}

fn report_unknown(catalog: &Catalog, index: usize) {
    let mut known = Text::<30_000>::EMPTY;
    for (_, name) in catalog.names() {
        known.push_field(name, MAX_COUNTER_NAME);
    }
    items::send_record(
        &UnknownCounter {
            index: index as u64,
        },
        known.as_bytes(),
    );
}
