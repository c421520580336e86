//! Records the program's calls of NVTX, NVIDIA's library for marking ranges. Each library that uses
//! NVTX calls in here once, whether or not there is a GPU.

mod attributes;
mod extension;
use core::cell::Cell;
mod payloads;

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use attributes::{Attributes, Handle};
use kymo_abi::gpu::{Marker, MarkerKind};
use libc::wchar_t;

use crate::core::arch::zeroed_thread_local;
use crate::core::text::{Text, bytes, mix};
use crate::core::thread;
use crate::gpu::cuda;

const MAX_TEXT: usize = 1024;
// `NvtxCallbackModule`
const CORE: u32 = 1;
const DRIVER: u32 = 2;
const RUNTIME: u32 = 4;
const DOMAINS: u32 = 5;
const CALLBACKS_TABLE: u32 = 1;

/// A text as a call gives it: narrow, wide, or inside the attributes of an event.
trait MarkerText: Copy {
    /// # Safety
    /// It is null, or valid as NVTX documents.
    unsafe fn write_into(self, into: &mut Text<MAX_TEXT>);

    /// Sends the call's payload, if it has one of NCCL's, and returns the size of its message.
    ///
    /// # Safety
    /// As for [`MarkerText::write_into`].
    unsafe fn forward_payload(self, _domain: Handle) -> Option<u64> {
        None
    }
}

impl MarkerText for *const c_char {
    unsafe fn write_into(self, into: &mut Text<MAX_TEXT>) {
        // SAFETY: the caller's promise.
        let text = unsafe { bytes(self) };
        into.push_name(&[text]);
    }
}

impl MarkerText for *const wchar_t {
    unsafe fn write_into(self, into: &mut Text<MAX_TEXT>) {
        // SAFETY: the caller's promise; the walk stops at the terminator.
        let unit = |index| unsafe { self.as_ref().map(|_| *self.add(index)) };
        let units = (0..).map_while(|index| unit(index).filter(|unit| *unit != 0));
        for unit in units.clone() {
            let letter = char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
            if into
                .try_push(letter.encode_utf8(&mut [0; 4]).as_bytes())
                .is_err()
            {
                return into.mark_cut(units.fold(0, |digest, unit| mix(digest, unit as u64)));
            }
        }
    }
}

impl MarkerText for *const Attributes {
    unsafe fn write_into(self, into: &mut Text<MAX_TEXT>) {
        // SAFETY: the caller's promise. The types are plain, wide and registered.
        unsafe {
            match self
                .as_ref()
                .map(|attributes| (attributes.message_type, attributes.message))
            {
                Some((1 | 3, text)) => text.cast::<c_char>().write_into(into),
                Some((2, text)) => text.cast::<wchar_t>().write_into(into),
                _ => {}
            }
        }
    }

    unsafe fn forward_payload(self, domain: Handle) -> Option<u64> {
        // SAFETY: the caller's promise.
        unsafe { payloads::forward_attached(domain, self.as_ref()?) }
    }
}

zeroed_thread_local! {
    /// How many NVTX ranges the calling thread has pushed.
    unsafe fn range_depth() -> Cell<i32> = "kymo_range_depth";
}

/// # Safety
/// As for [`MarkerText::write_into`].
unsafe fn text(words: impl MarkerText) -> Text<MAX_TEXT> {
    let mut text = Text::EMPTY;
    // SAFETY: the caller's promise.
    unsafe { words.write_into(&mut text) };
    text
}

/// # Safety
/// As for [`MarkerText::write_into`].
unsafe fn send(kind: MarkerKind, key: u64, domain: Handle, words: impl MarkerText) {
    // SAFETY: the caller's promise.
    let (bytes, domain, text) =
        unsafe { (words.forward_payload(domain), text(domain), text(words)) };
    send_marker(kind, key, bytes, [domain.as_bytes(), text.as_bytes()]);
}

pub fn send_marker(kind: MarkerKind, key: u64, bytes: Option<u64>, [domain, text]: [&[u8]; 2]) {
    let head = Marker {
        kind,
        ticks: kymo_abi::ticks(),
        tid: thread::id(),
        key,
        bytes,
    }
    .to_message();
    thread::send(&head, &[domain, &[0], text]);
}

pub fn new_range_id() -> u64 {
    LAST_RANGE.fetch_add(1, Relaxed) + 1
}

