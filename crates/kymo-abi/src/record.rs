//! The 16-byte records that a profiled program's threads write into their ring buffers.
//!
//! ```text
//! byte 0        6        12     16
//!      | value  | ticks  | site |      site = id << 2 | kind
//! ```
//!
//! The *site* says what has happened: which function was entered or left, or which type of message
//! follows. `value` is the stack pointer, or for a message the length of its payload, which is
//! padded to whole records. `ticks` holds the low 48 bits of the time-stamp counter, and the reader
//! restores the rest from its own clock.

/// The size of a record.
pub const RECORD_BYTES: usize = 16;
/// The longest payload of a message.
pub const MAX_PAYLOAD: usize = 32 << 10;
/// The bits of `value` and of `ticks` that a record keeps.
pub const FIELD_MASK: u64 = (1 << 48) - 1;
/// One more than the largest id that a site can carry.
pub const SITE_IDS: u32 = 1 << 30;
/// The id of a [`RecordKind::Resume`] at an exception's landing pad, which never changes stacks. Every
/// other resume has id 0.
pub const LANDING_PAD: u32 = 1;

/// A loop's records have a stack pointer this much lower than the true one. That places the loop
/// below its function and above what it calls, and tells it from both.
pub const LOOP_OFFSET: u64 = 4;

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RecordKind {
    /// The function with the record's id was entered.
    Enter = 0,
    /// The function with the record's id is about to return or to make a tail call.
    Exit = 1,
    /// Control jumps to the frame at this stack pointer: an exception, `longjmp` or a fiber.
    Resume = 2,
    /// A payload follows. The record's id is a [`MessageId`](crate::message::MessageId).
    Message = 3,
}

impl RecordKind {
    /// Returns the `site` field for a record of this kind with this id.
    #[inline]
    pub const fn site(self, id: u32) -> u32 {
        id << 2 | self as u32
    }
}

/// One record, as the two little-endian words that lie in a ring buffer.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RingRecord(pub [u64; 2]);

impl RingRecord {
    /// Packs a record. The low 16 bits of `ticks` end the first word, and the next 32 start the second.
    #[inline]
    pub const fn new(site: u32, value: u64, ticks: u64) -> Self {
        Self([
            value & FIELD_MASK | ticks << 48,
            (ticks & FIELD_MASK) >> 16 | (site as u64) << 32,
        ])
    }

    /// What the record says.
    #[inline]
    pub const fn kind(self) -> RecordKind {
        match self.0[1] >> 32 & 3 {
            0 => RecordKind::Enter,
            1 => RecordKind::Exit,
            2 => RecordKind::Resume,
            _ => RecordKind::Message,
        }
    }

    /// The id of the function, or of the message's type.
    #[inline]
    pub const fn id(self) -> u32 {
        (self.0[1] >> 34) as u32
    }

    /// The stack pointer, or the length of the message's payload.
    #[inline]
    pub const fn value(self) -> u64 {
        self.0[0] & FIELD_MASK
    }

    /// Returns the ticks from `earlier` to the record. They must be under 2^48, which is about a day.
    #[inline]
    pub const fn ticks_since(self, earlier: u64) -> u64 {
        (self.0[0] >> 48 | self.0[1] << 16).wrapping_sub(earlier) & FIELD_MASK
    }

    /// Returns the record's full time, given any time within 2^47 ticks (about half a day) of it.
    #[inline]
    pub const fn ticks(self, near: u64) -> u64 {
        // The two shifts extend the sign of the 48-bit difference.
        let difference = (self.ticks_since(near) << 16) as i64 >> 16;
        near.wrapping_add_signed(difference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_survive_packing_across_a_wrap_of_the_clock() {
        let wrap = 5 << 48;
        for (ticks, near) in [(wrap - 3, wrap + 900), (wrap + 3, wrap - 900), (77, 77)] {
            let record =
                RingRecord::new(RecordKind::Exit.site(SITE_IDS - 1), 0x7fff_1234_5678, ticks);
            assert_eq!(record.kind(), RecordKind::Exit);
            assert_eq!(record.id(), SITE_IDS - 1);
            assert_eq!(record.value(), 0x7fff_1234_5678);
            assert_eq!(record.ticks(near), ticks);
        }
    }

    /// The probe's assembly stores the fields at these offsets.
    #[test]
    fn the_fields_lie_at_bytes_0_6_and_12() {
        let record = RingRecord::new(0x100f_0e0d, 0xffff_0605_0403_0201, 0xffff_0c0b_0a09_0807);
        let bytes = record.0.map(u64::to_le_bytes).concat();
        assert_eq!(bytes, Vec::from_iter(1..=16));
    }

    #[test]
    fn every_kind_is_told_from_the_others() {
        for kind in [
            RecordKind::Enter,
            RecordKind::Exit,
            RecordKind::Resume,
            RecordKind::Message,
        ] {
            assert_eq!(RingRecord::new(kind.site(5), 0, 0).kind(), kind);
        }
    }

    #[test]
    fn elapsed_ticks_are_right_when_the_kept_bits_wrap() {
        let record = RingRecord::new(0, 0, (1 << 48) + 10);
        assert_eq!(record.ticks_since((1 << 48) - 5), 15);
    }
}
