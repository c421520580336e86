//! Facts about CUPTI, NVIDIA's profiling library: its versions, where it is installed, and as much of
//! its *activity records* as the agent (Kymo's library in the profiled process) must know to forward them.

/// The values of `CUpti_ActivityKind`, with which every activity record starts.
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

/// Where CUDA's toolkit usually is.
pub const TOOLKIT: &[u8] = b"/usr/local/cuda";
/// The folders of a toolkit that may hold libcupti.
pub const IN_TOOLKIT: [&[u8]; 3] = [b"/lib64/", b"/extras/CUPTI/lib64/", b"/lib/"];

/// The size of the record of an API call.
pub const CALL_BYTES: usize = 40;
/// Where the record of an API call has the id of its thread.
pub const CALL_THREAD: usize = 28;
/// No [`Prefix`] has more bytes.
pub const LONGEST_PREFIX: usize = 176;
/// How much of a call's arguments is forwarded. No call has more.
pub const ARGUMENT_BYTES: usize = 128;

/// Whether records of this `cuptiGetVersion` can be read: CUDA 12 and 13.
pub const fn is_supported(version: u32) -> bool {
    matches!(version, 18..=99 | 130_000..=139_999)
}

/// Whether another copy of libcupti can attach to the driver once one of this version has been
/// finalised. With 13.0 to 13.3, the other copy is refused for good.
pub const fn lets_go_of_driver(version: u32) -> bool {
    !matches!(version, 130_000..130_400)
}

/// The file names of libcupti that suit a driver, the newest first. `driver_version` is as
/// `cuDriverGetVersion` gives it. A driver serves no CUPTI of a later major version than its own.
pub fn libraries(driver_version: Option<u32>) -> &'static [&'static [u8]] {
    match driver_version {
        Some(..13_000) => &[b"libcupti.so.12"],
        _ => &[b"libcupti.so.13", b"libcupti.so.12"],
    }
}

/// The start of a record, which is all that Kymo reads. Later versions of a record only add to its end.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    /// How many bytes are forwarded.
    pub bytes: usize,
    /// The offset of a pointer to the record's name, if it has one.
    pub name_offset: Option<usize>,
}

/// The part to forward of a record of this kind, if any.
pub const fn prefix(record_kind: u32) -> Option<Prefix> {
    let (bytes, name_offset) = match record_kind {
        kind::DRIVER | kind::RUNTIME => (CALL_BYTES, None),
        kind::MEMCPY | kind::MEMSET => (72, None),
        kind::MEMCPY_PEER => (80, None),
        kind::UNIFIED_MEMORY | kind::MEMORY => (64, None),
        kind::CONCURRENT_KERNEL => (152, Some(104)),
        kind::DEVICE => (LONGEST_PREFIX, Some(136)),
        _ => return None,
    };
    Some(Prefix { bytes, name_offset })
}

/// How far CUPTI has got with a record in a buffer that it still holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// The record has all the fields that Kymo reads.
    Finished,
    /// The work still runs, or the record is being written.
    Unfinished,
    /// The record's own fields do not tell.
    Unknown,
}

/// Tells how far a record is, from its fields that are still zero. `read_word` reads the four bytes at
/// an offset of the record, whose memory must have been zero before CUPTI got it.
pub fn progress(read_word: impl Fn(usize) -> u32) -> Progress {
    // The upper halves of the start and the end, and for a call its id, thread and correlation id.
    let needed: &[usize] = match read_word(0) {
        kind::DRIVER | kind::RUNTIME => &[12, 20, 4, CALL_THREAD, 32],
        kind::CONCURRENT_KERNEL | kind::MEMCPY | kind::MEMCPY_PEER | kind::MEMSET => &[20, 28],
        kind::DEVICE | kind::MEMORY => return Progress::Unknown,
        _ => return Progress::Unfinished,
    };
    if needed.iter().all(|offset| read_word(*offset) != 0) {
        Progress::Finished
    } else {
        Progress::Unfinished
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn progress_of(words: [u32; 10]) -> Progress {
        progress(|offset| words[offset / 4])
    }

    #[test]
    fn a_kernel_is_finished_once_it_has_both_times() {
        let kernel = kind::CONCURRENT_KERNEL;
        assert_eq!(
            progress_of([kernel, 0, 0, 0, 1, 1, 0, 0, 0, 0]),
            Progress::Unfinished
        );
        assert_eq!(
            progress_of([kernel, 0, 0, 0, 1, 1, 1, 1, 0, 0]),
            Progress::Finished
        );
    }

    #[test]
    fn a_call_needs_its_thread_and_its_correlation_id_too() {
        assert_eq!(
            progress_of([kind::RUNTIME, 1, 1, 1, 1, 1, 1, 1, 0, 0]),
            Progress::Unfinished
        );
        assert_eq!(
            progress_of([kind::RUNTIME, 1, 1, 1, 1, 1, 1, 1, 1, 0]),
            Progress::Finished
        );
    }

    #[test]
    fn no_prefix_is_longer_than_the_longest_or_ends_before_its_name() {
        for prefix in (0..100).filter_map(prefix) {
            assert!(prefix.bytes <= LONGEST_PREFIX);
            assert!(prefix.name_offset.unwrap_or(0) + 8 <= prefix.bytes);
        }
    }

    #[test]
    fn an_old_driver_is_offered_no_newer_cupti() {
        assert_eq!(libraries(Some(12_080)), [b"libcupti.so.12"]);
        assert_eq!(libraries(Some(13_000))[0], b"libcupti.so.13");
    }
}
