//! rocprofiler-sdk's functions, and the structs that it passes by value, as its headers of version
//! 1.0.0 declare them. Ids are structs of one `u64`, which are passed as that is.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use kymo_abi::gpu::rocprofiler::MAX_RECORD_BYTES;

use crate::core::text::bytes;
use crate::loader::libraries::{self, function, loaded_module};

pub type Status = u32;
pub const KIND_NOT_FOUND: Status = 4;
const NOT_IMPLEMENTED: Status = 17;
pub const OUT_OF_RESOURCES: Status = 29;
pub const NOT_AVAILABLE: Status = 37;
pub const EXCEEDS_HARDWARE: Status = 38;
/// More than there are.
const MAX_KINDS: u32 = 256;

pub fn check(status: Status) -> Result<(), Status> {
    if status == 0 { Ok(()) } else { Err(status) }
}

/// `rocprofiler_callback_tracing_record_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Event {
    _context: u64,
    pub tid: u64,
    pub correlation: u64,
    _external_and_ancestor: [u64; 2],
    pub kind: u32,
    pub operation: i32,
    pub phase: u32,
    pub payload: *const u8,
}

impl Event {
    pub const ENTER: u32 = 1;
    pub const EXIT: u32 = 2;
}

/// `rocprofiler_record_header_t`
#[repr(C)]
pub struct Header {
    pub category: u32,
    pub kind: u32,
    pub payload: *const u8,
}

/// `rocprofiler_dispatch_counting_service_data_t`
#[repr(C)]
pub struct Dispatch {
    _size_to_info_size: [u64; 6],
    pub agent: u64,
    _queue: u64,
    pub kernel: u64,
    pub id: u64,
    _rest: [u64; 11],
}

/// `rocprofiler_counter_record_t`
#[repr(C)]
pub struct Count {
    pub instance: u64,
    pub value: f64,
    _dispatch_and_data: [u64; 2],
    pub agent: u64,
}

/// `rocprofiler_counter_info_v0_t`
#[repr(C)]
pub struct CounterInfo {
    pub id: u64,
    pub name: *const c_char,
    _description: *const c_char,
    _block: *const c_char,
    pub expression: *const c_char,
    pub flags: u8,
}

/// `rocprofiler_pc_sampling_configuration_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PcMode {
    pub size: u64,
    pub method: u32,
    pub unit: u32,
    pub min: u64,
    pub max: u64,
    pub flags: u64,
}

type Data = *mut c_void;
pub type OnEvent = unsafe extern "C" fn(Event, *mut u64, usize);
type OnBuffer = unsafe extern "C" fn(u64, u64, *const *const Header, usize, usize, u64);
type OnArgument = unsafe extern "C" fn(
    u32,
    i32,
    u32,
    usize,
    i32,
    *const c_char,
    *const c_char,
    *const c_char,
    i32,
    Data,
) -> c_int;
type OnLaunch = unsafe extern "C" fn(u64, u64, u32, i32, u64, *mut u64, usize) -> c_int;
type OnAgents = unsafe extern "C" fn(u32, *const *const u8, usize, Data) -> Status;
type OnCounters = unsafe extern "C" fn(u64, *const u64, usize, Data) -> Status;
type OnDispatch = unsafe extern "C" fn(Dispatch, *mut u64, *mut u64, usize);
type OnCounts = unsafe extern "C" fn(Dispatch, *const Count, usize, u64, usize);
pub type SetConfig = unsafe extern "C" fn(u64, u64) -> Status;
type OnDevice = unsafe extern "C" fn(u64, u64, SetConfig, u64);
type OnModes = unsafe extern "C" fn(*const PcMode, usize, Data) -> Status;
type KindName = unsafe extern "C" fn(u32, *mut *const c_char, *mut u64) -> Status;
type OperationName = unsafe extern "C" fn(u32, i32, *mut *const c_char, *mut u64) -> Status;

