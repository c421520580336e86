//! Loads libcupti, NVIDIA's profiling library, and wraps the functions of it that the agent calls.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use kymo_abi::gpu::cupti::kind;

use super::copies;
use crate::loader::libraries;

type Status = u32;
pub type Lend = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type Forward = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
type ForwardV2 = unsafe extern "C" fn(*mut u8, usize, usize, *const c_void);
pub type Callback = unsafe extern "C" fn(usize, u32, u32, *const c_void);

/// A `CUpti_ActivityAttribute`.
const THREAD_ID_TYPE: u32 = 21;
const NOT_SUPPORTED: Status = 27;

/// `CUpti_SubscriberParams`
#[repr(C)]
pub struct SubscriberParameters {
    size: usize,
    name: *const c_char,
    _old_name_and_its_size: [usize; 2],
    allows_others: u8,
}

impl SubscriberParameters {
    /// Whether the parameters at `address` allow several subscribers. Older ones lack that field.
    ///
    /// # Safety
    /// `address` is zero, or that of parameters which are as long as they say.
    pub unsafe fn allow_others(address: usize) -> bool {
        let parameters = address as *const Self;
        // SAFETY: the caller's promise.
        unsafe {
            address != 0
                && (*parameters).size > core::mem::offset_of!(Self, allows_others)
                && (*parameters).allows_others != 0
        }
    }
}

/// The functions by which CUPTI 13.3 and later serve several subscribers. Each takes a handle.
pub struct V2 {
    subscribe:
        unsafe extern "C" fn(*mut usize, Callback, usize, *mut SubscriberParameters) -> Status,
    set_attribute: unsafe extern "C" fn(usize, u32, *mut usize, *mut c_void) -> Status,
    register_buffers: unsafe extern "C" fn(usize, Lend, ForwardV2) -> Status,
    enable: unsafe extern "C" fn(usize, u32, *mut c_void) -> Status,
    enable_and_dump: unsafe extern "C" fn(usize, u32, *mut c_void) -> Status,
    disable: unsafe extern "C" fn(usize, u32, *mut c_void) -> Status,
    enable_runtime_call: unsafe extern "C" fn(usize, u32, u8) -> Status,
    enable_driver_call: unsafe extern "C" fn(usize, u32, u8) -> Status,
    next_record: unsafe extern "C" fn(usize, *mut u8, usize, *mut *const u8) -> Status,
    dropped_records: unsafe extern "C" fn(usize, *mut c_void, u32, *mut usize) -> Status,
}

/// The copy of libcupti that Kymo uses. Its methods choose between the two generations of
/// functions.
pub struct Cupti {
    /// The number of this copy of libcupti in [`interception`].
    pub copy: Option<usize>,
    pub v2: Option<V2>,
    /// Kymo's handle while it is one of several subscribers, and else zero.
    shared_handle: AtomicUsize,
    pub finalize: Option<unsafe extern "C" fn() -> Status>,
    enable_and_dump: Option<unsafe extern "C" fn(u32) -> Status>,
    pub get_version: unsafe extern "C" fn(*mut u32) -> Status,
    pub get_call_name: unsafe extern "C" fn(u32, u32, *mut *const c_char) -> Status,
    pub register_clock: unsafe extern "C" fn(extern "C" fn() -> u64) -> Status,
    pub set_thread_id_type: unsafe extern "C" fn(u32) -> Status,
    pub register_buffers: unsafe extern "C" fn(Lend, Forward) -> Status,
    enable: unsafe extern "C" fn(u32) -> Status,
    disable: unsafe extern "C" fn(u32) -> Status,
    enable_runtime_call: Option<unsafe extern "C" fn(u32, u8) -> Status>,
    enable_driver_call: Option<unsafe extern "C" fn(u32, u8) -> Status>,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *const u8) -> Status,
    dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> Status,
    pub flush: unsafe extern "C" fn(u32) -> Status,
    subscribe: unsafe extern "C" fn(*mut usize, Callback, usize) -> Status,
    unsubscribe: unsafe extern "C" fn(usize) -> Status,
    pub enable_callback: unsafe extern "C" fn(u32, usize, u32, u32) -> Status,
    pub get_callback_state: unsafe extern "C" fn(*mut u32, usize, u32, u32) -> Status,
    pub get_device_id: unsafe extern "C" fn(*mut c_void, *mut u32) -> Status,
    pub get_stream_id: unsafe extern "C" fn(*mut c_void, *mut c_void, u8, *mut u32) -> Status,
    pub get_node_id: unsafe extern "C" fn(*mut c_void, *mut u64) -> Status,
    pub configure_unified_memory: unsafe extern "C" fn(*mut [u32; 4], u32) -> Status,
    pub get_result_string: Option<unsafe extern "C" fn(Status, *mut *const c_char) -> Status>,
    pub get_code_id: Option<unsafe extern "C" fn(*mut [u64; 4]) -> Status>,
}

