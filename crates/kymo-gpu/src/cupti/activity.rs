//! Reads the fields of *activity records*, in which CUPTI (NVIDIA's profiling library) reports calls,
//! kernels, copies, allocations and devices. The offsets are those that CUDA 12 and 13 share.

use kymo_abi::gpu::cupti::{self, kind};

use crate::payload::{self, Malformed};

/// `CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE`
const PAGEABLE: u8 = 1;
/// `CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE`
const RELEASE: u32 = 2;
/// Why unified memory was migrated, by CUPTI's numbers.
const MIGRATION_CAUSES: [&str; 6] = [
    "unknown cause",
    "requested",
    "fault",
    "prefetch",
    "eviction",
    "frequent access",
];

/// An activity record of a known kind. Fields beyond its end read as zero.
#[derive(Clone, Copy)]
pub struct ActivityRecord<'a>(&'a [u8]);

/// A record's start and end on CUPTI's clock.
#[derive(Clone, Copy)]
pub struct Timestamps {
    pub start: u64,
    pub end: u64,
}

/// Where work has run.
#[derive(Clone, Copy)]
pub struct Queue {
    /// The process's number for the device.
    pub ordinal: u32,
    pub stream: u32,
}

/// The two ends of a copy. Each is a device's ordinal, or `None` for the host.
#[derive(Debug, PartialEq)]
pub struct Direction {
    pub name: &'static str,
    pub source: Option<u32>,
    pub destination: Option<u32>,
    /// Whether the host's end is not pinned, which makes the copy slow.
    pub is_pageable: bool,
}

/// What unified memory has done.
#[derive(PartialEq)]
pub enum Paging {
    Migration {
        direction: Direction,
        cause: &'static str,
    },
    HostFault,
    DeviceFault {
        ordinal: u32,
    },
}

/// The kind of memory in an allocation.
#[derive(Clone, Copy, PartialEq)]
pub enum MemoryKind {
    Host,
    Managed,
    StaticDevice,
    Device,
}

impl MemoryKind {
    /// The kind's name in those of events.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Managed => "managed",
            Self::StaticDevice => "static device",
            Self::Device => "device",
        }
    }
}

/// An allocation or a release.
pub struct MemoryOperation {
    pub kind: MemoryKind,
    pub ordinal: u32,
    pub address: u64,
    pub bytes: u64,
    pub is_release: bool,
}

/// The fields that several kinds of record have.
impl<'a> ActivityRecord<'a> {
    /// Removes the first record from a batch, where each follows its length.
    pub fn take(batch: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (length, rest) = payload::split::<u32>(batch)?;
        let (record, rest) = rest.split_at_checked(length as usize).ok_or(Malformed)?;
        *batch = rest;
        cupti::prefix(payload::read(record)?).ok_or(Malformed)?;
        Ok(Self(record))
    }

    fn bytes_at<const N: usize>(self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0.get(offset + index).copied().unwrap_or(0))
    }

    fn u8_at(self, offset: usize) -> u8 {
        u8::from_le_bytes(self.bytes_at(offset))
    }

    fn u32_at(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes_at(offset))
    }

    fn u64_at(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.bytes_at(offset))
    }

    /// One of the constants in [`kind`].
    pub fn kind(self) -> u32 {
        self.u32_at(0)
    }

    /// Whether the record is of a call of CUDA's runtime or driver.
    pub fn is_call(self) -> bool {
        matches!(self.kind(), kind::DRIVER | kind::RUNTIME)
    }

    /// The record's times, or `None` for work that had not finished.
    pub fn timestamps(self) -> Option<Timestamps> {
        let (start, end) = match self.kind() {
            kind::DRIVER | kind::RUNTIME => (8, 16),
            // These two are instants.
            kind::MEMORY => (32, 32),
            kind::UNIFIED_MEMORY if self.paging() == Some(Paging::HostFault) => (16, 16),
            _ => (16, 24),
        };
        let (start, end) = (self.u64_at(start), self.u64_at(end));
        (start != 0 && end != 0).then_some(Timestamps { start, end })
    }

    /// The id that a call shares with the work that it has launched.
    pub fn correlation(self) -> u32 {
        self.u32_at(match self.kind() {
            kind::CONCURRENT_KERNEL => 92,
            kind::MEMCPY | kind::MEMSET => 44,
            kind::MEMCPY_PEER => 60,
            kind::MEMORY => 12,
            _ => 32,
        })
    }

    /// Where a kernel or a copy has run.
    pub fn queue(self) -> Queue {
        let offset = if self.kind() == kind::CONCURRENT_KERNEL {
            40
        } else {
            32
        };
        Queue {
            ordinal: self.u32_at(offset),
            stream: self.u32_at(offset + 8),
        }
    }

    /// The address of the name of a kernel or a device.
    pub fn name_address(self) -> u64 {
        let offset = cupti::prefix(self.kind()).and_then(|prefix| prefix.name_offset);
        offset.map_or(0, |offset| self.u64_at(offset))
    }

    /// The node of a graph that a kernel or a copy is a replay of.
    pub fn graph_node(self) -> Option<u64> {
        let id = self.u64_at(match self.kind() {
            kind::CONCURRENT_KERNEL => 144,
            kind::MEMCPY_PEER => 72,
            _ => 64,
        });
        (id != 0).then_some(id)
    }
}

