//! Just enough of the protobuf encoding, and the field numbers of Perfetto's messages.

pub const TRACE_PACKET: u32 = 1;

pub mod packet {
    pub const CLOCK_SNAPSHOT: u32 = 6;
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TIMESTAMP_CLOCK: u32 = 58;
    pub const DEFAULTS: u32 = 59;
    pub const TRACK_DESCRIPTOR: u32 = 60;

    pub const STATE_CLEARED: u64 = 1;
    pub const SNAPSHOT_CLOCKS: u32 = 1;
    pub const INTERNED_CATEGORIES: u32 = 1;
    pub const INTERNED_NAMES: u32 = 2;
    pub const INTERNED_ID: u32 = 1;
    pub const INTERNED_TEXT: u32 = 2;
}

pub mod clock {
    pub const ID: u32 = 1;
    pub const TIMESTAMP: u32 = 2;
    pub const IS_INCREMENTAL: u32 = 3;

    /// The clock of a trace that names no other.
    pub const TRACE: u64 = 6;
    /// The first id that is private to a sequence.
    pub const PRIVATE: u64 = 64;
}

pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const FLOW_ID: u32 = 47;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
}

pub mod annotation {
    pub const NUMBER: u32 = 3;
    pub const TEXT: u32 = 6;
    pub const NAME: u32 = 10;
}

pub mod track {
    pub const ID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;

    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const DELIMITED: u32 = 2;

#[derive(Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    #[inline(always)]
    fn varint(&mut self, value: u64) {
        kymo_store::varint::put(&mut self.0, value);
    }

    #[inline(always)]
    fn key(&mut self, field: u32, wire_type: u32) {
        self.varint((field << 3 | wire_type).into());
    }

    #[inline(always)]
    pub fn number(&mut self, field: u32, value: impl Into<u64>) -> &mut Self {
        self.key(field, VARINT);
        self.varint(value.into());
        self
    }

    pub fn fixed(&mut self, field: u32, value: u64) -> &mut Self {
        self.key(field, FIXED64);
        self.0.extend(value.to_le_bytes());
        self
    }

    pub fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.key(field, DELIMITED);
        self.varint(text.len() as u64);
        self.0.extend(text.as_bytes());
        self
    }

    /// Most messages are short, so one byte is left for the length, and widened if need be.
    #[inline(always)]
    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.key(field, DELIMITED);
        let slot = self.0.len();
        self.0.push(0);
        fill(self);
        match self.0.len() - slot - 1 {
            length @ ..128 => self.0[slot] = length as u8,
            length => self.widen(slot, length),
        }
        self
    }

    #[cold]
    fn widen(&mut self, slot: usize, length: usize) {
        let mut encoded = Self::default();
        encoded.varint(length as u64);
        self.0.splice(slot..=slot, encoded.0);
    }
}
