//! What threads write into their rings.
//!
//! ```text
//! byte 0        6        12     16
//!      | value  | ticks  | site |      site = id << 2 | kind
//! ```
//!
//! `value` is the stack pointer, or for a message the length of the payload that follows, padded
//! to a whole record. The reader restores the top 16 bits of `ticks` from its own clock.

use crate::wire_enum;

/// The size of a record.
pub const RECORD_BYTES: usize = 16;
/// The longest payload of a message.
pub const MAX_PAYLOAD: usize = 32 << 10;
/// The most that is copied of a launch's stack. cuBLAS alone has frames of tens of kilobytes.
pub const MAX_LAUNCH_BYTES: usize = 256 << 10;
/// The bit that marks the id of a stack which several launches have. Newer ids are higher.
pub const SHARED_STACK: u64 = 1 << 63;
/// The bits of `value` and of `ticks` that a record keeps.
pub const FIELD_MASK: u64 = (1 << 48) - 1;
/// One more than the largest id that a site can carry.
pub const SITE_IDS: u32 = 1 << 30;
/// The id of a [`Kind::Resume`] at a landing pad, which never changes stacks. Others have id 0.
pub const LANDING_PAD: u32 = 1;

/// A loop's records have a stack pointer this much lower than the true one. That places the loop
/// below its function and above what it calls, and tells it from both.
pub const LOOP_OFFSET: u64 = 4;

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// A function was entered. The id names it.
    Enter = 0,
    /// A function is about to return or to make a tail call.
    Exit = 1,
    /// Control jumps to the frame at this stack pointer: an exception, `longjmp` or a fiber.
    Resume = 2,
    /// A payload follows. The id is a [`Message`].
    Message = 3,
}

impl Kind {
    /// The `site` field of a record of this kind.
    pub const fn site(self, id: u32) -> u32 {
        id << 2 | self as u32
    }
}

wire_enum! {
    /// What a payload holds. Numbers are little-endian.
    Message {
        /// The ring now belongs to this thread: its id (`u32`), then its name.
        ThreadStart = 1,
        /// The thread is ending: its name.
        ThreadEnd = 2,
        /// A fiber will run on this memory: address and size (`u64` each).
        FiberStack = 3,
        /// The thread's signal handlers will run on this memory: address and size.
        SignalStack = 4,
        /// Something cannot be recorded: a [`Notice`] (`u32`), then a number (`u64`).
        Notice = 5,
        /// CUPTI is recording: its version (`u32`).
        CuptiStart = 6,
        /// The name of an API call: record kind and callback id (`u32` each), then text.
        CuptiCallName = 7,
        /// A string that later records point to: its address (`u64`), then text.
        CuptiString = 8,
        /// Activity records, each after its length (`u32`).
        CuptiRecords = 9,
        /// A timer's sample: the CPU time since the last (`u64`); the number of Python frames, and 1 if
        /// they are all (`u32` each); those frames as in `PythonFrames`; the general registers and the
        /// program counter as in a signal's context; and the stack from its pointer up.
        Sample = 10,
        /// The value of each metric (`u64`), for the record that follows.
        Metrics = 11,
        /// A marker: a [`Marker`], the name of its domain, a zero byte, and its text.
        Marker = 12,
        /// The program asks for recording to start (1) or to stop (0), as one byte.
        ProfilerSwitch = 13,
        /// A context has been made on the device with this ordinal (`u32`).
        CuptiContext = 14,
        /// A stream's id (`u64`), then its name.
        CuptiStreamName = 15,
        /// A node of a graph: its id, that of the node that it copies or zero, and the thread's
        /// (`u64` each).
        CuptiGraphNode = 16,
        /// A call's record kind, callback id and correlation id (`u32` each), then its arguments.
        CuptiArguments = 17,
        /// A correlation id, a graph node's, or a [`SHARED_STACK`]'s. Then the registers as in a sample.
        /// It follows its stack.
        LaunchStack = 18,
        /// The next bytes of that stack, from its pointer up.
        StackPiece = 19,
        /// A slot and a [`crate::runtime::Library`] (`u32` each), the address in a file of the code
        /// that the name is to mention or zero (`u64`), its text, a zero byte, and that file's path.
        /// A Python function has its number and its first line (`u32` each) in place of the address.
        Name = 20,
        /// A [`crate::runtime::Detail`].
        Detail = 21,
        /// MPI has started: the world's handle, the rank, the size, and whether several threads
        /// may call it (`u64` each).
        Rank = 22,
        /// A handle, a [`crate::runtime::Birth`], a size, and a first rank (`u64` each). Then the
        /// world's rank (`i32`) for that one and the next ones.
        Communicator = 23,
        /// For the innermost region: a [`crate::runtime::ValueKind`] and a value (`u64` each), the
        /// name, a zero byte, and any text.
        Annotation = 24,
        /// Whether the thread's functions are traced, and whether that holds for later threads too.
        Tracing = 25,
        /// Items of [`crate::rocprofiler`].
        Rocm = 26,
        /// A code object's id (`u64`), and the next of its bytes.
        CodeBytes = 27,
        /// The next Python frames of a launch, from the innermost out, as [`crate::python::Activation`]s.
        PythonFrames = 28,
        /// A [`crate::rocprofiler::Service`] (`u64`) that CUPTI is to give, and its counters between commas.
        CuptiService = 29,
        /// The status (`u64`) with which CUPTI has ended that service, and that status in words.
        CuptiRefusal = 30,
        /// The name of a chosen counter that a device lacks.
        CuptiUnknownCounter = 31,
        /// The correlation id (`u64`) of a dispatch whose counts will come.
        CuptiCounting = 32,
        /// That id, ticks from after its end, and `f64`s: one for each counter that can be chosen, and
        /// the nanoseconds of a replayed kernel. Those that are not known are NaN.
        CuptiCounts = 33,
        /// A device's ordinal (`u64`). Then for each span its start and end in ticks, and what each
        /// chosen counter has counted in it (`f64`).
        CuptiReadings = 34,
        /// The number (`u64`) and the name of a reason why a warp stalls.
        CuptiStallReason = 35,
        /// The id and the size (`u64` each) of a binary whose [`Self::CodeBytes`] follow.
        CuptiCode = 36,
        /// An ordinal, ticks, and how many samples were dropped and were in the driver's own code. Then
        /// for each place a binary, the address of a function's name, an offset in that, and a reason
        /// in the upper half of the number of its samples (`u64` each).
        CuptiPcSamples = 37,
        /// In place of [`Self::StackPiece`]s: the words that link its frames, each after its offset.
        StackWords = 38,
        /// A correlation id or a graph node's, and the id under which its stack has been sent.
        SameStack = 39,
        /// The fields of a [`crate::handshake::CallCost`] (`u64` each), for Python's calls.
        PythonCost = 40,
        /// The thread has switched from one greenlet to another: their addresses (`u64` each).
        GreenletSwitch = 41,
        /// The name of an MPI function that the program imports, and that has no wrapper.
        UnwrappedMpi = 49,
        /// A [`crate::nccl::Payload`], for the thread's next [`Self::Marker`].
        NcclPayload = 50,
        /// Ticks, the [`crate::cupti::State`] from then on, and the thread's id (`u64` each).
        CuptiState = 51,
        /// One instant in ticks and in wall time (`u64` each), and then [`Self::CuptiRecords`] whose
        /// times are wall times.
        CuptiWallRecords = 52,
        /// The path of a rank's library that may have an MPI linked into it.
        MpiSuspect = 58,
    }
}

