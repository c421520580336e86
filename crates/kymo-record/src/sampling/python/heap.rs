//! Another process's objects. They may change or go while they are read.

use kymo_abi::python::Version;
use rustc_hash::FxHashMap;

use crate::sampling::memory::{is_refusal, read_memory};

/// Small enough to be cheap, and large enough for several frames.
const BLOCK: u64 = 1024;
const MAX_CHARACTERS: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 1 << 20;

/// Reads each block once, so that neighbours are seen at one instant.
pub struct Heap {
    tid: u32,
    blocks: FxHashMap<u64, [u8; BLOCK as usize]>,
    pub is_refused: bool,
}

impl Heap {
    pub fn of(tid: u32) -> Self {
        Self { tid, blocks: FxHashMap::default(), is_refused: false }
    }

    /// Later reads see what has changed.
    pub fn forget(&mut self) {
        self.blocks.clear();
    }

    fn fill(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        let result = read_memory(self.tid, address, into);
        self.is_refused |= result.as_ref().is_err_and(is_refusal);
        (result.ok()? == into.len()).then_some(())
    }

    pub fn bytes(&mut self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn take<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let start = address & !(BLOCK - 1);
        if !self.blocks.contains_key(&start) {
            let mut block = [0; BLOCK as usize];
            self.fill(start, &mut block)?;
            self.blocks.insert(start, block);
        }
        self.blocks[&start][(address - start) as usize..].first_chunk().copied()
    }

    pub fn word(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.take(object.checked_add(offset)?).map(u64::from_le_bytes)
    }

    pub fn integer(&mut self, object: u64, offset: u64) -> Option<u32> {
        self.take(object.checked_add(offset)?).map(u32::from_le_bytes)
    }

    /// Whether its type has this name, which ends in a zero byte.
    pub fn is_a(&mut self, object: u64, name: &[u8]) -> bool {
        let text = self.word(object, 8).and_then(|kind| self.word(kind, 24));
        text.and_then(|it| self.bytes(it, name.len() as u64)).is_some_and(|it| it == name)
    }

    /// The contents of a `bytes`.
    pub fn table(&mut self, object: u64) -> Option<Vec<u8>> {
        let length = self.word(object, 16).filter(|_| self.is_a(object, b"bytes\0"))?;
        self.bytes(object + 32, length.min(MAX_TABLE_BYTES))
    }

    /// Those of a `str`.
    pub fn text(&mut self, object: u64, version: Version) -> Option<String> {
        const COMPACT: u32 = 0x20;
        const ASCII: u32 = 0x40;
        let state = self
            .integer(object, 32)
            .filter(|it| it & COMPACT != 0 && self.is_a(object, b"str\0"))?;
        let width = Some(state as usize >> 2 & 7).filter(|it| [1, 2, 4].contains(it))?;
        let start = if state & ASCII != 0 { version.ascii_text() } else { version.wide_text() };
        let length = self.word(object, 16)?.min(MAX_CHARACTERS);
        let character = |unit: &[u8]| {
            let number = unit.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(
            self.bytes(object + start, length * width as u64)?
                .chunks(width)
                .map(character)
                .collect(),
        )
    }
}
