//! What the agent forwards from rocprofiler-sdk.
//!
//! A [`Message::Rocm`](crate::record::Message::Rocm) holds items: an [`Item`] (`u32`), the lengths
//! of a record and of a text (`u16` each), and those two. Words are `u64`, and a text's fields each
//! end with a zero byte.

use crate::wire::wire_enum;

/// The most counters that can be chosen at once.
pub const MAX_COUNTERS: usize = 32;
/// The longest name of a counter.
pub const MAX_COUNTER_NAME: usize = 100;
/// No more of a record is forwarded.
pub const MAX_RECORD_BYTES: usize = 320;

/// Those in which a counter has instances. The SDK numbers them from 1.
pub const DIMENSIONS: [&str; 7] = [
    "XCC",
    "AID",
    "SHADER_ENGINE",
    "AGENT",
    "SHADER_ARRAY",
    "WGP",
    "INSTANCE",
];
/// A chosen counter `NAME__HIGH_RES` or `NAME__LOW_RES` is `NAME`, accumulated by the hardware.
pub const RESOLUTIONS: [&str; 2] = ["HIGH_RES", "LOW_RES"];

/// The file names of the SDK.
pub const LIBRARIES: [&[u8]; 2] = [b"librocprofiler-sdk.so.1", b"librocprofiler-sdk.so"];

/// Whether the layouts of this version, as the SDK numbers it, are known.
pub const fn is_supported(version: u32) -> bool {
    version / 10000 == 1
}

wire_enum! {
    /// What a record and its text are.
    Item {
        /// One instant in ticks and on the SDK's clock. The chosen counters, between commas.
        Start = 1,
        /// The SDK's record. The product's name.
        Agent = 2,
        /// The SDK's record. The URI.
        CodeObject = 3,
        /// The SDK's record. The symbol.
        Kernel = 4,
        /// An [`Api`], the correlation id, the thread, the start and the end. The function, and then
        /// the type, the name and the value of each argument.
        Call = 5,
        /// The SDK's record.
        Dispatch = 6,
        /// The SDK's record.
        Copy = 7,
        /// The SDK's record. The operation's name.
        Allocation = 8,
        /// The SDK's record. The operation's name.
        Scratch = 9,
        /// The id of a dispatch whose counts will come.
        Counting = 10,
        /// That id, and each counter's value as an `f64`, which is NaN if the device lacks it.
        Counts = 11,
        /// An agent, the time, and the total so far of each of its `DeviceInputs`.
        DeviceCounts = 12,
        /// The SDK's record.
        HostTrapSample = 13,
        /// The SDK's record.
        StochasticSample = 14,
        /// Nothing.
        InvalidSample = 15,
        /// Whether a buffer holds PC samples, and how many records it has dropped so far.
        Dropped = 16,
        /// A [`Service`], and the SDK's status. That status in words.
        Refusal = 17,
        /// The index of a chosen counter that a device lacks. The names of those that it has.
        UnknownCounter = 18,
        /// The first word of the counts that follow. Then for each instance its index in each of the
        /// [`DIMENSIONS`] and its counter's (a byte each), and its value (`f64`).
        Instances = 19,
        /// The SDK's record. The operation's name.
        Migration = 20,
        /// The SDK's record.
        PageFault = 21,
        /// The SDK's record of a time in which a GPU's queues were stopped. The operation's name.
        Eviction = 22,
        /// An agent, and then the name of a counter that the SDK derives. That counter's expression.
        CounterDefinition = 23,
        /// An agent, and a bit for each of its inputs that is a constant. The names of the inputs:
        /// the hardware's counters that are read for it over time.
        DeviceInputs = 24,
        /// A [`Trouble`]. Its detail, if it has one.
        Trouble = 25,
        /// How many kernels and copies have been launched and have no record yet.
        InFlight = 26,
        /// A thread, the time, and the start of the SDK's payload for a call of RCCL. The function.
        RcclEnter = 27,
        /// A thread, and the time at which it returns from RCCL.
        RcclLeave = 28,
        /// A new communicator's pointer, its index among those of its call, and that call's payload.
        /// The function.
        RcclCreated = 29,
    }
}

wire_enum! {
    /// Why the agent leaves something out, where no call of the SDK has failed.
    Trouble {
        /// The SDK is there, and does not load. The detail is the loader's message.
        SdkUnloadable = 0,
        /// The program's ROCm is in a Python package that has no SDK.
        PackageLacksSdk = 1,
        /// HSA has started without telling the SDK.
        UnannouncedRuntime = 2,
        /// A tool was loaded after the SDK had looked for tools. The detail is its path.
        LateTool = 3,
        /// The SDK has no file that defines counters. The detail is the folder in which it looks.
        NoCounterDefinitions = 4,
        /// The hardware cannot count a counter with those before it. The detail is its name.
        CounterDoesNotFit = 5,
        /// Devices are counted without the capability for it.
        NoPerfmon = 6,
        /// This version of the SDK aborts on the events of unified memory.
        UnsafePaging = 7,
        /// The SDK would abort, as it cannot open the device that those events come from.
        NoDriverDevice = 8,
        /// A forked child lacks the services that the driver gives only to the SDK's first process.
        ForkedChild = 9,
        /// A parent had defined more kernels than it could keep for its forked children.
        TooManyDefinitions = 10,
    }
}

wire_enum! {
    /// A library whose calls are recorded.
    #[allow(missing_docs)]
    Api {
        Hip = 0,
        Hsa = 1,
        Rccl = 2,
        RocDecode = 3,
        RocJpeg = 4,
        HipFile = 5,
        RocShmem = 6,
    }
}

wire_enum! {
    /// What the SDK may refuse.
    #[allow(missing_docs)]
    Service {
        Tracing = 0,
        DispatchCounting = 1,
        DeviceCounting = 2,
        PcSampling = 3,
    }
}

impl Item {
    /// What precedes a record and a text of these lengths, each of which is below 2^16.
    pub fn head(self, record: usize, text: usize) -> [u8; 8] {
        (self as u64 | (record as u64) << 32 | (text as u64) << 48).to_le_bytes()
    }

    /// Removes one from the start of `bytes`, with its record and its text.
    pub fn take<'a>(bytes: &mut &'a [u8]) -> Option<(Self, &'a [u8], &'a [u8])> {
        let head = u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?);
        let record = bytes.split_off(..usize::from((head >> 32) as u16))?;
        Some((
            Self::from_wire(head as u32)?,
            record,
            bytes.split_off(..(head >> 48) as usize)?,
        ))
    }
}
