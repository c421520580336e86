//! Fields of rocprofiler-sdk's records, where its headers of version 1.0.0 put them.

use kymo_store::Device;

/// The offset of each of an agent's properties, and how many bytes it has.
const PROPERTIES: [(&str, usize, usize); 15] = [
    ("simd_count", 24, 4),
    ("max_waves_per_simd", 48, 4),
    ("lds_size_in_kb", 52, 4),
    ("wave_front_size", 64, 4),
    ("num_xcc", 68, 4),
    ("array_count", 76, 4),
    ("simd_arrays_per_engine", 84, 4),
    ("simd_per_cu", 92, 4),
    ("gfx_target_version", 100, 4),
    ("vendor_id", 104, 2),
    ("device_id", 106, 2),
    ("location_id", 108, 4),
    ("domain", 112, 4),
    ("drm_render_minor", 116, 4),
    (Device::NODE, 280, 4),
];
const GPU: u32 = 2;

/// As much of one as its size covers. A field beyond that is `None`.
#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [u8]);

impl Record<'_> {
    pub fn number(self, offset: usize, bytes: usize) -> Option<u64> {
        Some(
            self.0
                .get(offset..offset + bytes)?
                .iter()
                .rev()
                .fold(0, |all, byte| all << 8 | u64::from(*byte)),
        )
    }

    pub fn long(self, offset: usize) -> Option<u64> {
        self.number(offset, 8)
    }

    pub fn word(self, offset: usize) -> Option<u32> {
        self.number(offset, 4).map(|it| it as u32)
    }

    pub fn longs<const N: usize>(self, offset: usize) -> Option<[u64; N]> {
        Some(
            self.0
                .get(offset..)?
                .as_chunks()
                .0
                .first_chunk()?
                .map(u64::from_le_bytes),
        )
    }

    pub fn words<const N: usize>(self, offset: usize) -> Option<[u32; N]> {
        Some(
            self.0
                .get(offset..)?
                .as_chunks()
                .0
                .first_chunk()?
                .map(u32::from_le_bytes),
        )
    }

    pub fn reals(self, offset: usize) -> impl Iterator<Item = f64> {
        self.0
            .get(offset..)
            .unwrap_or_default()
            .as_chunks()
            .0
            .iter()
            .map(|it| f64::from_le_bytes(*it))
    }

    /// For an agent that is one.
    pub fn gpu(self, product: &str) -> Option<Device> {
        let property = |name: &str| {
            PROPERTIES
                .iter()
                .find(|it| it.0 == name)
                .and_then(|&(_, offset, bytes)| self.number(offset, bytes))
        };
        (self.word(16)? == GPU)
            .then(|| Device::amd(property(Device::NODE).unwrap_or(0), product, property))
    }
}
