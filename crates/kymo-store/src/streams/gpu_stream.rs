//! The encoding of GPU events. They are stored as they arrive, which is not in order of time.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.
#![allow(missing_docs)]

use crate::format::chunk::{Header, Kind};
use crate::format::varint::optional;
use crate::{
    Allocation, Dispatch, GpuEvent, GraphNode, IdMap, MarkedRange, Nanos, Origin, Packet,
    PartWriter, ProcessId, Stack, Transfer, Work, varint,
};

// A tag's low bits.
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
// Its flags, for what follows the thread.
const HAS_RANGE: u8 = 16;
const HAS_STACK: u8 = 32;
const HAS_NODE: u8 = 64;
const HAS_ARGUMENTS: u8 = 128;

/// Buffers the GPU events of one process.
pub struct GpuStream {
    header: Header,
    payload: Vec<u8>,
    last_start: u64,
}

impl GpuStream {
    pub fn new(process: ProcessId) -> Self {
        let header = Header {
            kind: Kind::Gpu,
            owner: process.0,
            start: u64::MAX,
            end: 0,
        };
        Self {
            header,
            payload: Vec::new(),
            last_start: 0,
        }
    }

    pub fn push(&mut self, event: &GpuEvent, part: &mut PartWriter) {
        self.push_with(event, None, part);
    }

    /// `arguments` has what [`PartWriter::add_signature`] gave, and the values.
    pub fn push_with(
        &mut self,
        event: &GpuEvent,
        arguments: Option<(u32, &[u64])>,
        part: &mut PartWriter,
    ) {
        let (
            tag,
            Origin {
                thread,
                range,
                stack,
                node,
            },
        ) = (self.payload.len(), event.origin);
        self.payload.push(0);
        let change = varint::zigzag(event.start.0.wrapping_sub(self.last_start));
        self.put([
            event.name.into(),
            change,
            event.end.0.saturating_sub(event.start.0),
            event.correlation,
            optional(thread),
        ]);
        let flags = [
            range.map(|range| self.flagged(HAS_RANGE, [range.into()])),
            stack.map(|stack| self.flagged(HAS_STACK, stack.numbers())),
            node.map(|node| self.flagged(HAS_NODE, [node.id, optional(node.range)])),
            arguments.map(|(id, values)| {
                self.flagged(
                    HAS_ARGUMENTS,
                    [id.into(), values.len() as u64]
                        .iter()
                        .chain(values)
                        .copied(),
                )
            }),
        ];
        self.payload[tag] = self.put_work(event.work) | flags.into_iter().flatten().sum::<u8>();
        self.last_start = event.start.0;
        self.header.start = self.header.start.min(event.start.0);
        self.header.end = self.header.end.max(event.end.0);
        if self.payload.len() >= part.chunk_bytes() {
            self.flush(part);
        }
    }

    fn put(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers
            .into_iter()
            .for_each(|number| varint::put(&mut self.payload, number));
    }

    /// Returns `bits`.
    fn flagged(&mut self, bits: u8, numbers: impl IntoIterator<Item = u64>) -> u8 {
        self.put(numbers);
        bits
    }

    fn put_work(&mut self, work: Work) -> u8 {
        match work {
            Work::Call => CALL,
            Work::Dispatch(dispatch) => {
                let memory = [
                    dispatch.static_shared_bytes,
                    dispatch.dynamic_shared_bytes,
                    dispatch.local_bytes_per_thread,
                ];
                let all = [
                    [dispatch.device.0, dispatch.stream, dispatch.registers],
                    dispatch.grid,
                    dispatch.block,
                    memory,
                ];
                self.put(all.into_iter().flatten().map(u64::from));
                dispatch.packet.map_or(DISPATCH, |packet| {
                    let numbers = [
                        packet.queue,
                        packet.code_object,
                        packet.scalar_registers,
                        packet.accumulation_registers,
                    ];
                    self.put([packet.id]);
                    self.flagged(
                        QUEUED_DISPATCH,
                        numbers.into_iter().chain(packet.short_by).map(u64::from),
                    )
                })
            }
            Work::Copy(copy) => self.flagged(
                if copy.is_pageable {
                    PAGEABLE_COPY
                } else {
                    COPY
                },
                [
                    copy.device.into(),
                    copy.stream.into(),
                    optional(copy.source),
                    optional(copy.destination),
                    copy.bytes,
                ],
            ),
            Work::Allocation(allocation) => self.flagged(
                ALLOCATION,
                [
                    optional(allocation.device),
                    allocation.address,
                    allocation.bytes,
                    allocation.is_release.into(),
                ],
            ),
            Work::Fault { device, address } => self.flagged(FAULT, [optional(device), address]),
            Work::Range(range) => self.flagged(
                RANGE,
                [
                    optional(range.domain),
                    range.inner_ns.0,
                    range.bytes.map_or(0, |bytes| bytes.saturating_add(1)),
                ],
            ),
            Work::Projection {
                device,
                stream,
                depth,
            } => self.flagged(PROJECTION, [device.0, stream, depth].map(u64::from)),
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        if !self.payload.is_empty() {
            part.write_events(self.header, &self.payload);
            *self = Self::new(ProcessId(self.header.owner));
        }
    }
}

/// Decodes one chunk, and turns the part's ids into the run's.
pub struct Decoder<'a> {
    pub bytes: &'a [u8],
    pub ids: &'a IdMap,
    pub last_start: u64,
    /// The arguments of the last event: an index into the part's signatures, and the values.
    pub arguments: Option<(usize, Vec<u64>)>,
}

