//! Keeps the items that later ones refer to, such as the names of kernels. A forked child has a
//! recording of its own, and must send them again.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::rocm_items::{Item, ItemHeader, ItemKind, Problem};

use super::items;
use crate::core::lazy_table::LazyTable;

/// Room for the names of some 50,000 kernels. Only the pages that are written take memory.
const DEFINITION_BYTES: usize = 16 << 20;

/// The items that later ones refer to, one after the other as they were sent.
struct Definitions {
    /// How many bytes have been claimed, which may be more than there are.
    claimed: AtomicUsize,
    bytes: UnsafeCell<[u8; DEFINITION_BYTES]>,
}

// SAFETY: each writer claims bytes of its own. They are read only while a child resumes, and its
// other threads wait for that before they write.
unsafe impl Sync for Definitions {}

// SAFETY: all zero is an empty list.
static DEFINITIONS: LazyTable<Definitions> = unsafe { LazyTable::new() };

/// Sends an item that later ones refer to, and keeps it for forked children.
pub fn define(item: ItemKind, record: &[u8], text: &[u8]) {
    let text = items::fit_text(record, text);
    items::send(item, record, text);
    let Some(definitions) = DEFINITIONS.get() else {
        return;
    };
    let header = ItemHeader::new(item, record.len(), text.len());
    let parts = [bytemuck::bytes_of(&header), record, text];
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut offset = definitions.claimed.fetch_add(length, Relaxed);
    if offset.saturating_add(length) > DEFINITION_BYTES {
        return;
    }
    for part in parts {
        // SAFETY: this thread has claimed these bytes, and they lie within the list.
        unsafe {
            let place = definitions.bytes.get().cast::<u8>().add(offset);
            place.copy_from_nonoverlapping(part.as_ptr(), part.len());
        }
        offset += part.len();
    }
}

/// Sends all that the parent has defined.
///
/// # Safety
/// No other thread calls [`define`] meanwhile.
pub unsafe fn send_again() {
    let Some(definitions) = DEFINITIONS.get() else {
        return;
    };
    // SAFETY: the caller's promise.
    let mut rest: &[u8] = unsafe { &*definitions.bytes.get() };
    while let Some(item) = Item::take(&mut rest) {
        items::send(item.kind, item.record, item.text);
    }
    if definitions.claimed.load(Relaxed) > DEFINITION_BYTES {
        items::report_problem(Problem::TooManyDefinitions, &[]);
    }
}
