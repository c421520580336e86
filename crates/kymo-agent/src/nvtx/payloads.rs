//! NVTX's payload extension, through which NCCL gives the size of its collectives. Its layouts
//! change between versions, so the field is found by its name.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::{Attributes, Handle, end_in, mark_in, pop_in, push_in, start_in};
use crate::text::bytes;

const PAYLOAD_MODULE: u16 = 2;
const EXTENDED_PAYLOAD: u32 = 0xdfbd_0009;
const FIELD: &[u8] = b"Message size";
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

/// The id of each schema that has the field, and the field's offset.
static SCHEMAS: [[AtomicU64; 2]; 64] = [const { [const { AtomicU64::new(0) }; 2] }; 64];
static COUNT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn register(_: Handle, schema: *const Schema) -> u64 {
    // SAFETY: NVTX passes on the program's schema, whose fields are valid as far as it says.
    unsafe {
        let Some(schema) = schema.as_ref().filter(|it| it.given & HAS_ID != 0) else { return 0 };
        let has_entries = schema.given & HAS_ENTRIES == HAS_ENTRIES && !schema.entries.is_null();
        let mut entries = (0..if has_entries { schema.count } else { 0 })
            .map(|index| &*schema.entries.add(index));
        let is_size = |it: &&Entry| bytes(it.name).starts_with(FIELD);
        if let Some(entry) = entries.find(is_size)
            && let Some([id, offset]) = SCHEMAS.get(COUNT.fetch_add(1, Relaxed))
        {
            offset.store(entry.offset, Relaxed);
            id.store(schema.id, Release);
        }
        schema.id
    }
}

/// # Safety
/// `attributes` is valid as NVTX documents.
pub unsafe fn message_size(attributes: &Attributes) -> Option<u64> {
    (attributes.payload_type == EXTENDED_PAYLOAD && attributes.payload_count > 0).then_some(())?;
    // SAFETY: such a payload points to a schema's id, a size, and that many bytes.
    unsafe {
        let [schema, size, address] = *(attributes.payload as *const [u64; 3]).as_ref()?;
        let [_, offset] =
            SCHEMAS.iter().find(|[id, _]| schema != 0 && id.load(Acquire) == schema)?;
        let offset =
            Some(offset.load(Relaxed)).filter(|it| it.saturating_add(8) <= size && address != 0)?;
        Some(((address + offset) as *const u64).read_unaligned())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: *const Extension) -> c_int {
    // Events whose text is inside a payload get a fixed one. NCCL pushes plainly, and pops here.
    let functions = [
        (0, register as *const ()),
        (2, mark as *const ()),
        (3, push as *const ()),
        (4, pop_in as *const ()),
        (5, start as *const ()),
        (6, end_in as *const ()),
    ];
    // SAFETY: NVTX passes its tables, each with that many slots. The payloads that these functions
    // do not declare are their last arguments, which the caller keeps.
    unsafe {
        let extension =
            extension.as_ref().filter(|it| it.module == PAYLOAD_MODULE && it.segment_count > 0);
        let Some(segment) = extension.and_then(|it| it.segments.as_ref()) else { return 1 };
        for (slot, function) in functions.into_iter().filter(|(slot, _)| *slot < segment.slot_count)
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
