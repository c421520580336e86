//! Reads and caches the code objects of one Python process, which give frames their function, file
//! and line.
//!
//! A freed object's address is soon used again. So a cached object is compared with what now lies
//! there, down to the characters of its name.

use std::sync::{Arc, OnceLock};

use kymo_abi::python::Layout;
use rustc_hash::FxHashMap;

use super::line_tables::line_offset;
use crate::memory::{read_memory, read_pieces, word_in};

const MAX_KNOWN: usize = 20_000;
const MAX_CHARACTERS: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 1 << 20;
/// How much of a line table is compared.
const COMPARED_TABLE_BYTES: usize = 256;
/// A caller's code is compared again after this fraction of its age, and at least this often.
/// Code that has lived long is seldom freed, and comparing every caller would slow each sample.
const AGE_PER_CHECK: u64 = 16;
const MAX_UNCHECKED_NS: u64 = 20_000_000;

// The offsets of `ob_size`, `tp_name`, a `bytes`' contents and a `str`'s state, in a build with the GIL.
const SIZE: u64 = 16;
const TYPE_NAME: u64 = 24;
const BYTES_START: u64 = 32;
const TEXT_STATE: u64 = 32;

/// What the sampler has read of one `PyCodeObject`.
pub struct Code {
    pub function: String,
    pub file: String,
    /// Zero for code that the interpreter adds by itself.
    pub first_line: u32,
    /// The number that the sampler has given this function.
    pub function_number: OnceLock<u32>,
    minor_version: u8,
    lines: Vec<u8>,
    identity: Identity,
    /// Where its name, its file's name and the start of its line table lie, and their bytes.
    contents: Vec<(u64, usize)>,
    content_bytes: Vec<u8>,
}

/// The fields of a code object that never change.
#[derive(PartialEq)]
struct Identity {
    /// The address of the object's type.
    kind: u64,
    /// From 3.11 on, the number of its two-byte instructions.
    size: u64,
    name: u64,
    file: u64,
    lines: u64,
    constants: u64,
    first_line: u32,
}

impl Identity {
    /// How much of a code object has all of these fields. The line table is the last.
    fn header_bytes(layout: &Layout) -> usize {
        layout.code_lines() as usize + 8
    }

    fn parse(header: &[u8], layout: &Layout) -> Option<Self> {
        let word = |offset| word_in(header, 0, offset);
        Some(Self {
            kind: word(layout.object_type())?,
            size: word(layout.in_object(SIZE))?,
            name: word(layout.code_name())?,
            file: word(layout.code_file())?,
            lines: word(layout.code_lines())?,
            constants: word(layout.code_constants())?,
            first_line: word(layout.code_first_line())? as u32,
        })
    }
}

impl Code {
    /// The line of the instruction that is `offset` bytes into the bytecode.
    pub fn line(&self, offset: u32) -> u32 {
        let line =
            i64::from(self.first_line) + line_offset(self.minor_version, &self.lines, offset);
        line.try_into().unwrap_or(0)
    }

    /// Whether a frame of this code can be at `offset`.
    fn holds(&self, offset: u32) -> bool {
        self.minor_version < 11 || u64::from(offset) <= self.identity.size.saturating_mul(2)
    }

    /// Reads the code object at `address`. Returns `None` if something else lies there.
    fn read(objects: &mut Objects, address: u64) -> Option<Self> {
        let layout = objects.layout;
        let identity = Identity::parse(
            &objects.bytes(address, Identity::header_bytes(layout) as u64)?,
            layout,
        )?;
        if !objects.is_type(identity.kind, "code") {
            return None;
        }
        let (function, file) = (objects.text(identity.name)?, objects.text(identity.file)?);
        let lines = objects.table(identity.lines)?;
        let compared_lines = &lines[..lines.len().min(COMPARED_TABLE_BYTES)];
        Some(Self {
            contents: vec![
                (function.address, function.bytes.len()),
                (file.address, file.bytes.len()),
                (
                    identity.lines + layout.in_object(BYTES_START),
                    compared_lines.len(),
                ),
            ],
            content_bytes: [&function.bytes, &file.bytes, compared_lines].concat(),
            function: function.decode(),
            file: file.decode(),
            first_line: identity.first_line,
            function_number: OnceLock::new(),
            minor_version: layout.minor(),
            lines,
            identity,
        })
    }

