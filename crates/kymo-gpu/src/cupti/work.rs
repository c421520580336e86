//! Turns CUPTI's records of kernels, copies, allocations and page faults into Kymo's [`Work`], each
//! with the name that it gets in the run. CUPTI is NVIDIA's profiling library.

use kymo_store::{Allocation, Category, Dispatch, NameId, Transfer, Work};

use super::activity::{ActivityRecord, Direction, MemoryKind, MemoryOperation, Paging, Queue};
use super::devices::CudaDevices;
use crate::context::Context;

/// Describes the launch of a kernel.
pub fn kernel(
    record: ActivityRecord,
    devices: &mut CudaDevices,
    context: &mut impl Context,
) -> Work {
    let queue = record.queue();
    Work::Dispatch(Dispatch {
        device: devices.id(queue.ordinal, context),
        stream: queue.stream,
        grid: record.grid(),
        block: record.block(),
        registers: record.registers(),
        static_shared_bytes: record.static_shared_bytes(),
        dynamic_shared_bytes: record.dynamic_shared_bytes(),
        local_bytes_per_thread: record.local_bytes_per_thread(),
        packet: None,
    })
}

/// Describes a copy or a memset.
pub fn copy(
    record: ActivityRecord,
    devices: &mut CudaDevices,
    context: &mut impl Context,
) -> (NameId, Work) {
    let direction = record.direction();
    let work = transfer(
        record.queue(),
        &direction,
        record.copied_bytes(),
        devices,
        context,
    );
    (
        context
            .part()
            .name(Category::CudaMemoryCopy, direction.name),
        work,
    )
}

fn transfer(
    queue: Queue,
    direction: &Direction,
    bytes: u64,
    devices: &mut CudaDevices,
    context: &mut impl Context,
) -> Work {
    let source = direction.source.map(|ordinal| devices.id(ordinal, context));
    let destination = direction
        .destination
        .map(|ordinal| devices.id(ordinal, context));
    Work::Copy(Transfer {
        device: devices.id(queue.ordinal, context),
        stream: queue.stream,
        source,
        destination,
        bytes,
        is_pageable: direction.is_pageable,
    })
}

/// Describes an allocation or a release.
pub fn allocation(
    operation: &MemoryOperation,
    devices: &mut CudaDevices,
    context: &mut impl Context,
) -> (NameId, Allocation) {
    let is_on_device = operation.kind != MemoryKind::Host;
    let allocation = Allocation {
        device: is_on_device.then(|| devices.id(operation.ordinal, context)),
        address: operation.address,
        bytes: operation.bytes,
        is_release: operation.is_release,
    };
    let verb = if operation.is_release {
        "Free"
    } else {
        "Allocate"
    };
    let name = format!("{verb} {} memory", operation.kind.as_str());
    (
        context.part().name(Category::CudaMemoryAllocation, &name),
        allocation,
    )
}

/// Describes a page fault or a migration of unified memory, if the record is of one.
pub fn paging(
    record: ActivityRecord,
    devices: &mut CudaDevices,
    context: &mut impl Context,
) -> Option<(NameId, Work)> {
    let fault = |device| Work::Fault {
        device,
        address: record.fault_address(),
    };
    let (name, work) = match record.paging()? {
        Paging::HostFault => ("CPU page fault".into(), fault(None)),
        Paging::DeviceFault { ordinal } => (
            "GPU page fault".into(),
            fault(Some(devices.id(ordinal, context))),
        ),
        Paging::Migration { direction, cause } => {
            let queue = Queue {
                ordinal: direction.destination.or(direction.source)?,
                stream: 0,
            };
            let work = transfer(queue, &direction, record.copied_bytes(), devices, context);
            (format!("Migration {} ({cause})", direction.name), work)
        }
    };
    Some((
        context.part().name(Category::CudaPageMigration, &name),
        work,
    ))
}
