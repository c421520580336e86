//! Lends CUPTI its buffers, and forwards what it writes there to the recorder, undecoded.
//!
//! CUPTI gives a buffer back only when all the work in it is done, which after a burst of launches
//! can take minutes. What has finished is forwarded from it meanwhile, or a crash would lose it.

use core::ffi::{c_char, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::cupti::{self, Progress, kind};
use kymo_abi::gpu::cupti_messages::{CuptiRecords, CuptiString, CuptiWallRecords};
use kymo_abi::record::MAX_PAYLOAD;

use super::library::{self, Cupti, Forward};
use super::mode::{self, Mode};
use super::other_tools::HOLDINGS;
use super::thread_ids::ThreadIds;
use crate::core::sys::{self, syscall};
use crate::core::text::{Text, bytes};
use crate::core::{interrupts, thread};

const BUFFER_BYTES: usize = 1 << 20;
/// After each buffer is a bit for each word of it, set where a record has been forwarded early.
const MAPPED_BYTES: usize = BUFFER_BYTES + BUFFER_BYTES / 64;
const BATCH_BYTES: usize = 8 << 10;
/// A bit in the address of a lent buffer: CUPTI had it already at the last flush.
const IS_OLD: usize = 1;
/// A bit in the address of a lent buffer: its finished records are being forwarded now.
const IS_READ: usize = 2;
const READING_MILLIS: u32 = 10_000;

/// Buffers kept for reuse, which spares the launching thread their page faults.
static SPARE: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];
/// The addresses of the buffers that CUPTI has, and zero in free places.
static LENT: [AtomicUsize; 128] = [const { AtomicUsize::new(0) }; 128];
/// Whether a buffer has been lent that found no room in that list.
static HAS_UNLISTED: AtomicBool = AtomicBool::new(false);

fn slot_of(buffer: *mut u8) -> Option<&'static AtomicUsize> {
    LENT.iter()
        .find(|slot| slot.load(Acquire) & !(IS_OLD | IS_READ) == buffer as usize)
}

/// Whether CUPTI has this buffer from Kymo. Even a forced flush leaves a buffer with CUPTI while a
/// thread is writing to it, so it may come back after a handover, to the other side's callback.
pub fn is_lent(buffer: *mut u8) -> bool {
    !buffer.is_null() && slot_of(buffer).is_some()
}

/// Whether CUPTI has given every buffer back.
pub fn are_all_back() -> bool {
    LENT.iter().all(|slot| slot.load(Acquire) == 0)
}

/// Stores `address` in a free one of `slots`, and returns whether there was one.
fn put(slots: &[AtomicUsize], address: usize) -> bool {
    slots
        .iter()
        .any(|slot| slot.compare_exchange(0, address, AcqRel, Relaxed).is_ok())
}

/// CUPTI's callback for a new buffer.
pub unsafe extern "C" fn lend(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let spare = SPARE
        .iter()
        .map(|slot| slot.swap(0, AcqRel))
        .find(|address| *address != 0);
    // With no buffer CUPTI drops records and counts them.
    let address = spare.or_else(|| sys::map_private(0, MAPPED_BYTES).ok());
    if let Some(address) = address
        && !put(&LENT, address)
    {
        HAS_UNLISTED.store(true, Relaxed);
    }
    // SAFETY: CUPTI passes three valid pointers.
    unsafe {
        *buffer = address.map_or(null_mut(), |address| address as *mut u8);
        *bytes = address.map_or(0, |_| BUFFER_BYTES);
        *max_records = 0;
    }
}

