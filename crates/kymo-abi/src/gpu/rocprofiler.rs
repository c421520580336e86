//! Facts about rocprofiler-sdk, AMD's profiling library ("the SDK"), that several of Kymo's crates need.

/// No more than this is forwarded of one of the SDK's records.
pub const MAX_RECORD_BYTES: usize = 320;

/// The dimensions in which a hardware counter has instances. The SDK numbers them from 1.
pub const DIMENSIONS: [&str; 7] = [
    "XCC",
    "AID",
    "SHADER_ENGINE",
    "AGENT",
    "SHADER_ARRAY",
    "WGP",
    "INSTANCE",
];
/// A chosen counter `NAME__HIGH_RES` or `NAME__LOW_RES` is `NAME`, accumulated by the hardware.
pub const RESOLUTIONS: [&str; 2] = ["HIGH_RES", "LOW_RES"];

/// The file names of the SDK.
pub const LIBRARIES: [&[u8]; 2] = [b"librocprofiler-sdk.so.1", b"librocprofiler-sdk.so"];

/// Whether Kymo knows the records of this version of the SDK, which numbers 1.2.3 as 10203.
pub const fn is_supported(version: u32) -> bool {
    version / 10000 == 1
}
