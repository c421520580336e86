//! The bytes of an ELF file, mapped or in memory, and readable by the addresses they are loaded at.
//!
//! Only the program headers are needed for that, so a file without section headers works too.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memmap2::Mmap;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, elf};

/// Where the bytes of a file are kept.
pub enum Backing {
    Mapped(File, Mmap),
    InMemory(Vec<u8>),
}

/// A part of the file that the loader maps.
struct Segment {
    address: u64,
    /// The offsets of its bytes in the file.
    offsets: Range<u64>,
}

/// The contents of one file, with its loaded segments.
pub struct ElfContents {
    backing: Backing,
    segments: Vec<Segment>,
    /// The address of `.eh_frame_hdr`, the sorted index of the unwind tables.
    pub unwind_index: Option<u64>,
    /// Whether any bytes have been read since the pages were last released.
    is_touched: AtomicBool,
}

impl ElfContents {
    /// Reads the program headers. A file that is damaged or is not ELF gets no segments.
    pub fn new(backing: Backing) -> Self {
        let mut contents = Self {
            backing,
            segments: Vec::new(),
            unwind_index: None,
            is_touched: AtomicBool::new(false),
        };
        let bytes = contents.bytes();
        let headers = elf::FileHeader64::<LittleEndian>::parse(bytes)
            .and_then(|header| header.program_headers(LittleEndian, bytes));
        let mut segments = Vec::new();
        let mut unwind_index = None;
        for header in headers.unwrap_or_default() {
            let address = header.p_vaddr(LittleEndian);
            let kind = header.p_type(LittleEndian);
            if kind == elf::PT_LOAD {
                let (start, size) = header.file_range(LittleEndian);
                let offsets = start..start.saturating_add(size);
                segments.push(Segment { address, offsets });
            } else if kind == elf::PT_GNU_EH_FRAME {
                unwind_index.get_or_insert(address);
            }
        }
        contents.segments = segments;
        contents.unwind_index = unwind_index;
        contents
    }

    /// Wraps code without ELF headers, which lies at address zero.
    pub fn headerless(bytes: Vec<u8>, unwind_index: u64) -> Self {
        let whole = Segment {
            address: 0,
            offsets: 0..bytes.len() as u64,
        };
        Self {
            backing: Backing::InMemory(bytes),
            segments: vec![whole],
            unwind_index: Some(unwind_index),
            is_touched: AtomicBool::new(false),
        }
    }

    pub fn has_segments(&self) -> bool {
        !self.segments.is_empty()
    }

    /// The open file, if the contents are mapped from one.
    pub fn file(&self) -> Option<&File> {
        match &self.backing {
            Backing::Mapped(file, _) => Some(file),
            Backing::InMemory(_) => None,
        }
    }

    /// Drops the pages that have been read. They come back from the file when they are next needed.
    pub fn release_pages(&self) {
        let was_touched = self.is_touched.swap(false, Relaxed);
        if was_touched && let Backing::Mapped(_, mapping) = &self.backing {
            // SAFETY: nothing writes to the mapping, so its pages come back as they were.
            let _ = unsafe { mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// The whole file.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.is_touched.store(true, Relaxed);
        match &self.backing {
            Backing::Mapped(_, bytes) => bytes,
            Backing::InMemory(bytes) => bytes,
        }
    }

    /// Parses the section headers and symbol tables.
    pub fn parse(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(self.bytes()).ok()
    }

    /// The address of the byte at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter();
        let segment = segments.find(|segment| segment.offsets.contains(&offset))?;
        Some(segment.address.wrapping_add(offset - segment.offsets.start))
    }

    /// The bytes from `address` to the end of its segment, or none if no segment holds it.
    pub fn bytes_from(&self, address: u64) -> &[u8] {
        for segment in &self.segments {
            if let Some(distance) = address.checked_sub(segment.address)
                && let Some(start) = segment.offsets.start.checked_add(distance)
                && let Some(bytes) = self
                    .bytes()
                    .get(start as usize..segment.offsets.end as usize)
                && !bytes.is_empty()
            {
                return bytes;
            }
        }
        &[]
    }

    /// The eight bytes at `address`, as they are before relocation.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes_from(address).first_chunk()?))
    }
}
