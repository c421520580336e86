//! The records of wrapped calls, and of regions that a program or its runtime names.
//!
//! They are entries and exits whose ids are slots of their ring, which [`Message::Name`] fills. A
//! call has its stack pointer. A *floating* region belongs to no frame, and has a small number instead.
//!
//! [`Message::Name`]: crate::record::Message::Name

use crate::record::SITE_IDS;
use crate::wire_enum;

/// How many names a ring has at once.
pub const NAME_SLOTS: u32 = 4096;
/// The id of the first slot. Functions' ids lie below.
pub const FIRST_SLOT: u32 = SITE_IDS - NAME_SLOTS;

/// In place of a stack pointer: a floating region begins, or the innermost of this name ends.
pub const BY_NAME: u64 = 0;
/// Added to a [`Library`] there, for the end of its innermost region: it need not have one.
pub const IF_ANY: u64 = 64;
/// Real stack pointers are at least this.
pub const LOWEST_POINTER: u64 = 4096;

/// The domain of the markers that come from ROCTx.
pub const ROCTX_DOMAIN: &[u8] = b"ROCTx";

wire_enum! {
    /// Where a name comes from.
    #[allow(missing_docs)]
    Library {
        Mpi = 1,
        OpenMp = 2,
        Kokkos = 3,
        Pthread = 4,
        Numa = 5,
        Ucx = 6,
        Shmem = 7,
        VaApi = 8,
        User = 9,
        /// These overlap Kokkos's other regions freely.
        KokkosSection = 10,
        /// Its records have a [`crate::python::passage`] in place of the stack pointer.
        Python = 11,
    }
}

wire_enum! {
    /// What a call has done. Peers are ranks in the communicator, and negative if there is none.
    Deed {
        /// It has sent a message, or begun to.
        Send = 1,
        /// It has received one.
        Receive = 2,
        /// The request will receive one.
        Post = 3,
        /// The request will send this message whenever it is started.
        PrepareSend = 4,
        /// It will receive one whenever it is started.
        PrepareReceive = 5,
        /// It has been started.
        Start = 6,
        /// It is done. If it was a receive, it has got this message.
        Complete = 7,
        /// It is gone.
        Free = 8,
        /// A collective. The tag is 1 if no rank can leave it before all have come.
        Collective = 9,
        /// The request is a window on the communicator.
        Window = 10,
        /// It has written to the window that stands for the communicator.
        Put = 11,
        /// It has read from it.
        Get = 12,
        /// It has moved or allocated some bytes.
        Bytes = 13,
        /// The region stands for `request` polls that failed, and took `bytes` ticks.
        Polls = 14,
        /// It has waited for the lock at `request`, which the thread `tag` held.
        Wait = 15,
        /// The request will take part in this collective whenever it is started.
        PrepareCollective = 16,
        /// The request will send this message in partitions whenever it is started.
        PreparePartitionedSend = 17,
        /// The request will receive such a message whenever it is started.
        PreparePartitionedReceive = 18,
        /// The request will receive a message of up to this size, which its status will not describe.
        PostWithoutStatus = 19,
        /// The program has asked to cancel the request.
        Cancel = 20,
        /// The request is the handle of a communicator that will be a copy of this one.
        Duplicate = 21,
    }
}

/// The payload of [`crate::record::Message::Detail`], which comes just before a call's exit.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Detail {
    pub deed: Deed,
    /// It has 24 bits.
    pub peer: i32,
    pub tag: i32,
    pub communicator: u64,
    pub bytes: u64,
    pub request: u64,
}

impl Detail {
    /// Its size when it is sent.
    pub const BYTES: usize = 32;

    /// One that has no numbers yet.
    pub const fn of(deed: Deed) -> Self {
        Self {
            deed,
            peer: -1,
            tag: 0,
            communicator: 0,
            bytes: 0,
            request: 0,
        }
    }

    /// As it is sent.
    pub fn encode(self) -> [u64; 4] {
        let first = u64::from(self.tag as u32) << 32
            | u64::from((self.peer as u32) << 8)
            | self.deed as u64;
        [first, self.communicator, self.bytes, self.request]
    }

    /// `None` if its deed is unknown.
    #[inline]
    pub fn decode([first, communicator, bytes, request]: [u64; 4]) -> Option<Self> {
        let (deed, peer, tag) = (
            Deed::from_wire(first as u32 & 255)?,
            first as i32 >> 8,
            (first >> 32) as i32,
        );
        Some(Self {
            deed,
            peer,
            tag,
            communicator,
            bytes,
            request,
        })
    }
}

wire_enum! {
    /// How a communicator has become known.
    Birth {
        /// All its ranks have just made it.
        Made = 1,
        /// It is used for the first time.
        Found = 2,
        /// It joins two groups, and its ranks are the other's.
        Between = 3,
    }
}

/// Added to a [`ValueKind`], for an argument of the Python call that has just begun.
pub const OF_LAST_CALL: u64 = 1 << 32;

wire_enum! {
    /// What the value of an annotation is.
    #[allow(missing_docs)]
    ValueKind {
        Signed = 1,
        Unsigned = 2,
        Real = 3,
        Address = 4,
        Text = 5,
    }
}

/// The domain of PyTorch's ranges.
pub const TORCH_DOMAIN: &[u8] = b"PyTorch";
/// Their key, which is the address of no domain of NVTX.
pub const TORCH_KEY: u64 = 3;

/// The key of the domain that a pushed range belongs to. A range of PyTorch's may add the aligned
/// address of its call to [`TORCH_KEY`], so that it can end out of turn.
pub fn domain_key(key: u64) -> u64 {
    if key % 8 == TORCH_KEY { TORCH_KEY } else { key }
}
