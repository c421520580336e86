//! The fields of CUPTI's activity records, at the offsets that CUDA 12 and 13 share.

use kymo_abi::cupti::{self, kind};

/// A record that is at least as long as its kind's prefix.
#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [u8]);

/// Which ends of a copy are devices, and its name.
pub struct Direction {
    pub name: &'static str,
    pub source: Option<u32>,
    pub destination: Option<u32>,
}

impl<'a> Record<'a> {
    /// Takes one record from a `Message::CuptiRecords`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
        let record = bytes.split_off(..length as usize)?;
        let prefix = cupti::prefix(u32::from_le_bytes(*record.first_chunk()?))?;
        (record.len() >= prefix.bytes).then_some(Self(record))
    }

    fn array<const N: usize>(self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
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
        if self.is_call() { [8, 16] } else { [16, 24] }.map(|offset| self.long(offset))
    }

    pub fn correlation(self) -> u32 {
        self.word(match self.kind() {
            kind::CONCURRENT_KERNEL => 92,
            kind::MEMCPY | kind::MEMSET => 44,
            kind::MEMCPY_PEER => 60,
            _ => 32,
        })
    }

    /// The ordinal of the device, and the stream.
    pub fn place(self) -> (u32, u32) {
        let offset = if self.kind() == kind::CONCURRENT_KERNEL { 40 } else { 32 };
        (self.word(offset), self.word(offset + 8))
    }

    /// The address of the name of a kernel or a device.
    pub fn name_address(self) -> u64 {
        cupti::prefix(self.kind()).and_then(|it| it.name).map_or(0, |offset| self.long(offset))
    }

    pub fn callback_id(self) -> u32 {
        self.word(4)
    }

    pub fn calling_tid(self) -> u32 {
        self.word(28)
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
        let (name, source, destination) = match (self.kind(), self.0[4]) {
            (kind::MEMSET, _) => ("Memset", device, device),
            (kind::MEMCPY_PEER, _) => ("Memcpy PtoP", Some(self.word(44)), Some(self.word(52))),
            (_, 1 | 3) => ("Memcpy HtoD", None, device),
            (_, 2 | 4) => ("Memcpy DtoH", device, None),
            (_, 5..=8) => ("Memcpy DtoD", device, device),
            (_, 9) => ("Memcpy HtoH", None, None),
            _ => ("Memcpy", device, device),
        };
        Direction { name, source, destination }
    }

    pub fn device_ordinal(self) -> u32 {
        self.word(112)
    }

    /// As `nvidia-smi` writes it.
    pub fn device_uuid(self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.array(120)));
        format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
    }
}
