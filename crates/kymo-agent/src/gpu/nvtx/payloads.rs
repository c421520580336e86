//! NVTX's payload extension, through which NCCL gives the communicator and the size of each call.
//! Its layouts change between versions, so fields are found by their names.

use core::ffi::c_char;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};

use kymo_abi::gpu::nccl::{self, NcclPayload, PayloadField};

use super::attributes::{Attributes, Handle};
use crate::core::text::bytes;
use crate::core::thread;

const EXTENDED_PAYLOAD: u32 = 0xdfbd_0009;
/// NCCL has about 25 schemas, and a process may hold two copies of it.
const MAX_SCHEMAS: usize = 128;
// Bits of `Schema::given`.
const HAS_ENTRIES: u64 = 3 << 4;
const HAS_ID: u64 = 1 << 8;

/// `nvtxPayloadSchemaAttr_t`
#[repr(C)]
pub struct Schema {
    given: u64,
    _name_to_flags: [u64; 3],
    entries: *const Entry,
    count: usize,
    _size_and_alignment: [usize; 2],
    id: u64,
}

/// `nvtxPayloadSchemaEntry_t`
#[repr(C)]
pub struct Entry {
    _flags_and_type: [u64; 2],
    name: *const c_char,
    _description_and_detail: [u64; 2],
    offset: u64,
    _rest: [u64; 2],
}

/// `nvtxPayloadData_t`
#[repr(C)]
pub struct Data {
    schema: u64,
    size: usize,
    address: *const u8,
}

/// Where the fields lie in the payloads of one of NCCL's schemas.
struct Layout {
    /// The schema's id, which is zero until the rest is filled in. Ids are unique only within a
    /// domain.
    schema: AtomicU64,
    domain: AtomicUsize,
    /// Each field's offset in the payload plus one, or zero if the schema lacks it.
    offsets: [AtomicU16; PayloadField::COUNT],
}

static LAYOUTS: [Layout; MAX_SCHEMAS] = [const {
    Layout {
        schema: AtomicU64::new(0),
        domain: AtomicUsize::new(0),
        offsets: [const { AtomicU16::new(0) }; _],
    }
}; _];
static LAYOUT_COUNT: AtomicUsize = AtomicUsize::new(0);

pub unsafe extern "C" fn register(domain: Handle, schema: *const Schema) -> u64 {
    // SAFETY: NVTX passes on the program's domain and schema, whose fields are valid as far as it
    // says.
    unsafe {
        let Some(schema) = schema.as_ref().filter(|schema| schema.given & HAS_ID != 0) else {
            return 0;
        };
        let has_entries = schema.given & HAS_ENTRIES == HAS_ENTRIES && !schema.entries.is_null();
        if has_entries
            && bytes(domain) == nccl::DOMAIN
            && let Some(layout) = LAYOUTS.get(LAYOUT_COUNT.fetch_add(1, Relaxed))
        {
            for entry in core::slice::from_raw_parts(schema.entries, schema.count) {
                if let Some(field) = PayloadField::named(bytes(entry.name))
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
pub unsafe fn forward(domain: Handle, data: *const Data) -> Option<u64> {
    // SAFETY: the caller's promise.
    let data =
        unsafe { data.as_ref() }.filter(|data| data.schema != 0 && !data.address.is_null())?;
    let layout = LAYOUTS.iter().find(|layout| {
        layout.schema.load(Acquire) == data.schema && layout.domain.load(Relaxed) == domain as usize
    })?;
    // SAFETY: a payload has as many bytes as it says.
    let raw = unsafe { core::slice::from_raw_parts(data.address, data.size) };
    let mut payload = NcclPayload::new(thread::id());
    for (number, offset) in (0..).zip(&layout.offsets) {
        if let Some(field) = PayloadField::from_wire(number)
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
    thread::send(&payload, &[]);
    payload.get(PayloadField::Bytes)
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
