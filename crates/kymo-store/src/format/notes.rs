//! *Notes*, which are what is known of a region beside its time, such as the message that an MPI
//! call has sent. A note is stored as a kind, a count, and that many numbers.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::{NameId, Nanos, varint};

// The kinds of note, as they are stored.
const SEND: u8 = 0;
const RECEIVE: u8 = 1;
const ACCESS: u8 = 2;
const COLLECTIVE: u8 = 3;
const BYTES: u8 = 4;
const POLLS: u8 = 5;
const WAIT: u8 = 6;
const ANNOTATION: u8 = 7;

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

/// Hashes some numbers into one. Stored runs hold such hashes, so the function must never change.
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
                let kind = if matches!(self, Self::Send(_)) {
                    SEND
                } else {
                    RECEIVE
                };
                let PeerMessage {
                    peer,
                    tag,
                    communicator,
                    bytes,
                    number,
                } = message;
                put(
                    kind,
                    &[peer.into(), tag.into(), communicator.into(), bytes, number],
                );
            }
            Self::Access {
                is_write,
                peer,
                bytes,
            } => put(ACCESS, &[is_write.into(), peer.into(), bytes]),
            Self::Collective {
                communicator,
                bytes,
            } => put(COLLECTIVE, &[communicator.into(), bytes]),
            Self::Bytes(bytes) => put(BYTES, &[bytes]),
            Self::Polls { count, total_ns } => put(POLLS, &[count, total_ns.0]),
            Self::Wait { address, holder } => put(WAIT, &[address, holder.into()]),
            Self::Annotation { name, form, value } => {
                // A form that notes do not have is stored as an address.
                let form = FORMS.iter().position(|known| *known == form).unwrap_or(1);
                put(ANNOTATION, &[name.into(), form as u64, value]);
            }
        }
    }

    /// `names` has the run's id for each of the part's.
    #[inline(always)]
    pub(crate) fn decode(bytes: &mut &[u8], names: &[NameId]) -> Option<Self> {
        let kind = u8::try_from(varint::take(bytes)?).ok()?;
        let count = varint::take(bytes)? as usize;
        let mut numbers = [0; 5];
        for number in numbers.get_mut(..count)? {
            *number = varint::take(bytes)?;
        }
        Some(match (kind, numbers) {
            (SEND | RECEIVE, [peer, tag, communicator, bytes, number]) => {
                let message = PeerMessage {
                    peer: peer as u32,
                    tag: tag as u32,
                    communicator: communicator as u32,
                    bytes,
                    number,
                };
                if kind == SEND {
                    Self::Send(message)
                } else {
                    Self::Receive(message)
                }
            }
            (ACCESS, [is_write, peer, bytes, ..]) => Self::Access {
                is_write: is_write != 0,
                peer: peer as u32,
                bytes,
            },
            (COLLECTIVE, [communicator, bytes, ..]) => Self::Collective {
                communicator: communicator as u32,
                bytes,
            },
            (BYTES, [bytes, ..]) => Self::Bytes(bytes),
            (POLLS, [count, total_ns, ..]) => Self::Polls {
                count,
                total_ns: Nanos(total_ns),
            },
            (WAIT, [address, holder, ..]) => Self::Wait {
                address,
                holder: holder as u32,
            },
            (ANNOTATION, [name, form, mut value, ..]) => {
                let form = *FORMS.get(form as usize)?;
                if form.is_none() {
                    value = (*names.get(value as usize)?).into();
                }
                Self::Annotation {
                    name: *names.get(name as usize)?,
                    form,
                    value,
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
    let mut length = 2;
    for number in numbers {
        length = varint::put_at(room, length, *number);
    }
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