wire_enum! {
    /// What the agent could not record. The recorder puts it into words.
    Notice {
        /// Restartable sequences are unavailable, so every event takes the slow path.
        NoFastPath = 1,
        /// No libcupti was found.
        CuptiMissing = 2,
        /// libcupti has a version, the number, whose records are unknown.
        CuptiVersion = 3,
        /// CUPTI refused to record, with the number as its status.
        CuptiRefused = 4,
        /// CUPTI dropped this number of records.
        CuptiDropped = 5,
        /// The last flush did not finish in time.
        FlushTimeout = 6,
        /// A thread cannot count a region's event, with the number as the error.
        NoCounter = 7,
        /// CUDA's driver has started without loading the agent.
        CudaUnobserved = 8,
        /// CUPTI refused to report unified memory, with the number as its status.
        NoUnifiedMemory = 9,
        /// The program's MPI has an ABI that is not known.
        UnknownMpi = 10,
        /// A region had a null or empty name.
        Nameless = 11,
        /// The program has an OpenMP tool of its own.
        OtherOpenMpTool = 12,
        /// Some calls cannot be wrapped, with the number as the error.
        Unwrapped = 13,
        /// The program uses ROCm, and no rocprofiler-sdk was found.
        RocmSdkMissing = 14,
        /// rocprofiler-sdk has a version, the number, whose records are unknown.
        RocmSdkVersion = 15,
        /// A process or a thread cannot take part in causal experiments.
        NoExperiments = 16,
        /// One is sampled for those by a timer, as perf is refused.
        CoarseExperiments = 17,
        /// The program has tried to handle their signal, which is the number.
        SignalReserved = 18,
        /// The calls of this Python cannot be traced.
        UnknownPython = 19,
        /// Python's calls have used half of a thread's stack, and deeper ones are not traced.
        DeepPython = 20,
        /// There are too many built-in functions to number.
        ManyBuiltins = 21,
        /// This Python evaluates `__getitem__` without its hook.
        InlinedSubscripts = 22,
        /// Kernels in graphs, or beside the capture of one, are not counted.
        UncountedGraphs = 23,
        /// Nor are those of a device's second context.
        UncountedContext = 24,
        /// Nor are NCCL's.
        UncountedCollectives = 25,
        /// A device's work did not end within this number of seconds, so it is no longer counted.
        CountingStalled = 26,
        /// The buffer for a device's counters has overflowed.
        ReadingsDropped = 27,
        /// This PyTorch cannot be observed.
        UnknownTorch = 28,
        /// The recorder could not be told of a library that was loaded, with the number as the error.
        UnofferedModule = 29,
        /// It could not be asked about some kernel, or there are too many to ask about.
        UnjudgedKernels = 30,
        /// No thread could be started to empty a vendor's buffers, with the number as the error.
        NoFlusher = 31,
        /// The switches of this greenlet module cannot be followed.
        UnknownGreenlets = 32,
        /// The program has started MPI through no wrapper.
        UnseenMpi = 60,
    }
}

