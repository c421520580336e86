//! The chunk that a stream of events is filling, for the streams whose events come in any order.

use crate::format::chunk::{Header, Kind};
use crate::{Nanos, PartWriter, varint};

/// Encoded events that have not been written yet, and the time that they span.
pub struct ChunkBuffer {
    header: Header,
    payload: Vec<u8>,
}

impl ChunkBuffer {
    /// An empty chunk. `owner` is the id of the process that its events belong to, if any.
    pub fn new(kind: Kind, owner: u32) -> Self {
        let header = Header {
            kind,
            owner,
            start: u64::MAX,
            end: 0,
        };
        Self {
            header,
            payload: Vec::new(),
        }
    }

    /// Widens the chunk's time to that of an event, so that readers of that time find the chunk.
    pub fn cover(&mut self, start: Nanos, end: Nanos) {
        self.header.start = self.header.start.min(start.0);
        self.header.end = self.header.end.max(end.0);
    }

    pub fn put_byte(&mut self, byte: u8) {
        self.payload.push(byte);
    }

    pub fn put(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            varint::put(&mut self.payload, number);
        }
    }

    pub fn is_full(&self, part: &PartWriter) -> bool {
        self.payload.len() >= part.chunk_bytes()
    }

    /// Writes the chunk, unless it is empty, and begins the next.
    pub fn flush(&mut self, part: &mut PartWriter) {
        if !self.payload.is_empty() {
            part.write_events(self.header, &self.payload);
            *self = Self::new(self.header.kind, self.header.owner);
        }
    }
}
