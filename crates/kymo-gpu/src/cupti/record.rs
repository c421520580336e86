//! The fields of CUPTI's activity records, at the offsets that CUDA 12 and 13 share.

use kymo_abi::cupti::{self, kind};

/// A record of a known kind. Fields beyond its end are zero.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [u8]);

pub const MANAGED: &str = "managed";
/// Among the kinds of memory at the ends of a copy.
const PAGEABLE: u8 = 1;

/// What unified memory did.
#[derive(PartialEq)]
pub enum Paging {
    /// With its cause.
    Migration(Direction, &'static str),
    HostFault,
    /// With the device's ordinal.
    DeviceFault(u32),
}

/// Which ends of a copy are devices, and its name.
#[derive(PartialEq)]
pub struct Direction {
    pub name: &'static str,
    pub source: Option<u32>,
    pub destination: Option<u32>,
    pub is_pageable: bool,
}

impl<'a> Record<'a> {
    /// Takes one record from a `Message::CuptiRecords`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
        let record = bytes.split_off(..length as usize)?;
        cupti::prefix(u32::from_le_bytes(*record.first_chunk()?)).map(|_| Self(record))
    }

    fn array<const N: usize>(self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0.get(offset + index).copied().unwrap_or(0))
    }

    fn word(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.array(offset))
    }

    fn long(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.array(offset))
    }

    fn words(self, offset: usize) -> [u32; 3] {
        [0, 4, 8].map(|more| self.word(offset + more))
    }

    pub fn kind(self) -> u32 {
        self.word(0)
    }

    pub fn is_call(self) -> bool {
        matches!(self.kind(), kind::DRIVER | kind::RUNTIME)
    }

    /// Start and end. Both are zero for work that had not finished.
    pub fn ticks(self) -> [u64; 2] {
        let offsets = match self.kind() {
            kind::DRIVER | kind::RUNTIME => [8, 16],
            kind::MEMORY => [32, 32],
            kind::UNIFIED_MEMORY if self.paging() == Some(Paging::HostFault) => [16, 16],
            _ => [16, 24],
        };
        offsets.map(|offset| self.long(offset))
    }

    pub fn correlation(self) -> u32 {
        self.word(match self.kind() {
            kind::CONCURRENT_KERNEL => 92,
            kind::MEMCPY | kind::MEMSET => 44,
            kind::MEMCPY_PEER => 60,
            kind::MEMORY => 12,
            _ => 32,
        })
    }

    /// The ordinal of the device, and the stream.
    pub fn place(self) -> (u32, u32) {
        let offset = if self.kind() == kind::CONCURRENT_KERNEL {
            40
        } else {
            32
        };
        (self.word(offset), self.word(offset + 8))
    }

    /// The address of the name of a kernel or a device.
    pub fn name_address(self) -> u64 {
        cupti::prefix(self.kind())
            .and_then(|it| it.name)
            .map_or(0, |offset| self.long(offset))
    }

    /// The node of a graph that this work is a replay of.
    pub fn graph_node(self) -> Option<u64> {
        let offset = match self.kind() {
            kind::CONCURRENT_KERNEL => 144,
            kind::MEMCPY_PEER => 72,
            _ => 64,
        };
        Some(self.long(offset)).filter(|id| *id != 0)
    }

    /// The kind of memory, and whether it lies on a device.
    pub fn memory_kind(self) -> (&'static str, bool) {
        match self.word(8) {
            1 | 2 => ("host", false),
            5 | 7 => (MANAGED, true),
            6 => ("static device", true),
            _ => ("device", true),
        }
    }

    /// The device's ordinal, the address, the size, and whether it is a release.
    pub fn allocation(self) -> (u32, u64, u64, bool) {
        (
            self.word(52),
            self.long(16),
            self.long(24),
            self.word(4) == 2,
        )
    }

    pub fn paging(self) -> Option<Paging> {
        let (source, destination) = (Some(self.word(40)), Some(self.word(44)));
        let (name, source, destination) = match self.word(4) {
            1 => ("HtoD", None, destination),
            2 => ("DtoH", source, None),
            8 => ("DtoD", source, destination),
            3 => return Some(Paging::HostFault),
            4 => return source.map(Paging::DeviceFault),
            _ => return None,
        };
        let causes = [
            "unknown cause",
            "requested",
            "fault",
            "prefetch",
            "eviction",
            "frequent access",
        ];
        let cause = causes.get(self.word(56) as usize).unwrap_or(&causes[0]);
        Some(Paging::Migration(
            Direction {
                name,
                source,
                destination,
                is_pageable: false,
            },
            cause,
        ))
    }

    pub fn paged_address(self) -> u64 {
        self.long(32)
    }

    pub fn callback_id(self) -> u32 {
        self.word(4)
    }

    pub fn calling_tid(self) -> u32 {
        self.word(cupti::CALL_THREAD)
    }

    pub fn registers(self) -> u32 {
        u16::from_le_bytes(self.array(6)).into()
    }

    pub fn grid(self) -> [u32; 3] {
        self.words(52)
    }

    pub fn block(self) -> [u32; 3] {
        self.words(64)
    }

    /// Static shared, dynamic shared, and local for each thread.
    pub fn kernel_memory(self) -> [u32; 3] {
        self.words(76)
    }

    pub fn copied_bytes(self) -> u64 {
        self.long(8)
    }

    pub fn direction(self) -> Direction {
        let device = Some(self.place().0);
        let (name, source, destination) = match (self.kind(), self.array::<1>(4)[0]) {
            (kind::MEMSET, _) => ("Memset", device, device),
            (kind::MEMCPY_PEER, _) => ("Memcpy PtoP", Some(self.word(44)), Some(self.word(52))),
            (_, 1 | 3) => ("Memcpy HtoD", None, device),
            (_, 2 | 4) => ("Memcpy DtoH", device, None),
            (_, 5..=8) => ("Memcpy DtoD", device, device),
            (_, 9) => ("Memcpy HtoH", None, None),
            _ => ("Memcpy", device, device),
        };
        let is_pageable =
            source.is_some() != destination.is_some() && self.array::<2>(5).contains(&PAGEABLE);
        Direction {
            name,
            source,
            destination,
            is_pageable,
        }
    }

    pub fn device_ordinal(self) -> u32 {
        self.word(112)
    }

    /// Those of [`kymo_store::Device::NVIDIA_PROPERTIES`].
    pub fn device_properties(self) -> [u64; 6] {
        let [multiprocessors, warps, warp_size, kilohertz, cache] =
            [44, 52, 32, 36, 28].map(|it| u64::from(self.word(it)));
        [
            multiprocessors,
            warps,
            warp_size,
            kilohertz * 1000,
            cache,
            self.long(8).saturating_mul(1000),
        ]
    }

    /// Whether `CUDA_VISIBLE_DEVICES` hides the device.
    pub fn is_hidden_device(self) -> bool {
        self.0.get(144) == Some(&0)
    }

    /// As `nvidia-smi` writes a card's. The instances of a MIG card each have their own.
    pub fn device_uuid(self) -> String {
        let [card, instance] = [120, 160].map(|offset| u128::from_be_bytes(self.array(offset)));
        let is_instance = self.array(145) != [0] && instance != 0;
        let hex = format!("{:032x}", if is_instance { instance } else { card });
        format!(
            "GPU-{}",
            [0..8, 8..12, 12..16, 16..20, 20..32]
                .map(|part| &hex[part])
                .join("-")
        )
    }
}
