//! Dispatches, copies and allocations.

use kymo_store::*;

use super::{Record, Rocm};
use crate::Context;
use crate::events::Events;

/// Far more than a program holds at once.
const MAX_ALLOCATIONS: usize = 1 << 20;

impl Rocm {
    /// `None` for one that has no times.
    fn event(
        &self,
        (name, work): (NameId, Work),
        [correlation, tid, start, end]: [u64; 4],
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<GpuEvent> {
        if start == 0 || end < start {
            events.unfinished += 1;
            return None;
        }
        let (start, end) = (self.time(start), self.time(end));
        let origin = Origin {
            thread: Some(context.thread(tid as u32, start)),
            ..Origin::default()
        };
        Some(GpuEvent {
            name,
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            origin,
            work,
        })
    }

    pub(super) fn dispatch(
        &mut self,
        record: Record,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        // The agent makes the stream the external correlation id.
        let [
            correlation,
            stream,
            tid,
            start,
            end,
            _,
            agent,
            queue,
            kernel,
            id,
        ] = record.longs(16)?;
        let ([private, shared], threads) = (record.words(96)?, record.words(116)?.map(u64::from));
        let (name, symbol, registers) =
            self.code
                .kernel(kernel, &mut events.collectives, context.part());
        self.use_code(registers.code_object.into(), context);
        let dispatch = Dispatch {
            device: self.device(agent, context)?,
            stream: stream as u32,
            dynamic_shared_bytes: shared.saturating_sub(symbol.static_shared_bytes),
            local_bytes_per_thread: private,
            packet: Some(Packet {
                id,
                queue: queue as u32,
                ..registers
            }),
            ..symbol
        };
        let work = Work::Dispatch(dispatch.with_sizes(threads, record.words(104)?));
        if let Some(event) = self.event(
            (name, work),
            [correlation, tid, start, end],
            events,
            context,
        ) {
            events
                .counts
                .describe(dispatch.device, self.gpus.get(&agent).map(|it| &it.0));
            events.counts.add(Some(id), event, true, context.part());
        }
        Some(())
    }

    pub(super) fn copy(
        &mut self,
        record: Record,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let [correlation, stream, tid, start, end, to, from, bytes] = record.longs(16)?;
        let [destination, source] = [to, from].map(|it| self.device(it, context));
        // Some GPU's engine also copies within the host, and the SDK does not say whose.
        let device = destination
            .or(source)
            .or_else(|| self.device(*self.gpus.keys().min()?, context))?;
        let copy = Transfer {
            device,
            stream: stream as u32,
            source,
            destination,
            bytes,
            is_pageable: false,
        };
        let name = context.part().name(Category::RocmMemoryCopy, copy.name());
        let event = self.event(
            (name, Work::Copy(copy)),
            [correlation, tid, start, end],
            events,
            context,
        );
        event
            .into_iter()
            .for_each(|it| events.work(it, context.part()));
        Some(())
    }

    pub(super) fn allocation(
        &mut self,
        record: Record,
        operation: &str,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let [correlation, _, _, tid, start, end, agent, address, bytes] = record.longs(16)?;
        let is_release = operation.ends_with("_FREE");
        // The SDK also reports an allocation that has failed, with the size that was asked for.
        if address == 0 && !is_release {
            return Some(());
        }
        let mut allocation = Allocation {
            device: self.device(agent, context),
            address,
            bytes,
            is_release,
        };
        if is_release {
            allocation = Allocation {
                is_release,
                ..self.allocations.remove(&address).unwrap_or(allocation)
            };
        } else if self.allocations.len() < MAX_ALLOCATIONS {
            self.allocations.insert(address, allocation);
        }
        let category = Category::RocmMemoryAllocation;
        events.memory.change(
            self.process,
            (self.time(start), category),
            allocation,
            context.part(),
        );
        self.add_memory(
            category,
            allocation,
            [correlation, tid, start, end],
            events,
            context,
        );
        Some(())
    }

    pub(super) fn scratch(
        &mut self,
        record: Record,
        operation: &str,
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let [correlation, _, _, agent, _, tid, start, end] = record.longs(16)?;
        let (bytes, is_release) = (record.long(88).unwrap_or(0), !operation.ends_with("_ALLOC"));
        let allocation = Allocation {
            device: self.device(agent, context),
            address: 0,
            bytes,
            is_release,
        };
        self.add_memory(
            Category::RocmScratchMemory,
            allocation,
            [correlation, tid, start, end],
            events,
            context,
        );
        Some(())
    }

    fn add_memory(
        &self,
        category: Category,
        it: Allocation,
        head: [u64; 4],
        events: &mut Events,
        context: &mut impl Context,
    ) {
        let name = context.part().name(category, &it.name(category));
        let event = self.event((name, Work::Allocation(it)), head, events, context);
        event
            .into_iter()
            .for_each(|it| events.work(it, context.part()));
    }
}
