//! The encoding of GPU events. They are stored as they arrive, which is not in order of time.
//!
//! An event is a tag, five numbers that all events have, the optional numbers that the tag's flags
//! announce, and the numbers of its kind of work.
#![allow(missing_docs)]

use super::buffer::ChunkBuffer;
use crate::format::chunk::Kind;
use crate::format::varint::optional;
use crate::{
    Allocation, AttachedValues, Dispatch, GpuEvent, GraphNode, IdMap, MarkedRange, Nanos, Origin,
    Packet, PartWriter, ProcessId, Stack, Transfer, Work, varint,
};

// A tag's low bits give the kind of work.
const CALL: u8 = 0;
const DISPATCH: u8 = 1;
const COPY: u8 = 2;
const ALLOCATION: u8 = 3;
const FAULT: u8 = 4;
const RANGE: u8 = 5;
const PROJECTION: u8 = 6;
/// A dispatch, and then its packet.
const QUEUED_DISPATCH: u8 = 7;
const PAGEABLE_COPY: u8 = 8;
const WORK_BITS: u8 = 15;
// A tag's high bits say which optional numbers follow.
const HAS_RANGE: u8 = 16;
const HAS_STACK: u8 = 32;
const HAS_NODE: u8 = 64;
const HAS_ARGUMENTS: u8 = 128;

/// Buffers the GPU events of one process.
pub struct GpuStream {
    chunk: ChunkBuffer,
    last_start: u64,
}

impl GpuStream {
    pub fn new(process: ProcessId) -> Self {
        Self {
            chunk: ChunkBuffer::new(Kind::Gpu, process.0),
            last_start: 0,
        }
    }

    pub fn push(&mut self, event: &GpuEvent, part: &mut PartWriter) {
        self.push_with(event, None, part);
    }

    /// Appends an event with the arguments of its call, or the counters of its dispatch.
    pub fn push_with(
        &mut self,
        event: &GpuEvent,
        attached: Option<&AttachedValues>,
        part: &mut PartWriter,
    ) {
        let origin = event.origin;
        let chunk = &mut self.chunk;
        chunk.put_byte(tag_of(event, attached.is_some()));
        chunk.put([
            event.name.into(),
            varint::change(self.last_start, event.start.0),
            event.end.saturating_sub(event.start).0,
            event.correlation,
            optional(origin.thread),
        ]);
        if let Some(range) = origin.range {
            chunk.put([range.into()]);
        }
        if let Some(stack) = origin.stack {
            chunk.put(stack.numbers());
        }
        if let Some(node) = origin.node {
            chunk.put([node.id, optional(node.range)]);
        }
        if let Some(attached) = attached {
            chunk.put([attached.signature.into(), attached.values.len() as u64]);
            chunk.put(attached.values.iter().copied());
        }
        put_work(chunk, event.work);
        chunk.cover(event.start, event.end);
        self.last_start = event.start.0;
        if chunk.is_full(part) {
            self.flush(part);
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.chunk.flush(part);
        self.last_start = 0;
    }
}

fn tag_of(event: &GpuEvent, has_arguments: bool) -> u8 {
    let work = match event.work {
        Work::Call => CALL,
        Work::Dispatch(dispatch) if dispatch.packet.is_some() => QUEUED_DISPATCH,
        Work::Dispatch(_) => DISPATCH,
        Work::Copy(copy) if copy.is_pageable => PAGEABLE_COPY,
        Work::Copy(_) => COPY,
        Work::Allocation(_) => ALLOCATION,
        Work::Fault { .. } => FAULT,
        Work::Range(_) => RANGE,
        Work::Projection { .. } => PROJECTION,
    };
    let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
    work | flag(event.origin.range.is_some(), HAS_RANGE)
        | flag(event.origin.stack.is_some(), HAS_STACK)
        | flag(event.origin.node.is_some(), HAS_NODE)
        | flag(has_arguments, HAS_ARGUMENTS)
}

fn put_work(chunk: &mut ChunkBuffer, work: Work) {
    match work {
        Work::Call => {}
        Work::Dispatch(dispatch) => put_dispatch(chunk, dispatch),
        Work::Copy(copy) => chunk.put([
            copy.device.into(),
            copy.stream.into(),
            optional(copy.source),
            optional(copy.destination),
            copy.bytes,
        ]),
        Work::Allocation(allocation) => chunk.put([
            optional(allocation.device),
            allocation.address,
            allocation.bytes,
            allocation.is_release.into(),
        ]),
        Work::Fault { device, address } => chunk.put([optional(device), address]),
        Work::Range(range) => {
            let bytes = range.bytes.map_or(0, |bytes| bytes.saturating_add(1));
            chunk.put([optional(range.domain), range.inner_ns.0, bytes]);
        }
        Work::Projection {
            device,
            stream,
            depth,
        } => chunk.put([device.0, stream, depth].map(u64::from)),
    }
}

fn put_dispatch(chunk: &mut ChunkBuffer, dispatch: Dispatch) {
    chunk.put([dispatch.device.0, dispatch.stream, dispatch.registers].map(u64::from));
    chunk.put(dispatch.grid.map(u64::from));
    chunk.put(dispatch.block.map(u64::from));
    chunk.put([
        dispatch.static_shared_bytes.into(),
        dispatch.dynamic_shared_bytes.into(),
        dispatch.local_bytes_per_thread.into(),
    ]);
    if let Some(packet) = dispatch.packet {
        chunk.put([
            packet.id,
            packet.queue.into(),
            packet.code_object.into(),
            packet.scalar_registers.into(),
            packet.accumulation_registers.into(),
        ]);
        chunk.put(packet.short_by.map(u64::from));
    }
}

/// Decodes one chunk, and turns the ids of its recorder into those of the whole run.
pub struct Decoder<'a> {
    pub bytes: &'a [u8],
    pub ids: &'a IdMap,
    pub last_start: u64,
    /// The values that are attached to the last event.
    pub arguments: Option<AttachedValues>,
}