impl Decoder<'_> {
    /// `None` for bytes that make no sense.
    pub fn event(&mut self) -> Option<GpuEvent> {
        let (ids, tag) = (self.ids, *self.bytes.split_off_first()?);
        let name = self.id(&ids.names)?;
        let start = self.last_start.wrapping_add(varint::unzigzag(self.long()?));
        let (end, correlation) = (start.checked_add(self.long()?)?, self.long()?);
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
                id: self.long()?,
                range: self.optional_id(&ids.ranges)?,
            });
        }
        (self.last_start, self.arguments) = (start, None);
        if tag & HAS_ARGUMENTS != 0 {
            self.arguments = Some((
                self.long()? as usize,
                (0..self.long()?)
                    .map(|_| self.long())
                    .collect::<Option<_>>()?,
            ));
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
                stream: self.number()?,
                registers: self.number()?,
                grid: [self.number()?, self.number()?, self.number()?],
                block: [self.number()?, self.number()?, self.number()?],
                static_shared_bytes: self.number()?,
                dynamic_shared_bytes: self.number()?,
                local_bytes_per_thread: self.number()?,
                packet: if tag == DISPATCH {
                    None
                } else {
                    Some(self.packet()?)
                },
            }),
            COPY | PAGEABLE_COPY => Work::Copy(Transfer {
                is_pageable: tag == PAGEABLE_COPY,
                device: self.id(devices)?,
                stream: self.number()?,
                source: self.optional_id(devices)?,
                destination: self.optional_id(devices)?,
                bytes: self.long()?,
            }),
            ALLOCATION => Work::Allocation(Allocation {
                device: self.optional_id(devices)?,
                address: self.long()?,
                bytes: self.long()?,
                is_release: self.long()? != 0,
            }),
            FAULT => Work::Fault {
                device: self.optional_id(devices)?,
                address: self.long()?,
            },
            RANGE => Work::Range(MarkedRange {
                domain: self.optional_id(&self.ids.names)?,
                inner_ns: Nanos(self.long()?),
                bytes: self.long()?.checked_sub(1),
            }),
            PROJECTION => Work::Projection {
                device: self.id(devices)?,
                stream: self.number()?,
                depth: self.number()?,
            },
            _ => return None,
        })
    }

    fn packet(&mut self) -> Option<Packet> {
        Some(Packet {
            id: self.long()?,
            queue: self.number()?,
            code_object: self.number()?,
            scalar_registers: self.number()?,
            accumulation_registers: self.number()?,
            short_by: [self.number()?, self.number()?, self.number()?],
        })
    }

    fn long(&mut self) -> Option<u64> {
        varint::take(&mut self.bytes)
    }

    fn number(&mut self) -> Option<u32> {
        varint::take_u32(&mut self.bytes)
    }

    fn id<T: Copy>(&mut self, known: &[T]) -> Option<T> {
        known.get(self.number()? as usize).copied()
    }

    fn optional_id<T: Copy>(&mut self, known: &[T]) -> Option<Option<T>> {
        match varint::take_optional(&mut self.bytes)? {
            None => Some(None),
            Some(id) => known.get(id as usize).map(|id| Some(*id)),
        }
    }
}
