//! NVTX's payload extension, through which NCCL gives the communicator and the size of each call.
//! Its layouts change between versions, so fields are found by their names.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};

use kymo_abi::nccl::{self, Field, Payload};
use kymo_abi::record::Message;

use super::{Attributes, Handle, end_in, mark_in, pop_in, push_in, start_in};
use crate::core::text::bytes;
use crate::core::thread;

const PAYLOAD_MODULE: u16 = 2;
const EXTENDED_PAYLOAD: u32 = 0xdfbd_0009;
/// NCCL has about 25 schemas, and a process may hold two copies of it.
const MAX_SCHEMAS: usize = 128;
// Bits of `Schema::given`.
const HAS_ENTRIES: u64 = 3 << 4;
const HAS_ID: u64 = 1 << 8;

/// `nvtxPayloadSchemaAttr_t`
#[repr(C)]
struct Schema {
    given: u64,
    _name_to_flags: [u64; 3],
    entries: *const Entry,
    count: usize,
    _size_and_alignment: [usize; 2],
    id: u64,
}

/// `nvtxPayloadSchemaEntry_t`
#[repr(C)]
struct Entry {
    _flags_and_type: [u64; 2],
    name: *const c_char,
    _description_and_detail: [u64; 2],
    offset: u64,
    _rest: [u64; 2],
}

/// `nvtxExtModuleInfo_t`, and the first of its segments.
#[repr(C)]
struct Extension {
    _version_and_size: [u16; 2],
    module: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    _id: usize,
    slot_count: usize,
    slots: *mut usize,
}

/// `nvtxPayloadData_t`
#[repr(C)]
struct Data {
    schema: u64,
    size: usize,
    address: *const u8,
}

/// Where the fields lie in the payloads of one of NCCL's schemas.
struct Layout {
    /// Zero until the rest is filled in. Ids are unique only within a domain.
    schema: AtomicU64,
    domain: AtomicUsize,
    /// Each field's offset in the payload plus one, or zero if the schema lacks it.
    offsets: [AtomicU16; Field::COUNT],
}

static LAYOUTS: [Layout; MAX_SCHEMAS] = [const {
    Layout {
        schema: AtomicU64::new(0),
        domain: AtomicUsize::new(0),
        offsets: [const { AtomicU16::new(0) }; _],
    }
}; _];
static LAYOUT_COUNT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn register(domain: Handle, schema: *const Schema) -> u64 {
    // SAFETY: NVTX passes on the program's domain and schema, whose fields are valid as far as it says.
    unsafe {
        let Some(schema) = schema.as_ref().filter(|it| it.given & HAS_ID != 0) else {
            return 0;
        };
        let has_entries = schema.given & HAS_ENTRIES == HAS_ENTRIES && !schema.entries.is_null();
        if has_entries
            && bytes(domain) == nccl::DOMAIN
            && let Some(layout) = LAYOUTS.get(LAYOUT_COUNT.fetch_add(1, Relaxed))
        {
            for entry in core::slice::from_raw_parts(schema.entries, schema.count) {
                if let Some(field) = Field::named(bytes(entry.name))
                    && let Some(slot) = layout.offsets.get(field as usize)
                    && let Ok(offset) = u16::try_from(entry.offset.saturating_add(1))
                {
                    slot.store(offset, Relaxed);
                }
            }
            layout.domain.store(domain as usize, Relaxed);
            layout.schema.store(schema.id, Release);
        }
        schema.id
    }
}

/// Sends the fields of a payload of NCCL's, ahead of its marker. Returns its message's size.
///
/// # Safety
/// `data` is null, or valid as NVTX documents.
unsafe fn forward(domain: Handle, data: *const Data) -> Option<u64> {
    // SAFETY: the caller's promise.
    let data =
        unsafe { data.as_ref() }.filter(|data| data.schema != 0 && !data.address.is_null())?;
    let layout = LAYOUTS.iter().find(|layout| {
        layout.schema.load(Acquire) == data.schema && layout.domain.load(Relaxed) == domain as usize
    })?;
    // SAFETY: a payload has as many bytes as it says.
    let raw = unsafe { core::slice::from_raw_parts(data.address, data.size) };
    let mut payload = Payload::new(thread::id());
    for (number, offset) in (0..).zip(&layout.offsets) {
        if let Some(field) = Field::from_wire(number)
            && let Some(start) = usize::from(offset.load(Relaxed)).checked_sub(1)
            && let Some(value) = raw.get(start..start + field.bytes())
        {
            payload.set(
                field,
                value
                    .iter()
                    .rfold(0, |high, byte| high << 8 | u64::from(*byte)),
            );
        }
    }
    let (head, values) = payload.encode();
    thread::send_untyped(Message::NcclPayload, &[&head, values.as_flattened()]);
    payload.get(Field::Bytes)
}

/// As [`forward`], for the payload of an event's attributes.
///
/// # Safety
/// `attributes` is valid as NVTX documents.
pub unsafe fn forward_attached(domain: Handle, attributes: &Attributes) -> Option<u64> {
    let has_payload = attributes.payload_type == EXTENDED_PAYLOAD && attributes.payload_count > 0;
    // SAFETY: a payload of that type is the address of its data.
    has_payload.then(|| unsafe { forward(domain, attributes.payload as *const Data) })?
}

/// NCCL describes a new communicator as the range of the call that made it ends.
unsafe extern "C" fn pop(domain: Handle, data: *const Data, count: usize) -> c_int {
    if count > 0 {
        // SAFETY: NVTX passes on the program's payloads.
        unsafe { forward(domain, data) };
    }
    pop_in(domain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: *const Extension) -> c_int {
    // Events whose text is inside a payload get a fixed one. NCCL pushes plainly, and pops here.
    let functions = [
        (0, register as *const ()),
        (2, mark as *const ()),
        (3, push as *const ()),
        (4, pop as *const ()),
        (5, start as *const ()),
        (6, end_in as *const ()),
    ];
    // SAFETY: NVTX passes its tables, each with that many slots. The payloads that these functions
    // do not declare are their last arguments, which the caller keeps.
    unsafe {
        let extension = extension
            .as_ref()
            .filter(|it| it.module == PAYLOAD_MODULE && it.segment_count > 0);
        let Some(segment) = extension.and_then(|it| it.segments.as_ref()) else {
            return 1;
        };
        for (slot, function) in functions
            .into_iter()
            .filter(|(slot, _)| *slot < segment.slot_count)
        {
            segment.slots.add(slot).write(function as usize);
        }
    }
    1
}

macro_rules! unnamed {
    ($($name:ident = $full:ident -> $result:ty;)*) => {$(
        unsafe extern "C" fn $name(domain: Handle) -> $result {
            // SAFETY: NVTX passes on the program's domain, and the text is static.
            unsafe { $full(domain, c"[payload]".as_ptr()) }
        }
    )*};
}

unnamed! {
    mark = mark_in -> ();
    push = push_in -> c_int;
    start = start_in -> u64;
}