/// The names of the kinds and operations of callbacks, or of buffers. Their numbers may change.
pub struct Names(KindName, OperationName);

pub fn find_kind(name_of: KindName, wanted: &str) -> Option<u32> {
    // SAFETY: the SDK fills only these two, and its names are static.
    let name = |kind| unsafe { static_text(|name, length| name_of(kind, name, length)) };
    (1..MAX_KINDS).find(|kind| name(*kind) == wanted.as_bytes())
}

impl Names {
    pub fn kind(&self, wanted: &str) -> Option<u32> {
        find_kind(self.0, wanted)
    }

    /// Empty if there is none.
    pub fn operation(&self, kind: u32, operation: i32) -> &'static [u8] {
        // SAFETY: the SDK fills only these two, and its names are static.
        unsafe { static_text(|name, length| (self.1)(kind, operation, name, length)) }
    }
}

/// # Safety
/// If `ask` returns zero, it has pointed its first argument at a static C string.
unsafe fn static_text(ask: impl FnOnce(*mut *const c_char, *mut u64) -> Status) -> &'static [u8] {
    let (mut name, mut length) = (null(), 0);
    if ask(&mut name, &mut length) == 0 {
        // SAFETY: the caller's promise.
        unsafe { bytes(name) }
    } else {
        &[]
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Sdk {
            /// The SDK's version, such as 10202 for 1.2.2.
            pub version: u32,
            /// The loader's handle for the SDK.
            library: *mut c_void,
            pub callbacks: Names,
            pub buffers: Names,
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        /// # Safety
        /// It is rocprofiler-sdk 1.x, or null for all global libraries.
        unsafe fn functions(library: *mut c_void, version: u32) -> Option<Sdk> {
            // SAFETY: each has the type that the headers give the function of that name.
            unsafe {
                let names = |kind, operation| Some(Names(function(library, kind)?, function(library, operation)?));
                Some(Sdk {
                    version,
                    library,
                    callbacks: names(c"rocprofiler_query_callback_tracing_kind_name", c"rocprofiler_query_callback_tracing_kind_operation_name")?,
                    buffers: names(c"rocprofiler_query_buffer_tracing_kind_name", c"rocprofiler_query_buffer_tracing_kind_operation_name")?,
                    $($name: function(library, CStr::from_bytes_with_nul(concat!("rocprofiler_", stringify!($name), "\0").as_bytes()).ok()?)?,)*
                })
            }
        }
    };
}

functions! {
    get_timestamp(*mut u64) -> Status;
    get_status_string(Status) -> *const c_char;
    create_context(*mut u64) -> Status;
    start_context(u64) -> Status;
    create_buffer(u64, usize, usize, u32, OnBuffer, usize, *mut u64) -> Status;
    flush_buffer(u64) -> Status;
    configure_buffer_tracing_service(u64, u32, *const i32, usize, u64) -> Status;
    configure_callback_tracing_service(u64, u32, *const i32, usize, OnEvent, usize) -> Status;
    iterate_callback_tracing_kind_operation_args(Event, OnArgument, i32, Data) -> Status;
    query_external_correlation_id_request_kind_name(u32, *mut *const c_char, *mut u64) -> Status;
    configure_external_correlation_id_request_service(u64, *const u32, usize, OnLaunch, usize) -> Status;
    query_available_agents(u32, OnAgents, usize, Data) -> Status;
    iterate_agent_supported_counters(u64, OnCounters, Data) -> Status;
    query_counter_info(u64, u32, *mut CounterInfo) -> Status;
    query_record_counter_id(u64, *mut u64) -> Status;
    query_record_dimension_position(u64, u64, *mut usize) -> Status;
    create_counter_config(u64, *mut u64, usize, *mut u64) -> Status;
    configure_callback_dispatch_counting_service(u64, OnDispatch, usize, OnCounts, usize) -> Status;
    configure_device_counting_service(u64, u64, u64, OnDevice, u64) -> Status;
    sample_device_counting_service(u64, u64, u32, *mut Count, *mut usize) -> Status;
    query_pc_sampling_agent_configurations(u64, OnModes, Data) -> Status;
    configure_pc_sampling_service(u64, u64, u32, u32, u64, u64, c_int) -> Status;
}

