//! The messages whose payloads have no struct.

use crate::message::MessageId;
use crate::wire::wire_enum;

wire_enum! {
    /// What a payload holds. Numbers are little-endian. Each value is a [`MessageId`].
    Message {
        /// CUPTI is recording: its version (`u32`).
        CuptiStart = 0x677006,
        /// The name of an API call: record kind and callback id (`u32` each), then text.
        CuptiCallName = 0x677007,
        /// A string that later records point to: its address (`u64`), then text.
        CuptiString = 0x677008,
        /// Activity records, each after its length (`u32`).
        CuptiRecords = 0x677009,
        /// A marker: a [`crate::gpu::Marker`], the name of its domain, a zero byte, and its text.
        Marker = 0x67700c,
        /// A context has been made on the device with this ordinal (`u32`).
        CuptiContext = 0x67700e,
        /// A stream's id (`u64`), then its name.
        CuptiStreamName = 0x67700f,
        /// A node of a graph: its id, that of the node that it copies or zero, and the thread's
        /// (`u64` each).
        CuptiGraphNode = 0x677010,
        /// A call's record kind, callback id and correlation id (`u32` each), then its arguments.
        CuptiArguments = 0x677011,
        /// A correlation id, a graph node's, or a [`crate::gpu::SHARED_STACK`]'s. Then the registers as in a sample.
        /// It follows its stack.
        LaunchStack = 0x677012,
        /// The next bytes of that stack, from its pointer up.
        StackPiece = 0x677013,
        /// Items of [`crate::rocprofiler`].
        Rocm = 0x67701a,
        /// A code object's id (`u64`), and the next of its bytes.
        CodeBytes = 0x67701b,
        /// The next Python frames of a launch, from the innermost out, as [`crate::python::Activation`]s.
        PythonFrames = 0x67701c,
        /// A [`crate::rocprofiler::Service`] (`u64`) that CUPTI is to give, and its counters between commas.
        CuptiService = 0x67701d,
        /// The status (`u64`) with which CUPTI has ended that service, and that status in words.
        CuptiRefusal = 0x67701e,
        /// The name of a chosen counter that a device lacks.
        CuptiUnknownCounter = 0x67701f,
        /// The correlation id (`u64`) of a dispatch whose counts will come.
        CuptiCounting = 0x677020,
        /// That id, ticks from after its end, and `f64`s: one for each counter that can be chosen, and
        /// the nanoseconds of a replayed kernel. Those that are not known are NaN.
        CuptiCounts = 0x677021,
        /// A device's ordinal (`u64`). Then for each span its start and end in ticks, and what each
        /// chosen counter has counted in it (`f64`).
        CuptiReadings = 0x677022,
        /// The number (`u64`) and the name of a reason why a warp stalls.
        CuptiStallReason = 0x677023,
        /// The id and the size (`u64` each) of a binary whose [`Self::CodeBytes`] follow.
        CuptiCode = 0x677024,
        /// An ordinal, ticks, and how many samples were dropped and were in the driver's own code. Then
        /// for each place a binary, the address of a function's name, an offset in that, and a reason
        /// in the upper half of the number of its samples (`u64` each).
        CuptiPcSamples = 0x677025,
        /// In place of [`Self::StackPiece`]s: the words that link its frames, each after its offset.
        StackWords = 0x677026,
        /// A correlation id or a graph node's, and the id under which its stack has been sent.
        SameStack = 0x677027,
        /// A [`crate::nccl::Payload`], for the thread's next [`Self::Marker`].
        NcclPayload = 0x677032,
        /// Ticks, the [`crate::cupti::State`] from then on, and the thread's id (`u64` each).
        CuptiState = 0x677033,
        /// One instant in ticks and in wall time (`u64` each), and then [`Self::CuptiRecords`] whose
        /// times are wall times.
        CuptiWallRecords = 0x677034,



        /// The fields of a [`crate::handshake::CallCost`] (`u64` each), for Python's calls.
        PythonCost = 0x707928,
        /// The thread has switched from one greenlet to another: their addresses (`u64` each).
        GreenletSwitch = 0x707929,
    }
}

impl Message {
    /// Returns the message's id.
    pub const fn id(self) -> MessageId {
        let [_, first, second, number] = (self as u32).to_be_bytes();
        crate::message::SourceTag::new([first, second]).message(number)
    }
}
