//! Typed messages from the agent (Kymo's library in the profiled process) to the recorder.
//!
//! A message travels in a thread's ring buffer, as a [`RingRecord`](crate::record::RingRecord) that carries a
//! [`MessageId`], and then a payload. The payload starts with a `#[repr(C)]` struct that implements
//! [`AgentMessage`]. Whatever follows that struct, such as a name, is the message's *tail*.
//!
//! Messages belong to *sources*, each of which records one kind of data. A source picks a
//! [`SourceTag`] and numbers its own messages, so there is no central list of them:
//!
//! ```
//! use bytemuck::{Pod, Zeroable};
//! use kymo_abi::message::{AgentMessage, MessageId, SourceTag};
//!
//! const SOURCE: SourceTag = SourceTag::new(*b"io");
//!
//! /// The program has opened a file. The tail is the file's path.
//! #[derive(Clone, Copy, Pod, Zeroable)]
//! #[repr(C)]
//! struct FileOpened {
//!     descriptor: u32,
//! }
//!
//! impl AgentMessage for FileOpened {
//!     const ID: MessageId = SOURCE.message(1);
//! }
//!
//! let (message, path) = FileOpened::decode(b"\x03\0\0\0/etc/hosts").unwrap();
//! assert_eq!((message.descriptor, path), (3, &b"/etc/hosts"[..]));
//! ```
//!
//! A source's message number 0 is its [`Notice`], which says that something cannot be recorded.

use bytemuck::{Pod, Zeroable};

/// Two letters that name a source, and set its messages apart from those of other sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceTag(u16);

impl SourceTag {
    /// Makes the tag with these letters, which no other source may use.
    pub const fn new(letters: [u8; 2]) -> Self {
        Self(u16::from_be_bytes(letters))
    }

    /// Returns the id of this source's message with this number. Number 0 is for its notices.
    #[inline]
    pub const fn message(self, number: u8) -> MessageId {
        MessageId((self.0 as u32) << 8 | number as u32)
    }
}

/// The type of a message: its source's tag, above its number within that source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MessageId(u32);

impl MessageId {
    /// Returns the id that a record carries, unless no message can have it.
    #[inline]
    pub const fn from_wire(value: u32) -> Option<Self> {
        if value >> 24 == 0 {
            Some(Self(value))
        } else {
            None
        }
    }

    /// Returns the id as a record carries it.
    #[inline]
    pub const fn to_wire(self) -> u32 {
        self.0
    }

    /// The source that sends this type of message.
    #[inline]
    pub const fn source(self) -> SourceTag {
        SourceTag((self.0 >> 8) as u16)
    }

    /// The message's number within its source.
    #[inline]
    pub const fn number(self) -> u8 {
        self.0 as u8
    }
}

/// The fixed start of one type of message. Its documentation says what the tail holds, if anything.
pub trait AgentMessage: Pod {
    /// The id under which this type of message is sent.
    const ID: MessageId;

    /// Returns the bytes with which the payload starts.
    #[inline(always)]
    fn encode(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }

    /// Splits a payload into the message and its tail. Returns `None` if the payload is too short.
    #[inline]
    fn decode(payload: &[u8]) -> Option<(Self, &[u8])> {
        split_off(payload)
    }
}

/// Reads a `T` from the start of `bytes`, which need not be aligned, and returns it with the rest.
#[inline]
pub fn split_off<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::try_pod_read_unaligned(head).ok()?, rest))
}

/// Splits a tail that holds two texts at the zero byte between them. Without one, the second is empty.
pub fn two_texts(tail: &[u8]) -> (&[u8], &[u8]) {
    let mut texts = tail.splitn(2, |byte| *byte == 0);
    (
        texts.next().unwrap_or_default(),
        texts.next().unwrap_or_default(),
    )
}

/// Reads a tail that is an array of `T`. An incomplete last item is left out.
#[inline]
pub fn items<T: Pod>(mut tail: &[u8]) -> impl Iterator<Item = T> {
    const { assert!(size_of::<T>() > 0) };
    core::iter::from_fn(move || {
        let (item, rest) = split_off(tail)?;
        tail = rest;
        Some(item)
    })
}

