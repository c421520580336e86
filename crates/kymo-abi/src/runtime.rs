//! The records of *named regions*: library calls that the agent (Kymo's library in the profiled
//! process) wraps, and timed intervals that a program or its runtime names.
//!
//! A name is sent once, as a [`NameDefinition`], which puts it into a numbered *slot* of the sending
//! thread's ring buffer. The region is then an entry record and an exit record, like a traced
//! function, whose id is [`FIRST_SLOT`] plus that slot.
//!
//! The records of a wrapped call hold its stack pointer. A *floating* region belongs to no stack
//! frame, and its records hold a small number instead: [`BY_NAME`], or a [`Library`].

use bytemuck::{Pod, Zeroable};

use crate::message::{AgentMessage, MessageId, SourceTag, notices};
use crate::record::SITE_IDS;
use crate::wire::wire_enum;

/// The tag of the messages about named regions.
pub const SOURCE: SourceTag = SourceTag::new(*b"rt");

notices! {
    /// What could not be recorded of named regions.
    RuntimeNotice of SOURCE {
        /// A region had a null or empty name.
        Nameless = 1,
        /// The program has an OpenMP tool of its own.
        OtherOpenMpTool = 2,
        /// The program has a Kokkos from 3.4 to 3.6, which loads the agent only under `--kokkos`.
        OldKokkos = 3,
    }
}

/// How many names a ring holds at once.
pub const NAME_SLOTS: u32 = 4096;
/// The record id of the first slot. The ids of traced functions lie below.
pub const FIRST_SLOT: u32 = SITE_IDS - NAME_SLOTS;

/// In place of a stack pointer: a floating region begins, or the innermost one of this name ends.
pub const BY_NAME: u64 = 0;
/// An exit with a [`Library`] in place of its stack pointer ends that library's innermost floating
/// region. With this added, it is no error if there is none.
pub const IF_ANY: u64 = 64;
/// Real stack pointers are at least this.
pub const LOWEST_POINTER: u64 = 4096;

/// The domain of the markers that come from ROCTx.
pub const ROCTX_DOMAIN: &[u8] = b"ROCTx";

/// The library that a name comes from, which decides the region's category in a run.
///
/// A source of wrapped calls declares its own, as [`crate::va_api`] does. Numbers up to 12 are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Library(u32);

impl Library {
    /// MPI's calls.
    pub const MPI: Self = Self::new(1);
    /// OpenMP's regions.
    pub const OPENMP: Self = Self::new(2);
    /// Kokkos's kernels and regions.
    pub const KOKKOS: Self = Self::new(3);
    /// Calls of POSIX threads.
    pub const PTHREAD: Self = Self::new(4);
    /// libnuma's calls.
    pub const NUMA: Self = Self::new(5);
    /// UCX's calls.
    pub const UCX: Self = Self::new(6);
    /// OpenSHMEM's calls.
    pub const SHMEM: Self = Self::new(7);
    /// Regions that the program names itself.
    pub const USER: Self = Self::new(9);
    /// Kokkos's sections, which overlap its other regions freely.
    pub const KOKKOS_SECTION: Self = Self::new(10);
    /// Python's calls. Their records hold a [`crate::python::passage`] in place of the stack pointer.
    pub const PYTHON: Self = Self::new(11);
    /// Python's garbage collections.
    pub const PYTHON_GC: Self = Self::new(12);

    /// Makes the library with this number, which no other may have. It must lie between zero and
    /// [`IF_ANY`], so that it can stand in for a stack pointer.
    pub const fn new(number: u32) -> Self {
        assert!(number > 0 && (number as u64) < IF_ANY);
        Self(number)
    }

    /// The library's number, as an exit record holds it.
    #[inline(always)]
    pub const fn number(self) -> u64 {
        self.0 as u64
    }
}

/// Puts a name into a slot of the ring. The tail is the name, a zero byte, and the path of the file
/// that `address` refers to.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct NameDefinition {
    /// The slot, below [`NAME_SLOTS`]. The name that it held is forgotten.
    pub slot: u32,
    /// Where the name comes from.
    pub library: Library,
    /// The address, in the file, of code whose source line the name is to mention, or zero. A Python
    /// function has its number in the low half, and its first line in the high half.
    pub address: u64,
}

impl AgentMessage for NameDefinition {
    const ID: MessageId = SOURCE.message(1);
}