wire_enum! {
    /// What a marker does.
    MarkerKind {
        /// A range begins inside the thread's last of this domain.
        Push = 1,
        /// That range ends.
        Pop = 2,
        /// A range begins that any thread may end.
        Start = 3,
        /// That range ends.
        End = 4,
        /// An instant.
        Mark = 5,
        /// The thread's innermost range is the operator whose backward one will have this key.
        Forward = 6,
        /// It is that backward one.
        Backward = 7,
        /// As `Pop`, and the thread's launches belong to that range until the next one begins.
        Leave = 8,
    }
}

/// The head of [`Message::Marker`].
#[derive(Clone, Copy)]
pub struct Marker {
    /// What it does.
    pub kind: MarkerKind,
    /// When.
    pub ticks: u64,
    /// The thread's system id.
    pub tid: u32,
    /// For a push or a pop, it stands for the domain; for a start or an end, for the range.
    pub key: u64,
    /// The size of a collective's message.
    pub bytes: Option<u64>,
}

impl Marker {
    /// As it is sent.
    pub fn encode(self) -> [[u8; 8]; 4] {
        let first = u64::from(self.tid) << 32 | self.kind as u64;
        [first, self.ticks, self.key, self.bytes.unwrap_or(u64::MAX)].map(u64::to_le_bytes)
    }

    /// With its domain and its text.
    pub fn decode(payload: &[u8]) -> Option<(Self, [&[u8]; 2])> {
        let [first, ticks, key, bytes] =
            payload.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        let (kind, bytes) = (
            MarkerKind::from_wire(first as u32)?,
            (bytes != u64::MAX).then_some(bytes),
        );
        let mut texts = payload.get(32..)?.splitn(2, |byte| *byte == 0);
        Some((
            Self {
                kind,
                ticks,
                tid: (first >> 32) as u32,
                key,
                bytes,
            },
            [texts.next()?, texts.next()?],
        ))
    }
}

/// One record, as it lies in a ring.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Record(pub [u64; 2]);

impl Record {
    /// Packs a record.
    pub const fn new(site: u32, value: u64, ticks: u64) -> Self {
        Self([
            value & FIELD_MASK | ticks << 48,
            (ticks & FIELD_MASK) >> 16 | (site as u64) << 32,
        ])
    }

    /// What the record says.
    #[inline]
    pub const fn kind(self) -> Kind {
        match self.0[1] >> 32 & 3 {
            0 => Kind::Enter,
            1 => Kind::Exit,
            2 => Kind::Resume,
            _ => Kind::Message,
        }
    }

    /// The function or the message type.
    #[inline]
    pub const fn id(self) -> u32 {
        (self.0[1] >> 34) as u32
    }

    /// The stack pointer or the payload's length.
    #[inline]
    pub const fn value(self) -> u64 {
        self.0[0] & FIELD_MASK
    }

    /// The ticks from `earlier`, which is less than 2^48 ticks (a day) before, to the record.
    #[inline]
    pub const fn ticks_since(self, earlier: u64) -> u64 {
        (self.0[0] >> 48 | self.0[1] << 16).wrapping_sub(earlier) & FIELD_MASK
    }

    /// The record's time, given any time within 2^47 ticks (hours) of it.
    #[inline]
    pub const fn ticks(self, near: u64) -> u64 {
        near.wrapping_add_signed((self.ticks_since(near) << 16) as i64 >> 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_survive_packing_across_a_wrap_of_the_clock() {
        let wrap = 5 << 48;
        for (ticks, near) in [(wrap - 3, wrap + 900), (wrap + 3, wrap - 900), (77, 77)] {
            let record = Record::new(Kind::Exit.site(SITE_IDS - 1), 0x7fff_1234_5678, ticks);
            assert_eq!(record.kind(), Kind::Exit);
            assert_eq!(record.id(), SITE_IDS - 1);
            assert_eq!(record.value(), 0x7fff_1234_5678);
            assert_eq!(record.ticks(near), ticks);
        }
    }
}