/// The payload of a notice. The recorder puts it into words, as a gap in the run.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    /// The variant of the source's [`NoticeKind`].
    pub code: u64,
    /// A detail that the variant describes, such as an error number.
    pub number: u64,
}

/// A source's enum of the things that it may fail to record. `notices!` declares one.
pub trait NoticeKind: Copy {
    /// The id under which the source's notices are sent.
    const ID: MessageId;

    /// Returns the payload for this notice, with its number.
    fn with_number(self, number: u64) -> Notice;

    /// Reads a notice and its number from a payload.
    fn decode(payload: &[u8]) -> Option<(Self, u64)>;
}

/// Declares the enum of one source's notices, given the source's tag.
macro_rules! notices {
    ($(#[$meta:meta])* $name:ident of $source:path { $($variants:tt)* }) => {
        $crate::wire::wire_enum! { $(#[$meta])* $name { $($variants)* } }

        impl $crate::message::NoticeKind for $name {
            const ID: $crate::message::MessageId = $source.message(0);

            #[inline]
            fn with_number(self, number: u64) -> $crate::message::Notice {
                $crate::message::Notice { code: self as u64, number }
            }

            fn decode(payload: &[u8]) -> Option<(Self, u64)> {
                let (notice, _) = $crate::message::split_off::<$crate::message::Notice>(payload)?;
                Some((Self::from_wire(notice.code.try_into().ok()?)?, notice.number))
            }
        }
    };
}
pub(crate) use notices;

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: SourceTag = SourceTag::new(*b"ab");

    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C)]
    struct Example {
        wide: u64,
        low: u32,
        high: u32,
    }

    impl AgentMessage for Example {
        const ID: MessageId = SOURCE.message(7);
    }

    notices! {
        ExampleNotice of SOURCE {
            Missing = 1,
            Refused = 2,
        }
    }

    const EXAMPLE: Example = Example {
        wide: 0x0102,
        low: 3,
        high: 4,
    };
    const EXAMPLE_BYTES: &[u8] = b"\x02\x01\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0";

    #[test]
    fn an_id_holds_its_source_and_its_number() {
        assert_eq!(Example::ID.to_wire(), 0x61_62_07);
        assert_eq!(Example::ID.source(), SOURCE);
        assert_eq!(Example::ID.number(), 7);
    }

    #[test]
    fn a_number_wider_than_a_tag_and_a_byte_is_no_id() {
        assert_eq!(MessageId::from_wire(0x61_62_07), Some(Example::ID));
        assert_eq!(MessageId::from_wire(0x01_61_62_07), None);
    }

    #[test]
    fn a_message_is_encoded_as_its_fields_in_order() {
        assert_eq!(EXAMPLE.encode(), EXAMPLE_BYTES);
    }

    #[test]
    fn a_payload_is_decoded_at_any_alignment_and_keeps_its_tail() {
        for offset in 0..8 {
            let bytes = [&[0; 8][..offset], EXAMPLE_BYTES, b"tail"].concat();
            let decoded = Example::decode(&bytes[offset..]);
            assert_eq!(decoded, Some((EXAMPLE, &b"tail"[..])));
        }
    }

    #[test]
    fn a_short_payload_is_refused() {
        assert_eq!(Example::decode(&EXAMPLE_BYTES[..15]), None);
    }

    #[test]
    fn an_incomplete_last_item_is_left_out() {
        let numbers: Vec<u16> = items(&[1, 0, 2, 1, 9]).collect();
        assert_eq!(numbers, [1, 258]);
    }

    #[test]
    fn a_notice_arrives_with_its_number_as_message_zero() {
        let notice = ExampleNotice::Refused.with_number(13);
        let decoded = ExampleNotice::decode(bytemuck::bytes_of(&notice));
        assert_eq!(decoded, Some((ExampleNotice::Refused, 13)));
        assert_eq!(ExampleNotice::ID.to_wire(), 0x61_62_00);
    }

    #[test]
    fn a_notice_with_an_unknown_code_is_refused() {
        for code in [0, 3, 1 << 32 | 1] {
            let notice = Notice { code, number: 0 };
            assert_eq!(ExampleNotice::decode(bytemuck::bytes_of(&notice)), None);
        }
    }
}