/// Turns a status into a result.
pub fn check(status: Status) -> Result<(), Status> {
    if status == 0 { Ok(()) } else { Err(status) }
}

impl Cupti {
    /// The `_v2` functions and Kymo's handle for them, while it is one of several subscribers.
    fn shared(&self) -> Option<(&V2, usize)> {
        let handle = self.shared_handle.load(Relaxed);
        self.v2
            .as_ref()
            .filter(|_| handle != 0)
            .map(|v2| (v2, handle))
    }

    /// Returns the handle. `is_shared` asks to be one of several subscribers.
    pub fn subscribe(&self, callback: Callback, is_shared: bool) -> Result<usize, Status> {
        let mut handle = 0;
        if !is_shared {
            // SAFETY: the callback is static, and the handle goes to a local.
            return check(unsafe { (self.subscribe)(&mut handle, callback, 0) }).map(|()| handle);
        }
        let mut parameters = SubscriberParameters {
            size: size_of::<SubscriberParameters>(),
            name: c"Kymo".as_ptr(),
            _old_name_and_its_size: [0; 2],
            allows_others: 1,
        };
        let subscribe = self.v2.as_ref().ok_or(NOT_SUPPORTED)?.subscribe;
        // SAFETY: as above, and the parameters outlive the call.
        check(unsafe { subscribe(&mut handle, callback, 0, &mut parameters) })?;
        self.shared_handle.store(handle, Relaxed);
        Ok(handle)
    }

    /// # Safety
    /// `handle` is from [`Self::subscribe`], and is not used again.
    pub unsafe fn unsubscribe(&self, handle: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.unsubscribe)(handle) };
        self.forget_subscription();
    }

    /// Notes that Kymo's handle is no longer valid.
    pub fn forget_subscription(&self) {
        self.shared_handle.store(0, Relaxed);
    }

    /// Gives Kymo's shared subscription thread ids and buffers of its own. It keeps CUPTI's default
    /// clock, as no other can be set while any subscriber has records enabled.
    pub fn set_up_shared(
        &self,
        mut thread_id_type: u32,
        lend: Lend,
        forward: ForwardV2,
    ) -> Result<(), Status> {
        let (v2, handle) = self.shared().ok_or(NOT_SUPPORTED)?;
        let (mut size, value) = (size_of::<u32>(), (&raw mut thread_id_type).cast());
        // SAFETY: the attribute gets a value of its type and size, and the callbacks are static.
        unsafe {
            check((v2.set_attribute)(handle, THREAD_ID_TYPE, &mut size, value))?;
            check((v2.register_buffers)(handle, lend, forward))
        }
    }

    /// Starts the records of one kind.
    pub fn enable(&self, kind: u32) -> Status {
        // SAFETY: these take only numbers, and no configuration.
        unsafe {
            match self.shared() {
                Some((v2, handle)) => (v2.enable)(handle, kind, null_mut()),
                None => (self.enable)(kind),
            }
        }
    }

    /// Enables a kind of record, and has CUPTI write one for each such thing that exists already.
    pub fn enable_and_dump(&self, kind: u32) -> Status {
        // SAFETY: as in `enable`.
        unsafe {
            match self.shared() {
                Some((v2, handle)) => (v2.enable_and_dump)(handle, kind, null_mut()),
                None => self.enable_and_dump.unwrap_or(self.enable)(kind),
            }
        }
    }

    /// Stops the records of one kind.
    pub fn disable(&self, kind: u32) {
        // SAFETY: as in `enable`.
        unsafe {
            match self.shared() {
                Some((v2, handle)) => (v2.disable)(handle, kind, null_mut()),
                None => (self.disable)(kind),
            }
        };
    }

    /// Whether this version can record single calls of an API.
    pub fn can_switch_calls(&self) -> bool {
        self.enable_runtime_call.is_some() && self.enable_driver_call.is_some()
    }

    /// Starts or stops the records of one call of the API with this `kind`, if the version can.
    pub fn switch_call(&self, kind: u32, id: u32, is_on: bool) {
        let is_runtime = kind == kind::RUNTIME;
        // SAFETY: these take only numbers.
        unsafe {
            if let Some((v2, handle)) = self.shared() {
                let switch = if is_runtime {
                    v2.enable_runtime_call
                } else {
                    v2.enable_driver_call
                };
                switch(handle, id, is_on.into());
            } else {
                let switch = if is_runtime {
                    self.enable_runtime_call
                } else {
                    self.enable_driver_call
                };
                if let Some(switch) = switch {
                    switch(id, is_on.into());
                }
            }
        }
    }

    /// Steps `record` through a buffer, from null on, and returns whether there is one more.
    ///
    /// # Safety
    /// The buffer has that many bytes, which CUPTI has filled, and `record` is from the last step.
    pub unsafe fn next_record(
        &self,
        buffer: *mut u8,
        bytes: usize,
        record: &mut *const u8,
    ) -> bool {
        // SAFETY: the caller's promise.
        let status = unsafe {
            match self.shared() {
                Some((v2, handle)) => (v2.next_record)(handle, buffer, bytes, record),
                None => (self.next_record)(buffer, bytes, record),
            }
        };
        status == 0
    }

    /// How many records have been dropped since the last call.
    pub fn dropped_records(&self) -> usize {
        let mut count = 0;
        // SAFETY: buffers belong to no context or stream, and the count goes to a local.
        unsafe {
            match self.shared() {
                Some((v2, handle)) => (v2.dropped_records)(handle, null_mut(), 0, &mut count),
                None => (self.dropped_records)(null_mut(), 0, &mut count),
            }
        };
        count
    }
}

