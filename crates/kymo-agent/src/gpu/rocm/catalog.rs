//! Looks up the hardware counters that rocprofiler-sdk knows for one GPU.

use core::ffi::{c_char, c_void};
use core::ptr::null;

use kymo_abi::gpu::hardware::MAX_COUNTER_NAME;
use kymo_abi::gpu::rocprofiler::RESOLUTIONS;

use super::sdk::{self, CounterInfo, Sdk, Status, check};
use crate::core::text::{Text, bytes, list, split_at_last};
use crate::core::{config, sys};
use crate::loader::libraries;

/// Three times as many as any GPU has.
const MAX_ENTRIES: usize = 2048;
const INFO_VERSION: u32 = 1;
const IS_CONSTANT: u8 = 1;
const APPEND_DEFINITION: u32 = 2;
/// The first version that may call its file of definitions `config.yaml`.
const RENAMED_DEFINITIONS: u32 = 10200;

/// The SDK's description of one counter.
#[derive(Clone, Copy)]
pub struct Counter {
    pub id: u64,
    pub name: &'static [u8],
    /// Empty unless the SDK computes the counter from others.
    pub expression: &'static [u8],
    /// Whether it is a property of the GPU, such as `simd_count`.
    pub is_constant: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    id: u64,
    name: *const c_char,
}

/// The ids and names of one GPU's counters.
pub struct Catalog {
    sdk: &'static Sdk,
    pub gpu: u64,
    entries: [Entry; MAX_ENTRIES],
    count: usize,
}

impl Catalog {
    /// Call it only where [`has_definitions`] holds.
    pub fn of(sdk: &'static Sdk, gpu: u64) -> Result<Self, Status> {
        let entries = [Entry {
            id: 0,
            name: null(),
        }; MAX_ENTRIES];
        let mut catalog = Self {
            sdk,
            gpu,
            entries,
            count: 0,
        };
        // SAFETY: the callback gets `catalog`, before the call returns.
        check(unsafe {
            (sdk.iterate_agent_supported_counters)(gpu, add_all, (&raw mut catalog).cast())
        })?;
        Ok(catalog)
    }

    fn info(&self, id: u64) -> CounterInfo {
        // SAFETY: all zero is a valid `CounterInfo`, and the call fills only that.
        unsafe {
            let mut info: CounterInfo = core::mem::zeroed();
            (self.sdk.query_counter_info)(id, INFO_VERSION, &mut info);
            info
        }
    }

    fn add(&mut self, id: u64) {
        let name = self.info(id).name;
        if let Some(entry) = self.entries.get_mut(self.count) {
            *entry = Entry { id, name };
            self.count += 1;
        }
    }

    /// Each counter's id and name.
    pub fn names(&self) -> impl Iterator<Item = (u64, &'static [u8])> {
        // SAFETY: the SDK's texts are static.
        self.entries
            .iter()
            .take(self.count)
            .map(|entry| (entry.id, unsafe { bytes(entry.name) }))
    }

    pub fn find(&self, wanted: &[u8]) -> Option<Counter> {
        let (id, name) = self.names().find(|(_, name)| *name == wanted)?;
        let info = self.info(id);
        // SAFETY: the SDK's texts are static.
        let expression = unsafe { bytes(info.expression) };
        Some(Counter {
            id,
            name,
            expression,
            is_constant: info.flags & IS_CONSTANT != 0,
        })
    }

