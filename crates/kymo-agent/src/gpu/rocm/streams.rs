//! Finds the HIP stream of each kernel and copy.
//!
//! The SDK's records name no stream, but they carry a number that the agent gives at the launch. So
//! each thread keeps the stream of the HIP call that it is in.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use super::sdk::{self, Event, MAX_OPERATIONS, Record, Sdk, Status, check, describe};
use super::{forks, in_flight};
use crate::core::arch::zeroed_thread_local;
use crate::core::lazy_table::LazyTable;
use crate::core::text::{bytes, mix};
use crate::core::thread;

/// The first version whose `HIP_STREAM` callbacks are safe. In earlier ones, subscribing to them
/// makes each call throw whose stream the SDK has not seen created, such as `hipStreamPerThread`.
const SAFE_STREAM_CALLBACKS: u32 = 10100;
/// The type `hipStream_t`, as the SDK names it.
const STREAM_TYPE: &[u8] = b"P12ihipStream_t";
// HIP's handles for its built-in streams.
const NULL_STREAM: u64 = 0;
const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;
/// A call's arguments follow the size of its payload.
const FIRST_ARGUMENT: usize = 8;
// The values in `Streams::offsets` that are not offsets.
const UNKNOWN: u16 = 0;
const NO_STREAM: u16 = u16::MAX;
const MAX_STREAMS: usize = 1 << 14;
const MAX_PROBES: usize = 64;

/// What the agent needs to number streams itself.
struct Streams {
    /// Where each HIP function has its stream in the payload.
    offsets: [AtomicU16; MAX_OPERATIONS],
    /// A hash table of the streams that have been used.
    slots: [Slot; MAX_STREAMS],
    count: AtomicU32,
}

/// One stream in the table of all.
struct Slot {
    /// The stream's handle, or zero in a free slot.
    handle: AtomicU64,
    /// The stream's number, or zero until it has one.
    number: AtomicU32,
}

// SAFETY: it holds only atomic integers, and all zero is an empty table.
static STREAMS: LazyTable<Streams> = unsafe { LazyTable::new() };

zeroed_thread_local! {
    /// The stream of the HIP call that the calling thread is in.
    unsafe fn current_stream() -> Cell<u32> = "kymo_current_stream";
}

/// Whether the SDK is asked for streams. If not, they are taken from the calls' arguments.
pub fn come_from_sdk(sdk: &Sdk) -> bool {
    sdk.version >= SAFE_STREAM_CALLBACKS
}

/// Has the SDK ask for a number at each launch.
pub fn configure(sdk: &Sdk, context: u64) -> Result<(), Status> {
    let find = |name| {
        sdk::find_kind(sdk.query_external_correlation_id_request_kind_name, name)
            .ok_or(sdk::KIND_NOT_FOUND)
    };
    let kinds = [find("KERNEL_DISPATCH")?, find("MEMORY_COPY")?];
    let subscribe = sdk.configure_external_correlation_id_request_service;
    // SAFETY: the SDK copies the kinds, and the callback is static.
    check(unsafe { subscribe(context, kinds.as_ptr(), kinds.len(), on_launch, 0) })
}

unsafe extern "C" fn on_launch(
    _: u64,
    _: u64,
    _: u32,
    _: i32,
    _: u64,
    number: *mut u64,
    _: usize,
) -> c_int {
    forks::resume();
    in_flight::note_launch();
    // SAFETY: the SDK passes the place for it.
    unsafe { number.write(current_stream().get().into()) };
    0
}

/// The callback of `HIP_STREAM`.
pub unsafe extern "C" fn on_stream(event: Event, outer: *mut u64, _: usize) {
    let Some((_, b"HIP_STREAM_SET")) = describe(&event) else {
        return;
    };
    let stream = current_stream();
    // SAFETY: the payload has its size, and then the stream's id. The SDK keeps `outer` for us.
    match (event.phase, unsafe {
        (outer.as_mut(), Record::at(event.payload))
    }) {
        (Event::ENTER, (Some(outer), call)) => *outer = stream.replace(call.word(8) as u32).into(),
        (_, (outer, _)) => stream.set(outer.map_or(0, |outer| *outer as u32)),
    }
}