static LOADED: AtomicPtr<Sdk> = AtomicPtr::new(null_mut());

pub fn loaded() -> Option<&'static Sdk> {
    // SAFETY: `load` publishes a filled table that is never freed.
    unsafe { LOADED.load(Acquire).as_ref() }
}

/// Looks up the SDK's functions, and returns them unless one is missing.
///
/// # Safety
/// The SDK in this process has version 1.x.
pub unsafe fn load(version: u32) -> Option<&'static Sdk> {
    // SAFETY: a vendor's library stays loaded while it is in use.
    let library = unsafe { loaded_module(b"librocprofiler-sdk.so") }
        .and_then(|(path, _)| libraries::open(&[path], libc::RTLD_LAZY | libc::RTLD_NOLOAD));
    // SAFETY: the caller's promise.
    let sdk = unsafe { functions(library.unwrap_or(libc::RTLD_DEFAULT), version)? };
    LOADED.store(libraries::keep(sdk)?, Release);
    loaded()
}

impl Sdk {
    /// A function that the SDK calls experimental, and so may lack.
    ///
    /// # Safety
    /// `F` is the function's pointer type.
    pub unsafe fn optional<F>(&self, name: &CStr) -> Result<F, Status> {
        // SAFETY: the caller's promise.
        unsafe { function(self.library, name) }.ok_or(NOT_IMPLEMENTED)
    }

    pub fn now(&self) -> u64 {
        let mut time = 0;
        // SAFETY: it fills only `time`.
        unsafe { (self.get_timestamp)(&mut time) };
        time
    }

    pub fn new_context(&self) -> Result<u64, Status> {
        let mut context = 0;
        // SAFETY: it fills only `context`.
        check(unsafe { (self.create_context)(&mut context) }).map(|()| context)
    }

    pub fn start(&self, context: u64) -> Result<(), Status> {
        // SAFETY: the SDK checks the id.
        check(unsafe { (self.start_context)(context) })
    }
}

/// The bytes of one of the SDK's records, as far as its size covers them.
#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [u8]);

impl<'a> Record<'a> {
    /// # Safety
    /// `record` is null, or one of the SDK's that starts with its size.
    pub unsafe fn at(record: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe {
            let size = record
                .cast::<u64>()
                .as_ref()
                .map(|size| (*size as usize).min(MAX_RECORD_BYTES));
            size.map_or(&[], |size| core::slice::from_raw_parts(record, size))
        })
    }

    /// The word at `offset`, or zero if the record ends before that.
    pub fn word(self, offset: usize) -> u64 {
        self.0
            .get(offset..)
            .and_then(|rest| rest.first_chunk())
            .map_or(0, |word| u64::from_le_bytes(*word))
    }

    /// The field of four bytes at `offset`, or zero if it is not covered.
    pub fn half_word(self, offset: usize) -> u32 {
        let field = self.0.get(offset..).and_then(|rest| rest.first_chunk());
        field.map_or(0, |field| u32::from_le_bytes(*field))
    }

    /// # Safety
    /// That field is null or a C string.
    pub unsafe fn text(self, offset: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { bytes(self.word(offset) as *const c_char) }
    }
}

/// More than HIP has functions.
pub const MAX_OPERATIONS: usize = 2048;

/// The SDK, and the name of the operation that an event belongs to.
pub fn describe(event: &Event) -> Option<(&'static Sdk, &'static [u8])> {
    loaded().map(|sdk| (sdk, sdk.callbacks.operation(event.kind, event.operation)))
}
