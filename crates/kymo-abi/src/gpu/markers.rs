//! The message for a *marker*: a call by which a program labels an instant, or begins or ends a named
//! range of time. Markers come from NVTX, from ROCTx and from PyTorch's operators. GPU work is later
//! charged to the ranges that were open when it was launched.

use bytemuck::{Pod, Zeroable};

use super::notices::SOURCE;
use crate::message::{AgentMessage, MessageId};
use crate::wire::wire_enum;

/// [`MarkerMessage::bytes`] of a marker that has no size.
const NO_BYTES: u64 = u64::MAX;

wire_enum! {
    /// What a marker does.
    MarkerKind {
        /// Begins a range inside the thread's innermost one of the same domain.
        Push = 1,
        /// Ends the thread's innermost pushed range of that domain.
        Pop = 2,
        /// Begins a range that any thread may end.
        Start = 3,
        /// Ends a started range.
        End = 4,
        /// Labels an instant.
        Mark = 5,
        /// Says that the innermost range is a PyTorch operator, whose backward one will have this key.
        Forward = 6,
        /// Says that the innermost range is the backward operator of the `Forward` with this key.
        Backward = 7,
        /// As `Pop`, but the thread's launches belong to the range until the next one begins.
        Leave = 8,
    }
}

/// A marker without its texts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marker {
    /// What the marker does.
    pub kind: MarkerKind,
    /// The time-stamp counter at the call.
    pub ticks: u64,
    /// The system's id of the calling thread.
    pub tid: u32,
    /// Identifies the domain of a push or a pop, and the range of a start or an end.
    pub key: u64,
    /// The size of a collective's message, if the marker is NCCL's.
    pub bytes: Option<u64>,
}

/// The texts that follow a marker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MarkerTexts<'a> {
    /// The namespace of the marker, such as `NCCL`. Empty for NVTX's default one.
    pub domain: &'a [u8],
    /// The name of the range or the instant.
    pub text: &'a [u8],
}

/// A [`Marker`] as it is sent. The tail is its domain, a zero byte, and its text.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct MarkerMessage {
    kind: u32,
    tid: u32,
    ticks: u64,
    key: u64,
    bytes: u64,
}

impl AgentMessage for MarkerMessage {
    const ID: MessageId = SOURCE.message(12);
}

impl Marker {
    /// Returns the marker as it is sent.
    #[inline]
    pub fn to_message(self) -> MarkerMessage {
        MarkerMessage {
            kind: self.kind as u32,
            tid: self.tid,
            ticks: self.ticks,
            key: self.key,
            bytes: self.bytes.unwrap_or(NO_BYTES),
        }
    }

    /// Reads the payload of a [`MarkerMessage`], unless it is cut short or of an unknown kind.
    pub fn decode(payload: &[u8]) -> Option<(Self, MarkerTexts<'_>)> {
        let (message, tail) = MarkerMessage::decode(payload)?;
        let marker = Self {
            kind: MarkerKind::from_wire(message.kind)?,
            ticks: message.ticks,
            tid: message.tid,
            key: message.key,
            bytes: (message.bytes != NO_BYTES).then_some(message.bytes),
        };
        let mut texts = tail.splitn(2, |byte| *byte == 0);
        Some((
            marker,
            MarkerTexts {
                domain: texts.next()?,
                text: texts.next()?,
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUSH: Marker = Marker {
        kind: MarkerKind::Push,
        ticks: 9,
        tid: 7,
        key: 5,
        bytes: None,
    };

    #[test]
    fn a_marker_keeps_the_layout_that_captures_have() {
        let words: [u64; 4] = bytemuck::cast(PUSH.to_message());
        assert_eq!(words, [7 << 32 | 1, 9, 5, u64::MAX]);
    }

    #[test]
    fn a_marker_arrives_with_its_size_and_both_texts() {
        for bytes in [None, Some(0), Some(64)] {
            let marker = Marker { bytes, ..PUSH };
            let payload = [marker.to_message().encode(), b"NCCL\0a\0b"].concat();
            let texts = MarkerTexts {
                domain: b"NCCL",
                text: b"a\0b",
            };
            assert_eq!(Marker::decode(&payload), Some((marker, texts)));
        }
    }

    #[test]
    fn a_marker_without_the_end_of_its_domain_is_refused() {
        assert_eq!(
            Marker::decode(&[PUSH.to_message().encode(), b"NCCL"].concat()),
            None
        );
    }
}