impl Decoder<'_> {
    /// `None` for bytes that make no sense.
    pub fn event(&mut self) -> Option<GpuEvent> {
        let ids = self.ids;
        let tag = *self.bytes.split_off_first()?;
        let name = self.id(&ids.names)?;
        let start = varint::take_changed(&mut self.bytes, self.last_start)?;
        let end = start.checked_add(self.take_u64()?)?;
        let correlation = self.take_u64()?;
        let mut origin = Origin {
            thread: self.optional_id(&ids.threads)?,
            ..Origin::default()
        };
        if tag & HAS_RANGE != 0 {
            origin.range = Some(self.id(&ids.ranges)?);
        }
        if tag & HAS_STACK != 0 {
            origin.stack = Some(ids.stack(Stack::decode(&mut self.bytes)?)?);
        }
        if tag & HAS_NODE != 0 {
            origin.node = Some(GraphNode {
                id: self.take_u64()?,
                range: self.optional_id(&ids.ranges)?,
            });
        }
        self.last_start = start;
        self.arguments = None;
        if tag & HAS_ARGUMENTS != 0 {
            let signature = self.take_u32()?;
            let mut values = Vec::new();
            for _ in 0..self.take_u64()? {
                values.push(self.take_u64()?);
            }
            self.arguments = Some(AttachedValues { signature, values });
        }
        Some(GpuEvent {
            name,
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            origin,
            work: self.work(tag & WORK_BITS)?,
        })
    }

    fn work(&mut self, tag: u8) -> Option<Work> {
        let devices = &self.ids.devices;
        Some(match tag {
            CALL => Work::Call,
            DISPATCH | QUEUED_DISPATCH => Work::Dispatch(Dispatch {
                device: self.id(devices)?,
                stream: self.take_u32()?,
                registers: self.take_u32()?,
                grid: [self.take_u32()?, self.take_u32()?, self.take_u32()?],
                block: [self.take_u32()?, self.take_u32()?, self.take_u32()?],
                static_shared_bytes: self.take_u32()?,
                dynamic_shared_bytes: self.take_u32()?,
                local_bytes_per_thread: self.take_u32()?,
                packet: if tag == DISPATCH {
                    None
                } else {
                    Some(self.packet()?)
                },
            }),
            COPY | PAGEABLE_COPY => Work::Copy(Transfer {
                is_pageable: tag == PAGEABLE_COPY,
                device: self.id(devices)?,
                stream: self.take_u32()?,
                source: self.optional_id(devices)?,
                destination: self.optional_id(devices)?,
                bytes: self.take_u64()?,
            }),
            ALLOCATION => Work::Allocation(Allocation {
                device: self.optional_id(devices)?,
                address: self.take_u64()?,
                bytes: self.take_u64()?,
                is_release: self.take_u64()? != 0,
            }),
            FAULT => Work::Fault {
                device: self.optional_id(devices)?,
                address: self.take_u64()?,
            },
            RANGE => Work::Range(MarkedRange {
                domain: self.optional_id(&self.ids.names)?,
                inner_ns: Nanos(self.take_u64()?),
                bytes: self.take_u64()?.checked_sub(1),
            }),
            PROJECTION => Work::Projection {
                device: self.id(devices)?,
                stream: self.take_u32()?,
                depth: self.take_u32()?,
            },
            _ => return None,
        })
    }

    fn packet(&mut self) -> Option<Packet> {
        Some(Packet {
            id: self.take_u64()?,
            queue: self.take_u32()?,
            code_object: self.take_u32()?,
            scalar_registers: self.take_u32()?,
            accumulation_registers: self.take_u32()?,
            short_by: [self.take_u32()?, self.take_u32()?, self.take_u32()?],
        })
    }

    fn take_u64(&mut self) -> Option<u64> {
        varint::take(&mut self.bytes)
    }

    fn take_u32(&mut self) -> Option<u32> {
        varint::take_u32(&mut self.bytes)
    }

    fn id<T: Copy>(&mut self, known: &[T]) -> Option<T> {
        known.get(self.take_u32()? as usize).copied()
    }

    /// The outer `None` means that the bytes make no sense, and the inner one that there is no id.
    fn optional_id<T: Copy>(&mut self, known: &[T]) -> Option<Option<T>> {
        match varint::take_optional(&mut self.bytes)? {
            None => Some(None),
            Some(id) => known.get(id as usize).map(|id| Some(*id)),
        }
    }
}
