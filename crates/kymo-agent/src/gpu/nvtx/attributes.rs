//! The attributes that a program passes with an NVTX event.

use core::ffi::{c_char, c_void};

/// Domains and registered strings are our own copies of their texts. Null is the default domain.
pub type Handle = *const c_char;

/// `nvtxEventAttributes_v2`
#[repr(C)]
pub struct Attributes {
    pub _version_to_color: [u32; 4],
    pub payload_type: u32,
    pub payload_count: u32,
    pub payload: u64,
    pub message_type: u32,
    pub message: *const c_void,
}
