//! What the driver tells of unified memory.

use kymo_abi::rocprofiler::Item;
use kymo_store::*;

use super::{Record, Rocm};
use crate::Context;
use crate::events::Events;

/// The end of an operation's name, and the cause in the words that NVIDIA's migrations have.
const CAUSES: [(&str, &str); 3] = [
    ("_PREFETCH", "prefetch"),
    ("_EVICTION", "eviction"),
    ("PU", "fault"),
];

impl Rocm {
    pub(super) fn paging(
        &mut self,
        item: Item,
        record: Record,
        operation: &str,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let [start, end] = record.longs(16)?.map(|it| self.time(it));
        let (name, work) = match item {
            Item::Migration => self.migration(record, operation, context)?,
            Item::PageFault => {
                let [agent, address] = record.longs(40)?;
                (
                    "GPU page fault".into(),
                    Work::Fault {
                        device: self.device(agent, context),
                        address,
                    },
                )
            }
            _ => {
                let cause = operation.rsplit_once("EVICT_").map_or(operation, |it| it.1);
                let device = self.device(record.long(40)?, context);
                (
                    format!("Queue eviction ({cause})"),
                    Work::Fault { device, address: 0 },
                )
            }
        };
        let name = context.part().name(Category::RocmPageMigration, &name);
        let (end, origin) = (end.max(start), Origin::default());
        events.work(
            GpuEvent {
                name,
                start: Nanos(start),
                end: Nanos(end),
                correlation: 0,
                origin,
                work,
            },
            context.part(),
        );
        Some(())
    }

    fn migration(
        &mut self,
        record: Record,
        operation: &str,
        context: &mut impl Context,
    ) -> Option<(String, Work)> {
        let [first, past, from, to] = record.longs(40)?;
        let [source, destination] = [from, to].map(|it| self.device(it, context));
        let copy = Transfer {
            device: destination.or(source)?,
            stream: 0,
            source,
            destination,
            bytes: past.saturating_sub(first),
            is_pageable: false,
        };
        let cause = CAUSES
            .iter()
            .find(|it| operation.ends_with(it.0))
            .map_or(operation, |it| it.1);
        let direction = copy.name().trim_start_matches("Memcpy ");
        Some((format!("Migration {direction} ({cause})"), Work::Copy(copy)))
    }
}