/// The fields of a call: `CUpti_ActivityAPI`.
impl ActivityRecord<'_> {
    pub fn callback_id(self) -> u32 {
        self.u32_at(4)
    }

    pub fn calling_tid(self) -> u32 {
        self.u32_at(cupti::CALL_THREAD)
    }
}

/// The fields of a kernel: `CUpti_ActivityKernel9`.
impl ActivityRecord<'_> {
    pub fn registers(self) -> u32 {
        u16::from_le_bytes(self.bytes_at(6)).into()
    }

    pub fn grid(self) -> [u32; 3] {
        [52, 56, 60].map(|offset| self.u32_at(offset))
    }

    pub fn block(self) -> [u32; 3] {
        [64, 68, 72].map(|offset| self.u32_at(offset))
    }

    pub fn static_shared_bytes(self) -> u32 {
        self.u32_at(76)
    }

    pub fn dynamic_shared_bytes(self) -> u32 {
        self.u32_at(80)
    }

    pub fn local_bytes_per_thread(self) -> u32 {
        self.u32_at(84)
    }
}

/// The fields of copies, allocations and unified memory.
impl ActivityRecord<'_> {
    /// The size of a copy, a memset or a migration.
    pub fn copied_bytes(self) -> u64 {
        self.u64_at(8)
    }

    /// The ends of a copy or a memset.
    pub fn direction(self) -> Direction {
        let device = Some(self.queue().ordinal);
        // The numbers are `CUpti_ActivityMemcpyKind`s. A CUDA array counts as its device.
        let (name, source, destination) = match (self.kind(), self.u8_at(4)) {
            (kind::MEMSET, _) => ("Memset", device, device),
            (kind::MEMCPY_PEER, _) => ("Memcpy PtoP", Some(self.u32_at(44)), Some(self.u32_at(52))),
            (_, 1 | 3) => ("Memcpy HtoD", None, device),
            (_, 2 | 4) => ("Memcpy DtoH", device, None),
            (_, 5..=8) => ("Memcpy DtoD", device, device),
            (_, 9) => ("Memcpy HtoH", None, None),
            _ => ("Memcpy", device, device),
        };
        let has_pageable_end = self.u8_at(5) == PAGEABLE || self.u8_at(6) == PAGEABLE;
        let is_pageable = source.is_some() != destination.is_some() && has_pageable_end;
        Direction {
            name,
            source,
            destination,
            is_pageable,
        }
    }

    /// What a record of the kind `MEMORY` says.
    pub fn memory_operation(self) -> MemoryOperation {
        // The numbers are `CUpti_ActivityMemoryKind`s.
        let kind = match self.u32_at(8) {
            1 | 2 => MemoryKind::Host,
            5 | 7 => MemoryKind::Managed,
            6 => MemoryKind::StaticDevice,
            _ => MemoryKind::Device,
        };
        MemoryOperation {
            kind,
            ordinal: self.u32_at(52),
            address: self.u64_at(16),
            bytes: self.u64_at(24),
            is_release: self.u32_at(4) == RELEASE,
        }
    }

    /// What a record of the kind `UNIFIED_MEMORY` says, if it is something that Kymo stores.
    pub fn paging(self) -> Option<Paging> {
        let (source, destination) = (self.u32_at(40), self.u32_at(44));
        // The numbers are `CUpti_ActivityUnifiedMemoryCounterKind`s.
        let (name, source, destination) = match self.u32_at(4) {
            1 => ("HtoD", None, Some(destination)),
            2 => ("DtoH", Some(source), None),
            8 => ("DtoD", Some(source), Some(destination)),
            3 => return Some(Paging::HostFault),
            4 => return Some(Paging::DeviceFault { ordinal: source }),
            _ => return None,
        };
        let cause = MIGRATION_CAUSES
            .get(self.u32_at(56) as usize)
            .unwrap_or(&MIGRATION_CAUSES[0]);
        Some(Paging::Migration {
            direction: Direction {
                name,
                source,
                destination,
                is_pageable: false,
            },
            cause,
        })
    }

    /// The address of a page fault.
    pub fn fault_address(self) -> u64 {
        self.u64_at(32)
    }
}