/// CUPTI's callback for a buffer that it has filled.
pub unsafe extern "C" fn forward(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    bytes: usize,
    valid_bytes: usize,
) {
    let Some(cupti) = library::loaded().filter(|_| !buffer.is_null()) else {
        return;
    };
    let slot = slot_of(buffer);
    if slot.is_none() && !(HAS_UNLISTED.load(Relaxed) && bytes == BUFFER_BYTES) {
        if let Some(copy) = cupti.copy {
            // SAFETY: CUPTI returns the buffer, which the other tool has lent it.
            unsafe { return_to_tool(copy, context, stream, buffer, bytes, valid_bytes) };
        }
        return;
    }
    let take_back = |slot: &AtomicUsize| {
        slot.fetch_update(AcqRel, Acquire, |lent| (lent & IS_READ == 0).then_some(0))
            .is_ok()
    };
    if !interrupts::wait_until(READING_MILLIS, || slot.is_none_or(take_back)) {
        return thread::notify(GpuNotice::FlushTimeout, 0);
    }
    // SAFETY: CUPTI returns a buffer from `lend`, which is now this thread's alone.
    unsafe {
        send_new(buffer, records(cupti, buffer, valid_bytes));
        // Old records would pass for new ones while it is lent again.
        buffer.write_bytes(0, valid_bytes.min(BUFFER_BYTES));
        buffer
            .add(BUFFER_BYTES)
            .write_bytes(0, MAPPED_BYTES - BUFFER_BYTES);
        if !put(&SPARE, buffer as usize) {
            let _ = syscall!(SYS_munmap, buffer, MAPPED_BYTES);
        }
    }
    if let dropped @ 1.. = cupti.dropped_records() {
        thread::notify(GpuNotice::CuptiDropped, dropped as u64);
    }
}

/// [`forward`], with the parameters that it has when CUPTI is shared.
pub unsafe extern "C" fn forward_v2(
    buffer: *mut u8,
    bytes: usize,
    valid_bytes: usize,
    _: *const c_void,
) {
    // SAFETY: CUPTI returns a buffer from `lend`.
    unsafe { forward(null_mut(), 0, buffer, bytes, valid_bytes) }
}

/// Forwards the records of another tool's buffer, and leaves it unchanged. `has_system_ids` says
/// whether that tool has asked for the system's thread ids, as Kymo does.
///
/// # Safety
/// CUPTI has just completed the buffer, with that many bytes of records.
pub unsafe fn forward_borrowed(
    cupti: &Cupti,
    buffer: *mut u8,
    valid_bytes: usize,
    has_system_ids: bool,
) {
    let mut batch = Batch::new();
    let mut thread_ids = ThreadIds::new();
    // SAFETY: the caller's promise. A record starts with its kind, and is as long as its prefix.
    unsafe {
        for record in records(cupti, buffer, valid_bytes) {
            let words = record.cast::<u32>();
            if has_system_ids || !matches!(words.read(), kind::DRIVER | kind::RUNTIME) {
                batch.add(record);
                continue;
            }
            let mut call = words.cast::<[u32; cupti::CALL_BYTES / 4]>().read();
            let thread = &mut call[cupti::CALL_THREAD / 4];
            if let Some(tid) = thread_ids.system_id(*thread) {
                *thread = tid;
                batch.add(call.as_ptr().cast());
            }
        }
    }
    batch.send();
}

/// Forwards the finished records of the buffers that CUPTI has kept since the last flush. Call it
/// after each flush, which gives finished work its times.
pub fn forward_finished(cupti: &Cupti) {
    for slot in &LENT {
        // A buffer becomes old in one round, and is read from the next on.
        let age = |lent: usize| match lent {
            0 => None,
            _ if lent & IS_OLD == 0 => Some(lent | IS_OLD),
            _ => Some(lent | IS_READ),
        };
        let Some(old) = slot
            .fetch_update(AcqRel, Acquire, age)
            .ok()
            .filter(|lent| lent & IS_OLD != 0)
        else {
            continue;
        };
        let buffer = (old & !IS_OLD) as *mut u8;
        // SAFETY: the buffer stays mapped while it is marked, and has zeros after its last record.
        // CUPTI may be writing one, which `progress` tells from its fields that are still zero.
        unsafe {
            let progress = |record: *const u8| {
                cupti::progress(|offset| record.add(offset).cast::<u32>().read_volatile())
            };
            let all = || records(cupti, buffer, BUFFER_BYTES - cupti::LONGEST_PREFIX);
            let last = all()
                .filter(|record| progress(*record) == Progress::Finished)
                .last();
            let is_whole = |address: &*const u8| match progress(*address) {
                Progress::Finished => true,
                Progress::Unfinished => false,
                Progress::Unknown => Some(*address) < last,
            };
            send_new(buffer, all().filter(is_whole));
        }
        slot.store(old, Release);
    }
}

/// # Safety
/// CUPTI has written to the buffer, which has that many bytes.
unsafe fn records(cupti: &Cupti, buffer: *mut u8, bytes: usize) -> impl Iterator<Item = *const u8> {
    let mut record = null();
    core::iter::from_fn(move || {
        // SAFETY: CUPTI steps `record` through the buffer, and each record starts with its kind.
        let is_one = unsafe {
            cupti.next_record(buffer, bytes, &mut record)
                && record.cast::<u32>().read_volatile() != 0
        };
        is_one.then_some(record)
    })
}

