//! *Notes*, which are what is known of a region beside its time, such as the message that an MPI
//! call has sent. A note is stored as a kind, a count, and that many numbers.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::{NameId, Nanos, varint};

/// One fact about a region.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    /// The call has begun to send a message.
    Send(PeerMessage),
    /// The call has received a message.
    Receive(PeerMessage),
    /// The call has written to a peer's memory, or read from it.
    Access {
        is_write: bool,
        peer: u32,
        bytes: u64,
    },
    /// What this rank has brought to a collective.
    Collective {
        communicator: u32,
        bytes: u64,
    },
    Bytes(u64),
    /// The region stands for this many polls that failed, which took this long in all.
    Polls {
        count: u64,
        total_ns: Nanos,
    },
    /// The call has waited for a lock, a condition or a barrier. The other thread's system id may
    /// be zero.
    Wait {
        address: u64,
        holder: u32,
    },
    /// A value that the program has given it. A text has no form, and is a name.
    Annotation {
        name: NameId,
        form: Option<ValueForm>,
        value: u64,
    },
}

/// One end of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PeerMessage {
    /// The other end's rank in the world.
    pub peer: u32,
    pub tag: u32,
    /// The communicator's id, which is the same on all its ranks. That of the world is zero.
    pub communicator: u32,
    pub bytes: u64,
    /// The message's place among those with this sender, receiver, tag and communicator, from one.
    /// Zero if unknown.
    pub number: u64,
}

const FORMS: [Option<ValueForm>; 5] = [
    None,
    Some(ValueForm::Address),
    Some(ValueForm::Signed),
    Some(ValueForm::Unsigned),
    Some(ValueForm::Real),
];

/// A number that stands for these. Those in runs rely on it.
pub fn fingerprint(words: &[u64]) -> u64 {
    words.iter().fold(0x6b79_6d6f, |hash, word| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    })
}

impl Note {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Send(PeerMessage { bytes, .. })
            | Self::Receive(PeerMessage { bytes, .. })
            | Self::Access { bytes, .. }
            | Self::Collective { bytes, .. }
            | Self::Bytes(bytes) => bytes,
            _ => 0,
        }
    }

    /// For a note of `rank`: what both ends of its message have in common, and no other message.
    pub fn message_id(self, rank: u32) -> Option<u64> {
        let (message, [from, to]) = match self {
            Self::Send(send) => (send, [rank, send.peer]),
            Self::Receive(receive) => (receive, [receive.peer, rank]),
            _ => return None,
        };
        (message.number > 0).then(|| {
            fingerprint(&[
                from.into(),
                to.into(),
                message.tag.into(),
                message.communicator.into(),
                message.number,
            ])
        })
    }

    #[inline(always)]
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        let mut put = |kind, numbers: &[u64]| put_note(out, kind, numbers);
        match self {
            Self::Send(message) | Self::Receive(message) => {
                put(
                    u8::from(matches!(self, Self::Receive(_))),
                    &[
                        message.peer.into(),
                        message.tag.into(),
                        message.communicator.into(),
                        message.bytes,
                        message.number,
                    ],
                );
            }
            Self::Access {
                is_write,
                peer,
                bytes,
            } => put(2, &[is_write.into(), peer.into(), bytes]),
            Self::Collective {
                communicator,
                bytes,
            } => put(3, &[communicator.into(), bytes]),
            Self::Bytes(bytes) => put(4, &[bytes]),
            Self::Polls {
                count,
                total_ns: Nanos(total_ns),
            } => put(5, &[count, total_ns]),
            Self::Wait { address, holder } => put(6, &[address, holder.into()]),
            Self::Annotation { name, form, value } => put(
                7,
                &[
                    name.into(),
                    FORMS.iter().position(|known| *known == form).unwrap_or(1) as u64,
                    value,
                ],
            ),
        }
    }

    /// `names` has the run's id for each of the part's.
    #[inline(always)]
    pub(crate) fn decode(bytes: &mut &[u8], names: &[NameId]) -> Option<Self> {
        let (kind, mut numbers) = (varint::take(bytes)?, [0; 5]);
        for number in numbers.get_mut(..varint::take(bytes)? as usize)? {
            *number = varint::take(bytes)?;
        }
        let [a, b, c, d, e] = numbers;
        let message = PeerMessage {
            peer: a as u32,
            tag: b as u32,
            communicator: c as u32,
            bytes: d,
            number: e,
        };
        Some(match kind {
            0 => Self::Send(message),
            1 => Self::Receive(message),
            2 => Self::Access {
                is_write: a != 0,
                peer: b as u32,
                bytes: c,
            },
            3 => Self::Collective {
                communicator: a as u32,
                bytes: b,
            },
            4 => Self::Bytes(a),
            5 => Self::Polls {
                count: a,
                total_ns: Nanos(b),
            },
            6 => Self::Wait {
                address: a,
                holder: b as u32,
            },
            7 => {
                let (name, form) = (*names.get(a as usize)?, *FORMS.get(b as usize)?);
                Self::Annotation {
                    name,
                    form,
                    value: if form.is_some() {
                        c
                    } else {
                        (*names.get(c as usize)?).into()
                    },
                }
            }
            _ => return None,
        })
    }
}

/// Appends a note. It reserves its room at once, as each push would store the vector's length.
#[inline(always)]
fn put_note(out: &mut Vec<u8>, kind: u8, numbers: &[u64]) {
    const ROOM: usize = 64;
    let start = out.len();
    out.extend_from_slice(&[0; ROOM]);
    let Some(room) = out.last_chunk_mut::<ROOM>() else {
        return;
    };
    [room[0], room[1]] = [kind, numbers.len() as u8];
    let length = numbers
        .iter()
        .fold(2, |at, number| varint::put_at(room, at, *number));
    out.truncate(start + length);
}

/// How the number of an argument is to be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueForm {
    Address,
    Signed,
    Unsigned,
    /// The bits of an `f64`.
    Real,
    /// Three values.
    Triple,
    /// A struct, which has no value.
    Opaque,
    /// A name of the part.
    Text,
    /// The bits of an `f64`: what a hardware counter has counted in a dispatch.
    Count,
}

impl ValueForm {
    /// How its values are shown.
    pub fn text(self, values: &[u64]) -> String {
        match (self, values) {
            (Self::Address, [value]) => format!("{value:#x}"),
            (Self::Signed, [value]) => (*value as i64).to_string(),
            (Self::Real | Self::Count, [value]) => f64::from_bits(*value).to_string(),
            (_, [value]) => value.to_string(),
            (_, [x, y, z]) => format!("{{x={x}, y={y}, z={z}}}"),
            _ => "{...}".into(),
        }
    }

    /// A text as a number, if that is shown as the same text.
    pub(crate) fn number(text: &str) -> Option<(Self, u64)> {
        let (form, value) = match text.strip_prefix("0x") {
            Some(digits) => (Self::Address, u64::from_str_radix(digits, 16).ok()?),
            None if text.starts_with('-') => (Self::Signed, text.parse::<i64>().ok()? as u64),
            None => (Self::Unsigned, text.parse().ok()?),
        };
        (form.text(&[value]) == text).then_some((form, value))
    }

    /// How many values it takes.
    pub fn width(self) -> usize {
        match self {
            Self::Triple => 3,
            Self::Opaque => 0,
            _ => 1,
        }
    }
}