unsafe extern "C" fn mark_in<W: MarkerText>(domain: Handle, words: W) {
    // SAFETY: NVTX passes on what the program gave it, here and below.
    unsafe { send(MarkerKind::Mark, 0, domain, words) }
}

unsafe extern "C" fn push_in<W: MarkerText>(domain: Handle, words: W) -> c_int {
    // SAFETY: as above.
    unsafe { send(MarkerKind::Push, domain as u64, domain, words) };
    let depth = range_depth();
    depth.replace(depth.get().saturating_add(1))
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    // SAFETY: there are no texts.
    unsafe { send(MarkerKind::Pop, domain as u64, null(), null::<c_char>()) };
    let depth = range_depth();
    depth.replace((depth.get() - 1).max(0)) - 1
}

unsafe extern "C" fn start_in<W: MarkerText>(domain: Handle, words: W) -> u64 {
    let id = new_range_id();
    // SAFETY: as above.
    unsafe { send(MarkerKind::Start, id, domain, words) };
    id
}

static LAST_RANGE: AtomicU64 = AtomicU64::new(0);

extern "C" fn end_in(_: Handle, id: u64) {
    // SAFETY: there are no texts.
    unsafe { send(MarkerKind::End, id, null(), null::<c_char>()) }
}

/// Copies a string that the program registers. The copy is never freed, as NVTX lets a program use
/// it for good.
unsafe extern "C" fn keep_in<W: MarkerText>(_: Handle, words: W) -> Handle {
    // SAFETY: as above; the text is terminated.
    unsafe { libc::strdup(text(words).as_ptr()) }
}

unsafe extern "C" fn name_stream<W: MarkerText>(stream: *mut c_void, words: W) {
    // SAFETY: as above.
    unsafe { cuda::name_stream(stream, text(words).as_bytes()) };
}

/// Defines the form of a function that has no domain.
macro_rules! in_default_domain {
    ($($name:ident = $full:ident -> $result:ty;)*) => {$(
        unsafe extern "C" fn $name<W: MarkerText>(words: W) -> $result {
            // SAFETY: as above.
            unsafe { $full(null(), words) }
        }
    )*};
}

in_default_domain! {
    mark = mark_in -> ();
    push = push_in -> c_int;
    start = start_in -> u64;
    keep = keep_in -> Handle;
}

extern "C" fn pop() -> c_int {
    pop_in(null())
}

extern "C" fn end(id: u64) {
    end_in(null(), id);
}

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks {
    _size: usize,
    get_table: unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> c_int,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    get_export: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    type Full = *const Attributes;
    type Plain = *const c_char;
    type Wide = *const wchar_t;
    macro_rules! slots {
        ($($id:literal: $function:expr),*) => { &[$(($id, $function as *const () as usize)),*][..] };
    }
    let modules = [
        (
            CORE,
            slots![
                1: mark::<Full>, 2: mark::<Plain>, 3: mark::<Wide>,
                4: start::<Full>, 5: start::<Plain>, 6: start::<Wide>, 7: end,
                8: push::<Full>, 9: push::<Plain>, 10: push::<Wide>, 11: pop
            ],
        ),
        (
            DOMAINS,
            slots![
                1: mark_in::<Full>, 2: start_in::<Full>, 3: end_in, 4: push_in::<Full>, 5: pop_in,
                10: keep_in::<Plain>, 11: keep_in::<Wide>, 12: keep::<Plain>, 13: keep::<Wide>
            ],
        ),
        (
            DRIVER,
            slots![5: name_stream::<Plain>, 6: name_stream::<Wide>],
        ),
        (
            RUNTIME,
            slots![3: name_stream::<Plain>, 4: name_stream::<Wide>],
        ),
    ];
    // SAFETY: NVTX gives each module's table as pointers to its slots, up to the id `last`.
    unsafe {
        let Some(callbacks) = get_export(CALLBACKS_TABLE).as_ref() else {
            return 0;
        };
        for (module, slots) in modules {
            let (mut table, mut last) = (null(), 0);
            if (callbacks.get_table)(module, &mut table, &mut last) != 0 {
                for (id, function) in slots.iter().filter(|(id, _)| *id <= last as usize) {
                    if let Some(slot) = table.add(*id).read().as_mut() {
                        *slot = *function;
                    }
                }
            }
        }
    }
    1
}
