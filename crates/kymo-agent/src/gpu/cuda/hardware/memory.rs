//! Memory that the agent lends to CUPTI for counters and samples.

use kymo_abi::gpu::cupti_profiler::Result;

use crate::core::sys::{self, syscall};

const OUT_OF_MEMORY: u32 = 8;

/// Zeroed memory that CUPTI works in.
pub struct Memory {
    pub address: usize,
    pub bytes: usize,
}

impl Memory {
    pub fn new(bytes: usize) -> Result<Self> {
        Ok(Self {
            address: sys::map_private(0, bytes).map_err(|_| OUT_OF_MEMORY)?,
            bytes,
        })
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this value's alone.
        unsafe { core::slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: its owners disable what uses it first.
        let _ = unsafe { syscall!(SYS_munmap, self.address, self.bytes) };
    }
}