    /// Whether another object has taken its place. None has if the process is gone.
    fn is_replaced(
        &self,
        &Lookup {
            tid,
            layout,
            address,
            ..
        }: &Lookup,
    ) -> bool {
        let header_bytes = Identity::header_bytes(layout);
        let pieces = [&[(address, header_bytes)], &self.contents[..]].concat();
        let mut bytes = vec![0; header_bytes + self.content_bytes.len()];
        if read_pieces(tid, &pieces, &mut bytes).is_err() {
            return false;
        }
        let (header, contents) = bytes.split_at(header_bytes);
        Identity::parse(header, layout).as_ref() != Some(&self.identity)
            || contents != self.content_bytes
    }
}

/// A code object, and when it was first and last seen at its address.
#[derive(Clone)]
struct CachedCode {
    code: Arc<Code>,
    first_seen: u64,
    checked: u64,
    /// How far each thread's copy of the bytecode lies from the original, by the copy's index.
    copy_distances: FxHashMap<u16, u32>,
}

/// The cached code objects of one process.
#[derive(Clone, Default)]
pub struct Codes {
    /// The cached objects, by address.
    known: FxHashMap<u64, CachedCode>,
    /// The addresses of the types that have been recognised, with their names.
    types: Vec<(u64, &'static str)>,
}

/// A request for the code of one frame.
pub struct Lookup<'a> {
    pub tid: u32,
    pub layout: &'a Layout,
    pub address: u64,
    /// How many bytes into its bytecode the frame is.
    pub offset: u32,
    pub now: u64,
    /// The innermost frame's code is always compared, as its function gets the sample.
    pub is_innermost: bool,
}

impl Codes {
    /// The code that has long been at that address, without a look at whether it still is.
    pub fn old(&self, lookup: &Lookup) -> Option<Arc<Code>> {
        let known = self.known.get(&lookup.address)?;
        let is_old = known.checked >= known.first_seen + AGE_PER_CHECK * MAX_UNCHECKED_NS;
        (is_old && known.code.holds(lookup.offset)).then(|| known.code.clone())
    }

    /// The code of a frame. Returns `None` if its address holds no code object that the frame can
    /// be in.
    pub fn find(&mut self, lookup: &Lookup) -> Option<Arc<Code>> {
        self.current(lookup)
            .filter(|code| code.holds(lookup.offset))
    }

    /// The true offset of a frame that runs this copy of its bytecode, which `lookup` counts from the original.
    pub fn offset_in_copy(&mut self, lookup: &Lookup, copy: u16) -> Option<u32> {
        let Lookup {
            tid,
            layout,
            address,
            offset,
            ..
        } = *lookup;
        if let Some(known) = self.known.get(&address)
            && let Some(distance) = known.copy_distances.get(&copy)
            && known.code.holds(offset.wrapping_sub(*distance))
        {
            return Some(offset.wrapping_sub(*distance));
        }
        let objects = Objects {
            tid,
            layout,
            types: &mut self.types,
        };
        let copies = objects.word(address.wrapping_add(layout.code_copies()))?;
        let start = objects.word(copies.wrapping_add(8 * (1 + u64::from(copy))))?;
        let distance = start.wrapping_sub(address.wrapping_add(layout.code_bytecode())) as u32;
        if let Some(known) = self.known.get_mut(&address) {
            known.copy_distances.insert(copy, distance);
        }
        Some(offset.wrapping_sub(distance))
    }