    /// The counter for `accumulate(level, resolution)`. The SDK is told to make it if it has none.
    pub fn accumulation(&mut self, level: &[u8], resolution: &[u8]) -> Result<Counter, Status> {
        type Create = unsafe extern "C" fn(
            *const c_char,
            usize,
            *const c_char,
            usize,
            *const c_char,
            usize,
            u64,
            *mut u64,
        ) -> Status;
        type Line = Text<{ 2 * MAX_COUNTER_NAME }>;
        let name = Line::joined(&[level, b"__", resolution]).ok_or(sdk::OUT_OF_RESOURCES)?;
        if let Some(counter) = self.find(name.as_bytes()) {
            return Ok(counter);
        }
        let expression = Line::joined(&[b"accumulate(", level, b", ", resolution, b")"])
            .ok_or(sdk::OUT_OF_RESOURCES)?;
        let mut id = 0;
        // SAFETY: that is its type in the header. Each text has its length, and it fills only `id`.
        check(unsafe {
            let create = self.sdk.optional::<Create>(c"rocprofiler_create_counter")?;
            let (name_bytes, text_bytes) = (name.as_bytes().len(), expression.as_bytes().len());
            let description = c"".as_ptr();
            let text = expression.as_ptr();
            create(
                name.as_ptr(),
                name_bytes,
                text,
                text_bytes,
                description,
                0,
                self.gpu,
                &mut id,
            )
        })?;
        self.add(id);
        self.find(name.as_bytes()).ok_or(sdk::OUT_OF_RESOURCES)
    }
}

unsafe extern "C" fn add_all(
    _: u64,
    ids: *const u64,
    count: usize,
    catalog: *mut c_void,
) -> Status {
    // SAFETY: the SDK passes that many ids, and what `Catalog::of` gave it.
    let (catalog, ids) = unsafe { (&mut *catalog.cast::<Catalog>(), list(ids, count)) };
    for id in ids {
        catalog.add(*id);
    }
    0
}

/// The level and the resolution in a name such as `SQ_LEVEL_WAVES__HIGH_RES`.
pub fn split_accumulation(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_known = |resolution| {
        RESOLUTIONS
            .iter()
            .any(|known| known.as_bytes() == resolution)
    };
    split_at_last(name, b"__").filter(|(_, resolution)| is_known(*resolution))
}

/// Defines the accumulations among the chosen counters. The SDK must hear of them before it reads
/// its own counters.
pub fn define_accumulations(sdk: &Sdk, chosen: &[u8]) -> Result<(), Status> {
    type Load = unsafe extern "C" fn(*const u8, usize, u32) -> Status;
    const HEAD: &[u8] = b"rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n";
    let architecture = config::settings().amd_architecture.unwrap_or_default();
    let mut yaml = Text::<{ 16 << 10 }>::EMPTY;
    yaml.push(HEAD);
    for name in chosen.split(|byte| *byte == b',') {
        let Some((level, resolution)) = split_accumulation(name) else {
            continue;
        };
        #[rustfmt::skip]
        let parts = [
            b"  - {name: ", name, b", description: '', properties: [], definitions: [{architectures: [",
            architecture, b"], expression: 'accumulate(", level, b", ", resolution, b")'}]}\n",
        ];
        for part in parts {
            yaml.push(part);
        }
    }
    if yaml.as_bytes() == HEAD {
        return Ok(());
    }
    // SAFETY: that is its type in the header, and the text is passed with its length.
    check(unsafe {
        let load = sdk.optional::<Load>(c"rocprofiler_load_counter_definition")?;
        load(
            yaml.as_bytes().as_ptr(),
            yaml.as_bytes().len(),
            APPEND_DEFINITION,
        )
    })
}

/// The folder in which the SDK looks for its counters' definitions.
pub fn definitions_folder() -> Option<Text<4096>> {
    // SAFETY: both texts are copied at once.
    unsafe {
        if let Some(folder) = libraries::variable(c"ROCPROFILER_METRICS_PATH") {
            return Text::joined(&[folder]);
        }
        let (_, library_folder) = libraries::loaded_module(b"librocprofiler-sdk.so")?;
        match split_at_last(library_folder, b"/") {
            Some((prefix, _)) => Text::joined(&[prefix, b"/share/rocprofiler-sdk"]),
            None => Text::joined(&[b"share/rocprofiler-sdk"]),
        }
    }
}

/// Whether the SDK will find its definitions in `folder`. If it does not, any question about
/// counters makes it abort the program.
pub fn has_definitions(sdk: &Sdk, folder: &[u8]) -> bool {
    let has = |file: &[u8]| {
        Text::<4096>::joined(&[folder, file]).is_some_and(|path| sys::can_access(&path, libc::R_OK))
    };
    has(b"/counter_defs.yaml") || (sdk.version >= RENAMED_DEFINITIONS && has(b"/config.yaml"))
}
