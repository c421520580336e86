//! Turns the records of kernels, copies and allocations from rocprofiler-sdk, AMD's profiling library
//! ("the SDK"), into events of the run.

use kymo_store::{
    Allocation, Category, Dispatch, GpuEvent, NameId, Origin, Packet, Transfer, Work,
};
use rustc_hash::FxHashMap;

use super::code::LoadedCode;
use super::machine::Machine;
use super::records::{
    AllocationRecord, CopyRecord, DispatchRecord, ScratchRecord, Timing, TraceHeader,
};
use crate::context::Context;
use crate::events::ProcessEvents;
use crate::payload::{self, Malformed};

/// Far more than a program holds at once.
const MAX_ALLOCATIONS: usize = 1 << 20;

/// The allocations that a process holds, by address. The record of a release says no more than that.
pub type LiveAllocations = FxHashMap<u64, Allocation>;

/// Decodes records of work into one process's `events`.
pub struct WorkDecoder<'a, C> {
    pub machine: &'a mut Machine,
    pub events: &'a mut ProcessEvents,
    pub context: &'a mut C,
}

impl<C: Context> WorkDecoder<'_, C> {
    /// Takes the record of a kernel that has run.
    pub fn add_dispatch(&mut self, record: &[u8], code: &mut LoadedCode) -> Result<(), Malformed> {
        let record: DispatchRecord = payload::read(record)?;
        let (name, kernel) = code.kernel(record.kernel, self.events, self.context.part());
        code.store_once(
            kernel.packet.code_object.into(),
            self.events.process,
            self.machine,
            self.context,
        );
        let dispatch = Dispatch {
            device: self
                .machine
                .device(record.agent, self.context)
                .ok_or(Malformed)?,
            stream: record.header.stream as u32,
            registers: kernel.registers,
            static_shared_bytes: kernel.static_shared_bytes,
            dynamic_shared_bytes: record
                .shared_bytes
                .saturating_sub(kernel.static_shared_bytes),
            local_bytes_per_thread: record.private_bytes,
            packet: Some(Packet {
                id: record.id,
                queue: record.queue as u32,
                ..kernel.packet
            }),
            ..Dispatch::default()
        };
        let work = Work::Dispatch(dispatch.with_sizes(record.threads.map(u64::from), record.block));
        if let Some(event) = self.event(name, work, record.header, record.timing) {
            let counts = &mut self.events.counts;
            if let Some(description) = self.machine.description(record.agent) {
                counts.describe_device(dispatch.device, description);
            }
            counts.add_kernel(record.id, event, true, self.context.part());
        }
        Ok(())
    }

    /// Takes the record of a copy.
    pub fn add_copy(&mut self, record: &[u8]) -> Result<(), Malformed> {
        let record: CopyRecord = payload::read(record)?;
        let destination = self.machine.device(record.destination, self.context);
        let source = self.machine.device(record.source, self.context);
        // Some GPU's engine also copies within the host, and the SDK does not say whose.
        let device = destination
            .or(source)
            .or_else(|| self.machine.first_device(self.context))
            .ok_or(Malformed)?;
        let copy = Transfer {
            device,
            stream: record.header.stream as u32,
            source,
            destination,
            bytes: record.bytes,
            is_pageable: false,
        };
        let name = self
            .context
            .part()
            .name(Category::RocmMemoryCopy, copy.name());
        if let Some(event) = self.event(name, Work::Copy(copy), record.header, record.timing) {
            self.events.counts.add_work(event);
        }
        Ok(())
    }

    /// Takes the record of an allocation or a release, with the SDK's name for that `operation`.
    pub fn add_allocation(
        &mut self,
        record: &[u8],
        operation: &str,
        live: &mut LiveAllocations,
    ) -> Result<(), Malformed> {
        let AllocationRecord {
            header,
            timing,
            agent,
            address,
            bytes,
            ..
        } = payload::read(record)?;
        let is_release = operation.ends_with("_FREE");
        // The SDK also reports an allocation that has failed, with the size that was asked for.
        if address == 0 && !is_release {
            return Ok(());
        }
        let device = self.machine.device(agent, self.context);
        let mut allocation = Allocation {
            device,
            address,
            bytes,
            is_release,
        };
        if is_release {
            if let Some(original) = live.remove(&address) {
                allocation = Allocation {
                    is_release,
                    ..original
                };
            }
        } else if live.len() < MAX_ALLOCATIONS {
            live.insert(address, allocation);
        }
        let category = Category::RocmMemoryAllocation;
        self.events.memory.add(
            allocation,
            self.machine.time(timing.start),
            category,
            self.context.part(),
        );
        self.add_memory_event(category, allocation, header, timing);
        Ok(())
    }

    /// Takes the record of a change in scratch memory, which is what kernels spill their registers to.
    pub fn add_scratch(&mut self, record: &[u8], operation: &str) -> Result<(), Malformed> {
        let ScratchRecord {
            header,
            agent,
            timing,
            ..
        } = payload::read(record)?;
        let allocation = Allocation {
            device: self.machine.device(agent, self.context),
            address: 0,
            bytes: payload::read_at(record, ScratchRecord::BYTES_OFFSET).unwrap_or(0),
            is_release: !operation.ends_with("_ALLOC"),
        };
        self.add_memory_event(Category::RocmScratchMemory, allocation, header, timing);
        Ok(())
    }

    fn add_memory_event(
        &mut self,
        category: Category,
        allocation: Allocation,
        header: TraceHeader,
        timing: Timing,
    ) {
        let name = self
            .context
            .part()
            .name(category, &allocation.name(category));
        if let Some(event) = self.event(name, Work::Allocation(allocation), header, timing) {
            self.events.counts.add_work(event);
        }
    }

    /// Makes the event for some work, or counts it as unfinished if it has no times.
    fn event(
        &mut self,
        name: NameId,
        work: Work,
        header: TraceHeader,
        timing: Timing,
    ) -> Option<GpuEvent> {
        if timing.start == 0 || timing.end < timing.start {
            self.events.unfinished_work += 1;
            return None;
        }
        let start = self.machine.time(timing.start);
        let origin = Origin {
            thread: Some(self.context.thread(timing.tid as u32, start)),
            ..Origin::default()
        };
        Some(GpuEvent {
            name,
            start,
            end: self.machine.time(timing.end),
            correlation: header.correlation,
            origin,
            work,
        })
    }
}
