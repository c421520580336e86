//! Lends CUPTI its buffers, and forwards what it writes there to the recorder, undecoded.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use kymo_abi::cupti;
use kymo_abi::record::{MAX_PAYLOAD, Message, Notice};

use super::library;
use crate::config::Text;
use crate::sys::{self, syscall};
use crate::thread;

const BUFFER_BYTES: usize = 1 << 20;
const BATCH_BYTES: usize = 8 << 10;

/// Buffers kept for reuse, which spares the launching thread their page faults.
static SPARE: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];

pub unsafe extern "C" fn lend(buffer: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let spare = SPARE.iter().map(|slot| slot.swap(0, AcqRel)).find(|address| *address != 0);
    // With no buffer CUPTI drops records and counts them.
    let address = spare.or_else(|| sys::map_private(0, BUFFER_BYTES).ok());
    // SAFETY: CUPTI passes three valid pointers.
    unsafe {
        *buffer = address.map_or(null_mut(), |address| address as *mut u8);
        *bytes = address.map_or(0, |_| BUFFER_BYTES);
        *max_records = 0;
    }
}

pub unsafe extern "C" fn forward(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    _: usize,
    valid_bytes: usize,
) {
    let Some(cupti) = library::loaded() else { return };
    let mut batch = Batch { records: Text::EMPTY, sent_names: [null(); 251] };
    let (mut record, mut dropped) = (null(), 0);
    // SAFETY: CUPTI returns a buffer from `lend`, and steps `record` through its records.
    unsafe {
        while (cupti.next_record)(buffer, valid_bytes, &mut record) == 0 {
            batch.add(record);
        }
        (cupti.dropped_records)(context, stream, &mut dropped);
    }
    batch.send();
    if dropped != 0 {
        thread::notify(Notice::CuptiDropped, dropped as u64);
    }
    if !SPARE.iter().any(|slot| slot.compare_exchange(0, buffer as usize, AcqRel, Relaxed).is_ok())
    {
        // SAFETY: CUPTI is done with the buffer, which `lend` mapped.
        let _ = unsafe { syscall!(SYS_munmap, buffer, BUFFER_BYTES) };
    }
}

struct Batch {
    records: Text<BATCH_BYTES>,
    /// Names are sent again with each buffer, as an address can be reused after an unload.
    sent_names: [*const c_char; 251],
}

impl Batch {
    /// # Safety
    /// `record` is a CUPTI activity record of a supported version.
    unsafe fn add(&mut self, record: *const u8) {
        // SAFETY: a record starts with its kind, is at least as long as that kind's prefix, and
        // has null or a C string as its name.
        let (bytes, name) = unsafe {
            let Some(prefix) = cupti::prefix(record.cast::<u32>().read()) else { return };
            let name = prefix.name.map(|at| record.add(at).cast::<*const c_char>().read());
            (core::slice::from_raw_parts(record, prefix.bytes), name.filter(|it| !it.is_null()))
        };
        let slots = self.sent_names.len();
        if let Some(name) = name
            && let Some(sent) = self.sent_names.get_mut(name as usize % slots)
            && core::mem::replace(sent, name) != name
        {
            // SAFETY: as above.
            let text = unsafe { CStr::from_ptr(name) }.to_bytes();
            let text = text.get(..MAX_PAYLOAD - 8).unwrap_or(text);
            thread::send(Message::CuptiString, &[&(name as u64).to_le_bytes(), text]);
        }
        if self.records.as_bytes().len() + 4 + bytes.len() >= BATCH_BYTES {
            self.send();
        }
        self.records.push(&(bytes.len() as u32).to_le_bytes());
        self.records.push(bytes);
    }

    fn send(&mut self) {
        if !self.records.as_bytes().is_empty() {
            thread::send(Message::CuptiRecords, &[self.records.as_bytes()]);
            self.records = Text::EMPTY;
        }
    }
}