/// # Safety
/// The records are whole and in this buffer from `lend`, which no other thread forwards from.
unsafe fn send_new(buffer: *mut u8, records: impl Iterator<Item = *const u8>) {
    let mut batch = Batch::new();
    for record in records {
        let word = (record as usize - buffer as usize) % BUFFER_BYTES / 8;
        // SAFETY: the caller's promise.
        unsafe {
            let marks = &mut *buffer.add(BUFFER_BYTES + word / 8);
            let mark = 1 << (word % 8);
            if *marks & mark == 0 {
                *marks |= mark;
                batch.add(record);
            }
        }
    }
    batch.send();
}

/// # Safety
/// It is null or a C string.
pub unsafe fn send_string(address: *const c_char) {
    // SAFETY: the caller's promise.
    let text = unsafe { bytes(address) };
    let text = text.get(..MAX_PAYLOAD - 8).unwrap_or(text);
    thread::send(
        &CuptiString {
            address: address as u64,
        },
        &[text],
    );
}

/// The records that are gathered for one message to the recorder.
struct Batch {
    records: Text<BATCH_BYTES>,
    /// Names are sent again with each buffer, as an address can be reused after an unload.
    sent_names: [*const c_char; 251],
}

impl Batch {
    fn new() -> Self {
        Self {
            records: Text::EMPTY,
            sent_names: [null(); _],
        }
    }

    /// # Safety
    /// `record` is a CUPTI activity record of a supported version.
    unsafe fn add(&mut self, record: *const u8) {
        // SAFETY: a record starts with its kind, is at least as long as that kind's prefix, and
        // has null or a C string as its name.
        let (bytes, name) = unsafe {
            let Some(prefix) = cupti::prefix(record.cast::<u32>().read()) else {
                return;
            };
            let name = prefix
                .name_offset
                .map(|at| record.add(at).cast::<*const c_char>().read());
            (
                core::slice::from_raw_parts(record, prefix.bytes),
                name.filter(|name| !name.is_null()),
            )
        };
        let slots = self.sent_names.len();
        if let Some(name) = name
            && let Some(sent) = self.sent_names.get_mut(name as usize % slots)
            && core::mem::replace(sent, name) != name
        {
            // SAFETY: as above.
            unsafe { send_string(name) };
        }
        if self.records.as_bytes().len() + 4 + bytes.len() >= BATCH_BYTES {
            self.send();
        }
        self.records.push(&(bytes.len() as u32).to_le_bytes());
        self.records.push(bytes);
    }

    fn send(&mut self) {
        if !self.records.as_bytes().is_empty() {
            if mode::mode() == Some(Mode::Shared) {
                let (before, wall, after) =
                    (kymo_abi::ticks(), sys::wall_time(), kymo_abi::ticks());
                let now = CuptiWallRecords {
                    ticks: before.midpoint(after),
                    wall_time: wall,
                };
                thread::send(&now, &[self.records.as_bytes()]);
            } else {
                thread::send(&CuptiRecords, &[self.records.as_bytes()]);
            }
            self.records = Text::EMPTY;
        }
    }
}

/// Gives a tool its buffer, after reading it if Kymo can.
///
/// # Safety
/// The copy of libcupti with this number has just completed the buffer, which is not Kymo's.
pub unsafe fn return_to_tool(
    copy: usize,
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    bytes: usize,
    valid_bytes: usize,
) {
    let Some(held) = HOLDINGS
        .get(copy)
        .filter(|held| held.take_back.load(Relaxed) != 0)
    else {
        return;
    };
    let own = library::loaded().filter(|cupti| cupti.copy == Some(copy) && !buffer.is_null());
    // SAFETY: the tool's callback has this type. The buffer has that many bytes of records, and is
    // only read.
    unsafe {
        if let Some(cupti) = own.filter(|_| held.has_readable_records()) {
            let has_system_ids = held.thread_id_type.load(Relaxed) == mode::SYSTEM_THREAD_IDS;
            forward_borrowed(cupti, buffer, valid_bytes, has_system_ids);
        }
        let take_back = core::mem::transmute::<usize, Forward>(held.take_back.load(Relaxed));
        take_back(context, stream, buffer, bytes, valid_bytes);
    }
    let _ = held
        .buffers_out
        .fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
}