static LOADED: AtomicPtr<Cupti> = AtomicPtr::new(null_mut());

pub fn loaded() -> Option<&'static Cupti> {
    // SAFETY: `load` publishes a filled table that is never freed.
    unsafe { LOADED.load(Acquire).as_ref() }
}

/// One of libcupti's own functions, and never the hook that other tools get for it.
///
/// # Safety
/// `F` is the function's pointer type.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = copies::without_hook(libraries::function(library, name)?);
        Some(core::mem::transmute_copy(&address))
    }
}

fn load_v2(library: *mut c_void) -> Option<V2> {
    // SAFETY: each field has the type that CUPTI's headers give the function of that name.
    unsafe {
        Some(V2 {
            subscribe: function(library, c"cuptiSubscribe_v2")?,
            set_attribute: function(library, c"cuptiActivitySetAttribute_v2")?,
            register_buffers: function(library, c"cuptiActivityRegisterCallbacks_v2")?,
            enable: function(library, c"cuptiActivityEnable_v2")?,
            enable_and_dump: function(library, c"cuptiActivityEnableAndDump_v2")?,
            disable: function(library, c"cuptiActivityDisable_v2")?,
            enable_runtime_call: function(library, c"cuptiActivityEnableRuntimeApi_v2")?,
            enable_driver_call: function(library, c"cuptiActivityEnableDriverApi_v2")?,
            next_record: function(library, c"cuptiActivityGetNextRecord_v2")?,
            dropped_records: function(library, c"cuptiActivityGetNumDroppedRecords_v2")?,
        })
    }
}

/// Looks up the functions of the libcupti with this handle, and publishes them for [`loaded`].
pub fn load(library: *mut c_void) -> Option<&'static Cupti> {
    // SAFETY: each field has the type that CUPTI's headers give the function of that name.
    unsafe {
        let cupti = Cupti {
            copy: copies::copy_with_subscribe(function(library, c"cuptiSubscribe")?),
            v2: load_v2(library),
            shared_handle: AtomicUsize::new(0),
            finalize: function(library, c"cuptiFinalize"),
            enable_and_dump: function(library, c"cuptiActivityEnableAndDump"),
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
            get_callback_state: function(library, c"cuptiGetCallbackState")?,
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
