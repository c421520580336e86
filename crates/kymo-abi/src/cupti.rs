//! The facts about CUPTI's activity records that the agent needs in order to forward them.

/// `CUpti_ActivityKind` values.
#[allow(missing_docs)]
pub mod kind {
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const DRIVER: u32 = 4;
    pub const RUNTIME: u32 = 5;
    pub const DEVICE: u32 = 8;
    pub const CONCURRENT_KERNEL: u32 = 10;
    pub const MEMCPY_PEER: u32 = 22;
    pub const UNIFIED_MEMORY: u32 = 25;
    pub const MEMORY: u32 = 49;
}

crate::wire::wire_enum! {
    /// What Kymo records of a process whose own profiler uses CUPTI.
    State {
        /// Everything: Kymo has CUPTI, alone or as one of several subscribers.
        Recording = 0,
        /// What the other tool records, which Kymo reads in that tool's buffers.
        ReadingAlong = 1,
        /// Nothing.
        Paused = 2,
        /// Still nothing, but Kymo is taking CUPTI back, whose ids may have started again.
        Resuming = 3,
    }
}

/// Whether records of this `cuptiGetVersion` can be read: CUDA 12 and 13.
pub const fn is_supported(version: u32) -> bool {
    matches!(version, 18..=99 | 130_000..=139_999)
}

/// Whether another copy of libcupti can attach to the driver once one of this version has been
/// finalised. With 13.0 to 13.3, the other copy is refused for good.
pub const fn lets_go_of_driver(version: u32) -> bool {
    !matches!(version, 130_000..130_400)
}

/// The part of a record that Kymo reads. Later versions of a record only add to its end.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    /// How many bytes are forwarded.
    pub bytes: usize,
    /// The offset of a pointer to the record's name, if it has one.
    pub name: Option<usize>,
}

/// The size of the record of a call.
pub const CALL_BYTES: usize = 40;
/// Where that record has the id of its thread.
pub const CALL_THREAD: usize = 28;

/// The part to forward of a record of this kind, if any.
pub const fn prefix(record_kind: u32) -> Option<Prefix> {
    let (bytes, name) = match record_kind {
        kind::DRIVER | kind::RUNTIME => (CALL_BYTES, None),
        kind::MEMCPY | kind::MEMSET => (72, None),
        kind::MEMCPY_PEER => (80, None),
        kind::UNIFIED_MEMORY | kind::MEMORY => (64, None),
        kind::CONCURRENT_KERNEL => (152, Some(104)),
        kind::DEVICE => (176, Some(136)),
        _ => return None,
    };
    Some(Prefix { bytes, name })
}

/// No [`Prefix`] has more bytes.
pub const LONGEST_PREFIX: usize = 176;

/// How far CUPTI has got with a record in a buffer that it still holds.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Progress {
    Finished,
    Unfinished,
    /// Its fields do not tell.
    Unknown,
}

/// `word` reads the four bytes at an offset of a record whose memory was zero before.
pub fn progress(word: impl Fn(usize) -> u32) -> Progress {
    // The upper halves of its times, and for a call its id, its thread and its correlation id.
    let needed: &[usize] = match word(0) {
        kind::DRIVER | kind::RUNTIME => &[12, 20, 4, 28, 32],
        kind::CONCURRENT_KERNEL | kind::MEMCPY | kind::MEMCPY_PEER | kind::MEMSET => &[20, 28],
        kind::DEVICE | kind::MEMORY => return Progress::Unknown,
        _ => &[],
    };
    match !needed.is_empty() && needed.iter().all(|offset| word(*offset) != 0) {
        true => Progress::Finished,
        false => Progress::Unfinished,
    }
}

/// How much of a call's arguments is forwarded. No call has more.
pub const ARGUMENT_BYTES: usize = 128;

/// The file names of libcupti that suit a driver, the newest first. `driver_version` is as
/// `cuDriverGetVersion` gives it. A driver serves no CUPTI of a later major version than its own.
pub fn libraries(driver_version: Option<u32>) -> &'static [&'static [u8]] {
    match driver_version {
        Some(..13_000) => &[b"libcupti.so.12"],
        _ => &[b"libcupti.so.13", b"libcupti.so.12"],
    }
}

/// Where CUDA's toolkit usually is.
pub const TOOLKIT: &[u8] = b"/usr/local/cuda";
/// The folders of a toolkit that may hold libcupti.
pub const IN_TOOLKIT: [&[u8]; 3] = [b"/lib64/", b"/extras/CUPTI/lib64/", b"/lib/"];