wire_enum! {
    /// What a wrapped call has done. Most of these are MPI's.
    Operation {
        /// The call has sent a message, or begun to.
        Send = 1,
        /// The call has received a message.
        Receive = 2,
        /// The request will receive a message.
        Post = 3,
        /// The request will send this message whenever it is started.
        PrepareSend = 4,
        /// The request will receive a message whenever it is started.
        PrepareReceive = 5,
        /// The request has been started.
        Start = 6,
        /// The request is done. If it was a receive, it has got this message.
        Complete = 7,
        /// The request is gone.
        Free = 8,
        /// The call is a collective. The tag is 1 if no rank can leave it before all have come.
        Collective = 9,
        /// The request is an MPI window on the communicator.
        Window = 10,
        /// The call has written to the MPI window that stands in place of the communicator.
        Put = 11,
        /// The call has read from such a window.
        Get = 12,
        /// The call has moved or allocated some bytes.
        Bytes = 13,
        /// The region stands for `request` polls that failed, and took `bytes` ticks.
        Polls = 14,
        /// The call has waited for the lock at the address `request`, which the thread `tag` held.
        Wait = 15,
        /// The request will take part in this collective whenever it is started.
        PrepareCollective = 16,
        /// The request will send this message in partitions whenever it is started.
        PreparePartitionedSend = 17,
        /// The request will receive a message in partitions whenever it is started.
        PreparePartitionedReceive = 18,
        /// The request will receive a message of up to this size, which its status will not describe.
        PostWithoutStatus = 19,
        /// The program has asked to cancel the request.
        Cancel = 20,
        /// The request is the handle of a communicator that will be a copy of this one.
        Duplicate = 21,
    }
}

/// The message that says what a wrapped call has done. It comes just before the call's exit record.
///
/// Every MPI call sends one, so it is packed by hand into the room of two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallInfo {
    /// What was done, which also says what the other fields mean.
    pub operation: Operation,
    /// The other rank in the communicator, or negative if there is none. 24 bits of it are sent.
    pub peer: i32,
    /// The MPI message's tag.
    pub tag: i32,
    /// The handle of the MPI communicator.
    pub communicator: u64,
    /// How much data the call has moved.
    pub bytes: u64,
    /// The handle of the MPI request.
    pub request: u64,
}

impl CallInfo {
    /// The id under which this message is sent.
    pub const ID: MessageId = SOURCE.message(2);
    /// The size of the payload.
    pub const BYTES: usize = 32;

    /// Describes an operation that has no peer, and zero for its other numbers.
    pub const fn of(operation: Operation) -> Self {
        Self {
            operation,
            peer: -1,
            tag: 0,
            communicator: 0,
            bytes: 0,
            request: 0,
        }
    }

    /// Packs the payload. Its first word holds the operation (8 bits), the peer (24) and the tag (32).
    #[inline]
    pub fn encode(self) -> [u64; 4] {
        let first = u64::from(self.tag as u32) << 32
            | u64::from((self.peer as u32) << 8)
            | self.operation as u64;
        [first, self.communicator, self.bytes, self.request]
    }

    /// Unpacks a payload, unless its operation is unknown.
    #[inline]
    pub fn decode([first, communicator, bytes, request]: [u64; 4]) -> Option<Self> {
        Some(Self {
            operation: Operation::from_wire(first as u32 & 255)?,
            peer: first as i32 >> 8,
            tag: (first >> 32) as i32,
            communicator,
            bytes,
            request,
        })
    }
}

wire_enum! {
    /// How to read the value of an [`Annotation`].
    ValueKind {
        /// An `i64`.
        Signed = 1,
        /// A `u64`.
        Unsigned = 2,
        /// The bits of an `f64`.
        Real = 3,
        /// A pointer.
        Address = 4,
        /// The text in the message's tail.
        Text = 5,
    }
}

/// A named value for the thread's innermost floating region. The tail is the name, a zero byte, and
/// the value if that is a text.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Annotation {
    /// A [`ValueKind`].
    pub kind: u32,
    /// Not zero if the value is instead an argument of the Python call that has just begun.
    pub is_call_argument: u32,
    /// The value, unless it is a text.
    pub value: u64,
}

impl AgentMessage for Annotation {
    const ID: MessageId = SOURCE.message(3);
}

/// The domain of PyTorch's ranges.
pub const TORCH_DOMAIN: &[u8] = b"PyTorch";
/// The key of that domain. No domain of NVTX has this address.
pub const TORCH_KEY: u64 = 3;

/// Returns the key of the domain that a pushed range belongs to. A range of PyTorch's may add the
/// aligned address of its call to [`TORCH_KEY`], so that it can end out of turn.
pub fn domain_key(key: u64) -> u64 {
    if key % 8 == TORCH_KEY { TORCH_KEY } else { key }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_peers_and_tags_survive_packing() {
        for (peer, tag) in [(-1, -1), (0, i32::MAX), ((1 << 23) - 1, 0), (-(1 << 23), 7)] {
            let info = CallInfo {
                peer,
                tag,
                communicator: 1,
                bytes: 2,
                request: 3,
                ..CallInfo::of(Operation::Duplicate)
            };
            assert_eq!(CallInfo::decode(info.encode()), Some(info));
        }
    }

    #[test]
    fn an_unknown_operation_is_refused() {
        assert_eq!(CallInfo::decode([0; 4]), None);
        assert_eq!(CallInfo::decode([200, 0, 0, 0]), None);
    }

    #[test]
    fn all_of_pytorchs_keys_share_one_domain() {
        assert_eq!(domain_key(0x7000 + TORCH_KEY), TORCH_KEY);
        assert_eq!(domain_key(0x7000), 0x7000);
    }
}
