//! Decodes what AMD's kernel driver reports of unified memory: migrations between the host and GPUs,
//! page faults, and *evictions*, in which it stops a GPU's queues in order to move their memory.

use kymo_abi::gpu::rocm_items::ItemKind;
use kymo_store::{Category, GpuEvent, Origin, Transfer, Work};

use super::machine::Machine;
use super::records::{DriverHeader, Migration, PageFault};
use crate::context::Context;
use crate::payload::{self, Malformed};

/// Makes the event for a migration, a page fault or an eviction. `operation` is its name in AMD's SDK.
pub fn event_of(
    kind: ItemKind,
    record: &[u8],
    operation: &str,
    machine: &mut Machine,
    context: &mut impl Context,
) -> Result<GpuEvent, Malformed> {
    let (header, rest) = payload::split::<DriverHeader>(record)?;
    let (name, work) = match kind {
        ItemKind::Migration => {
            let copy = transfer(payload::read(rest)?, machine, context)?;
            let direction = copy.name().trim_start_matches("Memcpy ");
            (
                format!("Migration {direction} ({})", migration_cause(operation)),
                Work::Copy(copy),
            )
        }
        ItemKind::PageFault => {
            let PageFault { agent, address } = payload::read(rest)?;
            (
                "GPU page fault".into(),
                Work::Fault {
                    device: machine.device(agent, context),
                    address,
                },
            )
        }
        _ => {
            let cause = operation
                .rsplit_once("EVICT_")
                .map_or(operation, |(_, cause)| cause);
            let device = machine.device(payload::read(rest)?, context);
            (
                format!("Queue eviction ({cause})"),
                Work::Fault { device, address: 0 },
            )
        }
    };
    let start = machine.time(header.start);
    Ok(GpuEvent {
        name: context.part().name(Category::RocmPageMigration, &name),
        start,
        end: machine.time(header.end).max(start),
        correlation: 0,
        origin: Origin::default(),
        work,
    })
}

fn transfer(
    migration: Migration,
    machine: &mut Machine,
    context: &mut impl Context,
) -> Result<Transfer, Malformed> {
    let source = machine.device(migration.source, context);
    let destination = machine.device(migration.destination, context);
    Ok(Transfer {
        device: destination.or(source).ok_or(Malformed)?,
        stream: 0,
        source,
        destination,
        bytes: migration
            .end_address
            .saturating_sub(migration.start_address),
        is_pageable: false,
    })
}

/// The cause of a migration, in the words that NVIDIA's migrations have.
fn migration_cause(operation: &str) -> &str {
    if operation.ends_with("_PREFETCH") {
        "prefetch"
    } else if operation.ends_with("_EVICTION") {
        "eviction"
    } else if operation.ends_with("PU") {
        // A fault of the CPU or of a GPU.
        "fault"
    } else {
        operation
    }
}