/// The fields of a device: `CUpti_ActivityDevice5`.
impl ActivityRecord<'_> {
    pub fn device_ordinal(self) -> u32 {
        self.u32_at(112)
    }

    /// The values of [`kymo_store::Device::NVIDIA_PROPERTIES`].
    pub fn device_properties(self) -> [u64; 6] {
        let [multiprocessors, warps, warp_size, kilohertz, cache_bytes] =
            [44, 52, 32, 36, 28].map(|offset| u64::from(self.u32_at(offset)));
        let bytes_per_second = self.u64_at(8).saturating_mul(1000);
        [
            multiprocessors,
            warps,
            warp_size,
            kilohertz * 1000,
            cache_bytes,
            bytes_per_second,
        ]
    }

    /// Whether `CUDA_VISIBLE_DEVICES` hides the device. An older record does not say.
    pub fn is_hidden_device(self) -> bool {
        self.0.get(144) == Some(&0)
    }

    /// The device's UUID, as `nvidia-smi` writes a card's. Each instance of a MIG card has its own.
    pub fn device_uuid(self) -> String {
        let card = u128::from_be_bytes(self.bytes_at(120));
        let instance = u128::from_be_bytes(self.bytes_at(160));
        let is_instance = self.u8_at(145) != 0 && instance != 0;
        let hex = format!("{:032x}", if is_instance { instance } else { card });
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]);
        format!("GPU-{}", groups.join("-"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::record_with;

    #[test]
    fn a_record_of_an_unknown_kind_or_a_wrong_length_is_malformed() {
        for mut batch in [&[4, 0, 0, 0, 99, 0, 0, 0][..], &[5, 0, 0, 0, 1, 0, 0, 0]] {
            assert!(ActivityRecord::take(&mut batch).is_err());
        }
    }

    #[test]
    fn only_a_copy_between_host_and_device_can_be_pageable() {
        let direction = |copy_kind: u64| {
            let bytes = record_with(
                72,
                &[(0, kind::MEMCPY.into()), (4, copy_kind | 1 << 8), (32, 3)],
            );
            ActivityRecord(&bytes).direction()
        };
        let upload = Direction {
            name: "Memcpy HtoD",
            source: None,
            destination: Some(3),
            is_pageable: true,
        };
        assert_eq!(direction(1), upload);
        assert!(!direction(9).is_pageable);
    }

    #[test]
    fn a_mig_instance_has_its_own_uuid() {
        let uuid = |is_mig| {
            let bytes = record_with(176, &[(120, 0xab), (145, is_mig), (175, 0xcd)]);
            ActivityRecord(&bytes).device_uuid()
        };
        assert_eq!(uuid(0), "GPU-ab000000-0000-0000-0000-000000000000");
        assert_eq!(uuid(1), "GPU-00000000-0000-0000-0000-0000000000cd");
    }
}
