//! GPU work, the calls that start it, and their encoding. Events are stored as they arrive, which
//! is not in order of time.
#![allow(missing_docs)]

use crate::chunk::{Header, Kind};
use crate::{DeviceId, NameId, PartWriter, ProcessId, ThreadId, varint};

const CALL: u8 = 0;
const DISPATCH: u8 = 1;
const COPY: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuEvent {
    pub name: NameId,
    pub start: u64,
    pub end: u64,
    /// Within a process, a call and the work that it starts share this number.
    pub correlation: u64,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Call(ApiCall),
    Dispatch(Dispatch),
    Copy(Transfer),
}

/// A call on the host that starts work on a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ApiCall {
    pub thread: ThreadId,
}

/// One execution of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dispatch {
    /// The thread that launched it, if the call was recorded.
    pub launcher: Option<ThreadId>,
    pub device: DeviceId,
    pub stream: u32,
    /// Counted in blocks.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes_per_thread: u32,
}

impl Dispatch {
    pub fn shared_bytes(&self) -> u64 {
        u64::from(self.static_shared_bytes) + u64::from(self.dynamic_shared_bytes)
    }
}

/// A transfer, or a fill of device memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    /// The thread that asked for it, if the call was recorded.
    pub launcher: Option<ThreadId>,
    /// The device whose stream does the work.
    pub device: DeviceId,
    pub stream: u32,
    /// `None` is the host.
    pub source: Option<DeviceId>,
    /// `None` is the host.
    pub destination: Option<DeviceId>,
    pub bytes: u64,
}

/// Buffers the GPU events of one process.
pub struct GpuStream {
    header: Header,
    payload: Vec<u8>,
    last_start: u64,
}

impl GpuStream {
    pub fn new(process: ProcessId) -> Self {
        let header = Header { kind: Kind::Gpu, owner: process, start: u64::MAX, end: 0 };
        Self { header, payload: Vec::new(), last_start: 0 }
    }

    pub fn push(&mut self, event: &GpuEvent, part: &mut PartWriter) {
        let common = [
            event.name.into(),
            varint::zigzag(event.start.wrapping_sub(self.last_start)),
            event.end.saturating_sub(event.start),
            event.correlation,
        ];
        let mut put = |tag, small: &[u32], large: &[u64]| {
            self.payload.push(tag);
            let small = small.iter().map(|number| u64::from(*number));
            for number in common.into_iter().chain(small).chain(large.iter().copied()) {
                varint::put(&mut self.payload, number);
            }
        };
        let optional = |id: Option<u32>| id.map_or(0, |id| id + 1);
        match event.work {
            Work::Call(call) => put(CALL, &[call.thread], &[]),
            Work::Dispatch(it) => {
                let place = [optional(it.launcher), it.device, it.stream];
                let memory =
                    [it.static_shared_bytes, it.dynamic_shared_bytes, it.local_bytes_per_thread];
                put(
                    DISPATCH,
                    [place, it.grid, it.block, memory].as_flattened(),
                    &[it.registers.into()],
                );
            }
            Work::Copy(it) => {
                let [launcher, from, to] = [it.launcher, it.source, it.destination].map(optional);
                put(COPY, &[launcher, it.device, it.stream, from, to], &[it.bytes]);
            }
        }
        self.last_start = event.start;
        self.header.start = self.header.start.min(event.start);
        self.header.end = self.header.end.max(event.end);
        if self.payload.len() >= part.chunk_bytes() {
            self.flush(part);
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        if !self.payload.is_empty() {
            part.write_events(self.header, &self.payload);
            *self = Self::new(self.header.owner);
        }
    }
}

/// Decodes one chunk, and turns the part's ids into the run's.
pub struct Decoder<'a> {
    pub bytes: &'a [u8],
    pub ids: &'a crate::part::Ids,
    pub last_start: u64,
}

impl Decoder<'_> {
    /// `None` for bytes that make no sense.
    pub fn event(&mut self) -> Option<GpuEvent> {
        let ids = self.ids;
        let tag = *self.bytes.split_off_first()?;
        let name = self.id(&ids.names)?;
        let start = self.last_start.wrapping_add(varint::unzigzag(varint::take(&mut self.bytes)?));
        let end = start.checked_add(varint::take(&mut self.bytes)?)?;
        let correlation = varint::take(&mut self.bytes)?;
        self.last_start = start;
        let work = match tag {
            CALL => Work::Call(ApiCall { thread: self.id(&ids.threads)? }),
            DISPATCH => Work::Dispatch(Dispatch {
                launcher: self.optional_id(&ids.threads)?,
                device: self.id(&ids.devices)?,
                stream: self.number()?,
                grid: [self.number()?, self.number()?, self.number()?],
                block: [self.number()?, self.number()?, self.number()?],
                static_shared_bytes: self.number()?,
                dynamic_shared_bytes: self.number()?,
                local_bytes_per_thread: self.number()?,
                registers: self.number()?,
            }),
            COPY => Work::Copy(Transfer {
                launcher: self.optional_id(&ids.threads)?,
                device: self.id(&ids.devices)?,
                stream: self.number()?,
                source: self.optional_id(&ids.devices)?,
                destination: self.optional_id(&ids.devices)?,
                bytes: varint::take(&mut self.bytes)?,
            }),
            _ => return None,
        };
        Some(GpuEvent { name, start, end, correlation, work })
    }

    fn number(&mut self) -> Option<u32> {
        varint::take_u32(&mut self.bytes)
    }

    fn id(&mut self, known: &[u32]) -> Option<u32> {
        known.get(self.number()? as usize).copied()
    }

    fn optional_id(&mut self, known: &[u32]) -> Option<Option<u32>> {
        match varint::take_optional(&mut self.bytes)? {
            None => Some(None),
            Some(id) => known.get(id as usize).map(|id| Some(*id)),
        }
    }
}