    fn current(&mut self, lookup: &Lookup) -> Option<Arc<Code>> {
        let Lookup {
            tid,
            layout,
            address,
            now,
            is_innermost,
            ..
        } = *lookup;
        if let Some(known) = self.known.get_mut(&address) {
            let age = known.checked.saturating_sub(known.first_seen);
            let due = known.checked + (age / AGE_PER_CHECK).min(MAX_UNCHECKED_NS);
            if now <= known.checked || now < due && !is_innermost {
                return Some(known.code.clone());
            }
            if !known.code.is_replaced(lookup) {
                known.checked = now;
                return Some(known.code.clone());
            }
            self.known.remove(&address);
        }
        let mut objects = Objects {
            tid,
            layout,
            types: &mut self.types,
        };
        let code = Arc::new(Code::read(&mut objects, address)?);
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(
            address,
            CachedCode {
                code: code.clone(),
                first_seen: now,
                checked: now,
                copy_distances: FxHashMap::default(),
            },
        );
        Some(code)
    }
}

/// The characters of a `str`, with the zero that ends them.
struct Text {
    address: u64,
    bytes: Vec<u8>,
    /// The bytes of each character.
    width: usize,
}

impl Text {
    fn decode(&self) -> String {
        let mut text = String::new();
        for unit in self.bytes[..self.bytes.len() - self.width].chunks(self.width) {
            let number = unit
                .iter()
                .rfold(0, |number, byte| number << 8 | u32::from(*byte));
            text.push(char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER));
        }
        text
    }
}

/// Reads the objects that a code object refers to.
struct Objects<'a> {
    tid: u32,
    layout: &'a Layout,
    types: &'a mut Vec<(u64, &'static str)>,
}

impl Objects<'_> {
    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        (read_memory(self.tid, address, &mut bytes).ok()? == bytes.len()).then_some(bytes)
    }

    fn word(&self, address: u64) -> Option<u64> {
        word_in(&self.bytes(address, 8)?, 0, 0)
    }

    fn is_type(&mut self, address: u64, name: &'static str) -> bool {
        if let Some((known, _)) = self.types.iter().find(|(_, known)| *known == name) {
            return *known == address;
        }
        let text = self.word(address.wrapping_add(self.layout.in_object(TYPE_NAME)));
        let text = text.and_then(|text| self.bytes(text, name.len() as u64 + 1));
        let has_that_name =
            text.is_some_and(|text| text.strip_suffix(&[0]) == Some(name.as_bytes()));
        if has_that_name {
            self.types.push((address, name));
        }
        has_that_name
    }

    /// The contents of a `bytes`.
    fn table(&mut self, object: u64) -> Option<Vec<u8>> {
        let (layout, start) = (self.layout, self.layout.in_object(BYTES_START));
        let header = self.bytes(object, start)?;
        if !self.is_type(word_in(&header, 0, layout.object_type())?, "bytes") {
            return None;
        }
        self.bytes(
            object + start,
            word_in(&header, 0, layout.in_object(SIZE))?.min(MAX_TABLE_BYTES),
        )
    }

    /// The characters of a `str`.
    fn text(&mut self, object: u64) -> Option<Text> {
        const KIND: u64 = 7;
        const COMPACT: u64 = 8;
        const ASCII: u64 = 16;
        let layout = self.layout;
        let header = self.bytes(object, layout.in_object(TEXT_STATE) + 8)?;
        let state = word_in(&header, 0, layout.in_object(TEXT_STATE))? >> layout.text_kind_bit();
        let width = state & KIND;
        let is_text = self.is_type(word_in(&header, 0, layout.object_type())?, "str");
        if !is_text || state & COMPACT == 0 || ![1, 2, 4].contains(&width) {
            return None;
        }
        let is_ascii = state & ASCII != 0;
        let start = if is_ascii {
            self.layout.ascii_text()
        } else {
            self.layout.wide_text()
        };
        let characters = word_in(&header, 0, layout.in_object(SIZE))?.min(MAX_CHARACTERS) + 1;
        let bytes = self.bytes(object + start, characters * width)?;
        Some(Text {
            address: object + start,
            bytes,
            width: width as usize,
        })
    }
}
