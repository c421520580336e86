//! Finds libcupti and its functions.

use core::ffi::{c_char, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use kymo_abi::cupti::{IN_TOOLKIT, LIBRARIES, TOOLKIT};

use crate::libraries::{self, function, loaded_module, variable};

type Status = u32;
type Lend = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Forward = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

type Callback = unsafe extern "C" fn(usize, u32, u32, *const c_void);

pub struct Cupti {
    pub get_version: unsafe extern "C" fn(*mut u32) -> Status,
    pub get_call_name: unsafe extern "C" fn(u32, u32, *mut *const c_char) -> Status,
    pub register_clock: unsafe extern "C" fn(extern "C" fn() -> u64) -> Status,
    pub set_thread_id_type: unsafe extern "C" fn(u32) -> Status,
    pub register_buffers: unsafe extern "C" fn(Lend, Forward) -> Status,
    pub enable: unsafe extern "C" fn(u32) -> Status,
    pub disable: unsafe extern "C" fn(u32) -> Status,
    pub enable_runtime_call: Option<unsafe extern "C" fn(u32, u8) -> Status>,
    pub enable_driver_call: Option<unsafe extern "C" fn(u32, u8) -> Status>,
    pub next_record: unsafe extern "C" fn(*mut u8, usize, *mut *const u8) -> Status,
    pub dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> Status,
    pub flush: unsafe extern "C" fn(u32) -> Status,
    pub subscribe: unsafe extern "C" fn(*mut usize, Callback, usize) -> Status,
    pub unsubscribe: unsafe extern "C" fn(usize) -> Status,
    pub enable_callback: unsafe extern "C" fn(u32, usize, u32, u32) -> Status,
    pub get_device_id: unsafe extern "C" fn(*mut c_void, *mut u32) -> Status,
    pub get_stream_id: unsafe extern "C" fn(*mut c_void, *mut c_void, u8, *mut u32) -> Status,
    pub get_node_id: unsafe extern "C" fn(*mut c_void, *mut u64) -> Status,
    pub configure_unified_memory: unsafe extern "C" fn(*mut [u32; 4], u32) -> Status,
    pub get_result_string: Option<unsafe extern "C" fn(Status, *mut *const c_char) -> Status>,
    pub get_code_id: Option<unsafe extern "C" fn(*mut [u64; 4]) -> Status>,
}

static LOADED: AtomicPtr<Cupti> = AtomicPtr::new(null_mut());

/// From the folder of libcudart: a toolkit or a CUDA 13 wheel, a CUDA 12 wheel, an older toolkit.
const BESIDE_RUNTIME: [&[u8]; 3] = [b"/", b"/../../cuda_cupti/lib/", b"/../extras/CUPTI/lib64/"];

pub fn loaded() -> Option<&'static Cupti> {
    // SAFETY: `load` publishes a filled table that is never freed.
    unsafe { LOADED.load(Acquire).as_ref() }
}

pub fn load() -> Option<&'static Cupti> {
    let library = find()?;
    // SAFETY: each field has the type that CUPTI's headers give the function of that name.
    unsafe {
        let cupti = Cupti {
            get_version: function(library, c"cuptiGetVersion")?,
            get_call_name: function(library, c"cuptiGetCallbackName")?,
            register_clock: function(library, c"cuptiActivityRegisterTimestampCallback")?,
            set_thread_id_type: function(library, c"cuptiSetThreadIdType")?,
            register_buffers: function(library, c"cuptiActivityRegisterCallbacks")?,
            enable: function(library, c"cuptiActivityEnable")?,
            disable: function(library, c"cuptiActivityDisable")?,
            enable_runtime_call: function(library, c"cuptiActivityEnableRuntimeApi"),
            enable_driver_call: function(library, c"cuptiActivityEnableDriverApi"),
            next_record: function(library, c"cuptiActivityGetNextRecord")?,
            dropped_records: function(library, c"cuptiActivityGetNumDroppedRecords")?,
            flush: function(library, c"cuptiActivityFlushAll")?,
            subscribe: function(library, c"cuptiSubscribe")?,
            unsubscribe: function(library, c"cuptiUnsubscribe")?,
            enable_callback: function(library, c"cuptiEnableCallback")?,
            get_device_id: function(library, c"cuptiGetDeviceId")?,
            get_stream_id: function(library, c"cuptiGetStreamIdEx")?,
            get_node_id: function(library, c"cuptiGetGraphNodeId")?,
            configure_unified_memory: function(
                library,
                c"cuptiActivityConfigureUnifiedMemoryCounter",
            )?,
            get_result_string: function(library, c"cuptiGetResultString"),
            get_code_id: function(library, c"cuptiGetCubinCrc"),
        };
        LOADED.store(libraries::keep(cupti)?, Release);
    }
    loaded()
}

/// Prefers the program's own copy, as two copies in one process conflict.
pub fn find() -> Option<*mut c_void> {
    let search = |root: &[u8], folders: &[&[u8]]| {
        folders
            .iter()
            .find_map(|folder| LIBRARIES.iter().find_map(|name| open(&[root, folder, name])))
    };
    // SAFETY: each text is used at once, and a vendor's library stays loaded while it is in use.
    unsafe {
        variable(c"KYMO_CUPTI_LIBRARY")
            .and_then(|path| open(&[path]))
            .or_else(|| open(&[loaded_module(b"libcupti")?.0]))
            .or_else(|| search(loaded_module(b"libcudart")?.1, &BESIDE_RUNTIME))
            .or_else(|| search(b"", &[b""]))
            .or_else(|| search(variable(c"CUDA_HOME")?, &IN_TOOLKIT))
            .or_else(|| search(variable(c"CUDA_PATH")?, &IN_TOOLKIT))
            .or_else(|| search(TOOLKIT, &IN_TOOLKIT))
    }
}

fn open(parts: &[&[u8]]) -> Option<*mut c_void> {
    libraries::open(parts, libc::RTLD_NOW | libc::RTLD_LOCAL)
}
