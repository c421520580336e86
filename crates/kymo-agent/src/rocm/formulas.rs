//! What only some derived counters need of the SDK: accumulated counters, and single instances.

use core::ffi::CStr;

use kymo_abi::handshake::field;
use kymo_abi::rocprofiler::{DIMENSIONS, Item, RESOLUTIONS};

use super::sdk::{Count, Status, check};
use crate::config;
use crate::libraries;
use crate::text::{Text, split_at_last};

const APPEND_DEFINITION: u32 = 2;
const NOT_IMPLEMENTED: Status = 17;
const BATCH_BYTES: usize = 8 << 10;

/// # Safety
/// `F` is the function's pointer type.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: a vendor's library stays loaded while it is in use.
    let path = unsafe { libraries::loaded_module(b"librocprofiler-sdk.so") }?.0;
    let library = libraries::open(&[path], libc::RTLD_LAZY | libc::RTLD_NOLOAD)?;
    // SAFETY: the caller's promise.
    unsafe { libraries::function(library, name) }
}

/// Only the SDK can set the hardware to accumulate. It must hear of that before it reads its own counters.
pub fn define_accumulations() -> Result<(), Status> {
    const HEAD: &[u8] = b"rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n";
    let architecture = config::get().field(field::ARCHITECTURE).unwrap_or_default();
    let mut yaml = Text::<{ 16 << 10 }>::EMPTY;
    yaml.push(HEAD);
    for name in super::counting::chosen().split(|byte| *byte == b',') {
        if let Some((level, rate)) = split_at_last(name, b"__")
            && RESOLUTIONS.iter().any(|known| known.as_bytes() == rate)
        {
            #[rustfmt::skip]
            let parts = [
                b"  - {name: ", name, b", description: '', properties: [], definitions: [{architectures: [",
                architecture, b"], expression: 'accumulate(", level, b", ", rate, b")'}]}\n",
            ];
            parts.into_iter().for_each(|it| _ = yaml.push(it));
        }
    }
    if yaml.as_bytes() == HEAD {
        return Ok(());
    }
    // SAFETY: that is its type in the header, and the text is passed with its length.
    check(unsafe {
        function::<unsafe extern "C" fn(*const u8, usize, u32) -> Status>(
            c"rocprofiler_load_counter_definition",
        )
        .ok_or(NOT_IMPLEMENTED)?(
            yaml.as_bytes().as_ptr(), yaml.as_bytes().len(), APPEND_DEFINITION
        )
    })
}

/// Those of one dispatch or reading.
pub struct Instances {
    key: u64,
    locate: unsafe extern "C" fn(u64, u64, *mut usize) -> Status,
    batch: Text<BATCH_BYTES>,
}

impl Instances {
    pub fn new(key: u64) -> Option<Self> {
        // SAFETY: that is its type in the header.
        let locate = unsafe { function(c"rocprofiler_query_record_dimension_position") }?;
        Some(Self { key, locate, batch: Text::EMPTY })
    }

    pub fn add(&mut self, counter: u8, count: &Count) {
        if self.batch.as_bytes().len() + 32 > BATCH_BYTES {
            self.send();
        }
        if self.batch.as_bytes().is_empty() {
            self.batch.push(&self.key.to_le_bytes());
        }
        for dimension in 1..=DIMENSIONS.len() as u64 {
            let mut index = 0;
            // SAFETY: it fills only `index`.
            unsafe { (self.locate)(count.instance, dimension, &mut index) };
            self.batch.push(&[index as u8]);
        }
        self.batch.push(&[counter]);
        self.batch.push(&count.value.to_le_bytes());
    }

    pub fn send(&mut self) {
        if !self.batch.as_bytes().is_empty() {
            super::send(Item::Instances, self.batch.as_bytes(), &[]);
            self.batch = Text::EMPTY;
        }
    }
}
