//! Encodes protobuf fields straight into a buffer.
//!
//! A trace has a packet for each of millions of events. A library would first build each packet as
//! a tree of structs, and then walk it twice.

/// Protobuf's wire types.
const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const DELIMITED: u32 = 2;

/// The bytes that have been encoded. Each method appends one field, by its number.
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

    /// Appends a nested message, whose fields `fill` appends. Most messages are short, so one byte
    /// is left for the length, and widened if need be.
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
