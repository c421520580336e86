//! The field numbers and constants of Perfetto's protobuf messages, as its `.proto` files define
//! them.

/// The only field of `Trace`, which is the whole file.
pub const TRACE_PACKET: u32 = 1;

/// `TracePacket`, and the small messages inside it.
pub mod packet {
    pub const CLOCK_SNAPSHOT: u32 = 6;
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TIMESTAMP_CLOCK: u32 = 58;
    pub const DEFAULTS: u32 = 59;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const SAMPLE: u32 = 66;

    pub const STATE_CLEARED: u64 = 1;
    pub const SNAPSHOT_CLOCKS: u32 = 1;
    pub const INTERNED_CATEGORIES: u32 = 1;
    pub const INTERNED_NAMES: u32 = 2;
    pub const INTERNED_ID: u32 = 1;
    pub const INTERNED_TEXT: u32 = 2;
}

/// `ClockSnapshot.Clock`.
pub mod clock {
    pub const ID: u32 = 1;
    pub const TIMESTAMP: u32 = 2;
    pub const IS_INCREMENTAL: u32 = 3;

    /// The clock of a trace that names no other.
    pub const TRACE: u64 = 6;
    /// The first id that is private to a sequence.
    pub const PRIVATE: u64 = 64;
}

/// `TrackEvent`, and the values of its type.
pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;
    pub const TRACK: u32 = 11;
    pub const VALUE: u32 = 44;
    pub const FLOW_ID: u32 = 47;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

/// `DebugAnnotation`, which is one argument of an event.
pub mod annotation {
    pub const NUMBER: u32 = 3;
    pub const TEXT: u32 = 6;
    pub const NAME: u32 = 10;
}

/// `TrackDescriptor`, and its descriptors of processes, threads and counters.
pub mod track {
    pub const ID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;

    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
    pub const UNIT_NAME: u32 = 6;
}

/// `PerfSample`, and the interned messages that describe its stack.
pub mod stack {
    // Tables of interned data.
    pub const FUNCTIONS: u32 = 5;
    pub const FRAMES: u32 = 6;
    pub const STACKS: u32 = 7;
    pub const MODULE_PATHS: u32 = 17;
    pub const FILES: u32 = 18;
    pub const MODULES: u32 = 19;

    pub const FUNCTION_ID: u32 = 2;
    pub const MODULE_ID: u32 = 3;
    pub const ADDRESS: u32 = 4;
    pub const FILE_ID: u32 = 5;
    pub const LINE: u32 = 6;
    pub const FRAME_IDS: u32 = 2;
    pub const PATH_IDS: u32 = 7;

    pub const PID: u32 = 2;
    pub const TID: u32 = 3;
    pub const STACK_ID: u32 = 4;
}