/// Follows a call of HIP's runtime, where streams do not come from the SDK.
pub fn on_call(sdk: &Sdk, event: &Event) {
    let number = if event.phase == Event::ENTER {
        stream_of(sdk, event)
    } else {
        None
    };
    current_stream().set(number.unwrap_or(0));
}

/// Streams are numbered from 1 in the order of their first use. The null stream has no number.
fn stream_of(sdk: &Sdk, event: &Event) -> Option<u32> {
    let streams = STREAMS.get()?;
    let known = streams.offsets.get(event.operation as usize)?;
    if known.load(Relaxed) == UNKNOWN {
        known.store(find_offset(sdk, event).unwrap_or(NO_STREAM), Relaxed);
    }
    // SAFETY: the payload starts with its size. An offset beyond that reads as the null stream.
    let handle = unsafe { Record::at(event.payload) }.word(known.load(Relaxed).into());
    // Code that is built for per-thread default streams calls functions with this suffix.
    let has_suffix = || {
        sdk.callbacks
            .operation(event.kind, event.operation)
            .ends_with(b"_spt")
    };
    let is_per_thread = handle == PER_THREAD_STREAM || (handle == NULL_STREAM && has_suffix());
    match handle {
        // An odd number is no handle of a created stream.
        _ if is_per_thread => streams.number(u64::from(thread::id()) << 1 | 1),
        NULL_STREAM | LEGACY_STREAM => None,
        _ => streams.number(handle),
    }
}

impl Streams {
    /// Returns `None` if the table is full.
    fn number(&self, handle: u64) -> Option<u32> {
        let first = (mix(1, handle) >> 40) as usize;
        for step in 0..MAX_PROBES {
            let slot = self.slots.get((first + step) % MAX_STREAMS)?;
            if slot.handle.load(Relaxed) == 0 {
                let _ = slot.handle.compare_exchange(0, handle, Relaxed, Relaxed);
            }
            if slot.handle.load(Relaxed) != handle {
                continue;
            }
            if slot.number.load(Relaxed) == 0 {
                let next = self.count.fetch_add(1, Relaxed) + 1;
                let _ = slot.number.compare_exchange(0, next, Relaxed, Relaxed);
            }
            return Some(slot.number.load(Relaxed));
        }
        None
    }
}

/// The addresses of a call's arguments. They lie in a copy that is gone, so only their distances
/// mean anything.
struct Addresses {
    first: usize,
    stream: Option<usize>,
}

/// Asks the SDK where a function has its stream. That formats every argument, so it is done once.
fn find_offset(sdk: &Sdk, event: &Event) -> Option<u16> {
    let mut addresses = Addresses {
        first: usize::MAX,
        stream: None,
    };
    let iterate = sdk.iterate_callback_tracing_kind_operation_args;
    // SAFETY: the callback gets `addresses`, before the call returns.
    unsafe { iterate(*event, note_address, 0, (&raw mut addresses).cast()) };
    u16::try_from(FIRST_ARGUMENT + addresses.stream?.checked_sub(addresses.first)?).ok()
}

unsafe extern "C" fn note_address(
    _: u32,
    _: i32,
    _: u32,
    address: usize,
    _: i32,
    type_name: *const c_char,
    _: *const c_char,
    _: *const c_char,
    _: i32,
    addresses: *mut c_void,
) -> c_int {
    // SAFETY: the SDK passes a C string, and what `find_offset` gave it.
    let (addresses, type_name) = unsafe { (&mut *addresses.cast::<Addresses>(), bytes(type_name)) };
    addresses.first = addresses.first.min(address);
    if type_name == STREAM_TYPE {
        addresses.stream = Some(address);
    }
    0
}
