//! The code objects of one process. A freed object's address is soon used again, so a known one is
//! compared with what now lies there, down to the characters of its name.

use std::sync::{Arc, OnceLock};

use kymo_abi::python::Version;
use rustc_hash::FxHashMap;

use super::lines::line_offset;
use crate::sampling::memory::{read_memory, read_pieces, word_in};

const MAX_KNOWN: usize = 20_000;
const MAX_CHARACTERS: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 1 << 20;
/// How much of a line table is compared.
const COMPARED_TABLE_BYTES: usize = 256;
/// The part of a code object that has all the fields in [`Identity`].
const HEADER_BYTES: usize = 144;
/// A caller's code is compared again after this fraction of its age, and at least this often.
/// Code that has lived long is seldom freed, and comparing every caller would slow each sample.
const AGE_PER_CHECK: u64 = 16;
const MAX_UNCHECKED_NS: u64 = 20_000_000;

// The offsets of `ob_type`, `ob_size`, `tp_name`, a `bytes`' contents and a `str`'s state.
const TYPE: u64 = 8;
const SIZE: u64 = 16;
const TYPE_NAME: u64 = 24;
const BYTES_START: u64 = 32;
const TEXT_STATE: u64 = 32;

pub struct Code {
    pub function: String,
    pub file: String,
    /// Zero for code that the interpreter adds by itself.
    pub first_line: u32,
    /// The number that the sampler has given this function.
    pub script: OnceLock<u32>,
    version: Version,
    lines: Vec<u8>,
    identity: Identity,
    /// Where its name, its file's name and the start of its line table lie, and their bytes.
    contents: Vec<(u64, usize)>,
    content_bytes: Vec<u8>,
}

/// The fields of a code object that never change.
#[derive(PartialEq)]
struct Identity {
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
    fn parse(header: &[u8], version: Version) -> Option<Self> {
        let word = |offset| word_in(header, 0, offset);
        Some(Self {
            kind: word(TYPE)?,
            size: word(SIZE)?,
            name: word(version.code_name())?,
            file: word(version.code_file())?,
            lines: word(version.code_lines())?,
            constants: word(version.code_constants())?,
            first_line: word(version.code_first_line())? as u32,
        })
    }
}

impl Code {
    /// The line of the instruction that is `offset` bytes into the bytecode.
    pub fn line(&self, offset: u32) -> u32 {
        let line =
            i64::from(self.first_line) + line_offset(self.version.minor(), &self.lines, offset);
        line.try_into().unwrap_or(0)
    }

    /// Whether a frame of this code can be at `offset`.
    fn holds(&self, offset: u32) -> bool {
        self.version.minor() < 11 || u64::from(offset) <= self.identity.size.saturating_mul(2)
    }

    /// `None` unless a code object lies at `address`.
    fn read(objects: &mut Objects, address: u64) -> Option<Self> {
        let version = objects.version;
        let identity = Identity::parse(&objects.bytes(address, HEADER_BYTES as u64)?, version)?;
        objects.is_type(identity.kind, "code").then_some(())?;
        let (function, file) = (objects.text(identity.name)?, objects.text(identity.file)?);
        let lines = objects.table(identity.lines)?;
        let compared_lines = &lines[..lines.len().min(COMPARED_TABLE_BYTES)];
        Some(Self {
            contents: vec![
                (function.address, function.bytes.len()),
                (file.address, file.bytes.len()),
                (identity.lines + BYTES_START, compared_lines.len()),
            ],
            content_bytes: [&function.bytes, &file.bytes, compared_lines].concat(),
            function: function.decode(),
            file: file.decode(),
            first_line: identity.first_line,
            script: OnceLock::new(),
            version,
            lines,
            identity,
        })
    }

    /// Whether another object has taken its place. None has if the process is gone.
    fn is_replaced(&self, tid: u32, address: u64) -> bool {
        let pieces = [&[(address, HEADER_BYTES)], &self.contents[..]].concat();
        let mut bytes = vec![0; HEADER_BYTES + self.content_bytes.len()];
        if read_pieces(tid, &pieces, &mut bytes).is_err() {
            return false;
        }
        let (header, contents) = bytes.split_at(HEADER_BYTES);
        Identity::parse(header, self.version).as_ref() != Some(&self.identity)
            || contents != self.content_bytes
    }
}

#[derive(Clone)]
struct Known {
    code: Arc<Code>,
    first_seen: u64,
    checked: u64,
}

#[derive(Clone, Default)]
pub struct Codes {
    /// By address.
    known: FxHashMap<u64, Known>,
    /// The addresses of the types that have been recognised, with their names.
    types: Vec<(u64, &'static str)>,
}

/// A request for the code of one frame.
pub struct Lookup {
    pub tid: u32,
    pub version: Version,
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

    /// `None` if there is no code object at that address that the frame can be in.
    pub fn find(&mut self, lookup: &Lookup) -> Option<Arc<Code>> {
        self.current(lookup).filter(|code| code.holds(lookup.offset))
    }

    fn current(&mut self, lookup: &Lookup) -> Option<Arc<Code>> {
        let Lookup { tid, version, address, now, is_innermost, .. } = *lookup;
        if let Some(known) = self.known.get_mut(&address) {
            let age = known.checked.saturating_sub(known.first_seen);
            let due = known.checked + (age / AGE_PER_CHECK).min(MAX_UNCHECKED_NS);
            if now <= known.checked || now < due && !is_innermost {
                return Some(known.code.clone());
            }
            if !known.code.is_replaced(tid, address) {
                known.checked = now;
                return Some(known.code.clone());
            }
            self.known.remove(&address);
        }
        let mut objects = Objects { tid, version, types: &mut self.types };
        let code = Arc::new(Code::read(&mut objects, address)?);
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(address, Known { code: code.clone(), first_seen: now, checked: now });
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
            let number = unit.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
            text.push(char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER));
        }
        text
    }
}

/// Reads the objects that a code object refers to.
struct Objects<'a> {
    tid: u32,
    version: Version,
    types: &'a mut Vec<(u64, &'static str)>,
}

impl Objects<'_> {
    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        (read_memory(self.tid, address, &mut bytes).ok()? == bytes.len()).then_some(bytes)
    }

    fn is_type(&mut self, address: u64, name: &'static str) -> bool {
        if let Some((known, _)) = self.types.iter().find(|(_, known)| *known == name) {
            return *known == address;
        }
        let field = self.bytes(address.wrapping_add(TYPE_NAME), 8);
        let text =
            field.and_then(|field| self.bytes(word_in(&field, 0, 0)?, name.len() as u64 + 1));
        let is_it = text.is_some_and(|text| text.strip_suffix(&[0]) == Some(name.as_bytes()));
        if is_it {
            self.types.push((address, name));
        }
        is_it
    }

    /// The contents of a `bytes`.
    fn table(&mut self, object: u64) -> Option<Vec<u8>> {
        let header = self.bytes(object, BYTES_START)?;
        self.is_type(word_in(&header, 0, TYPE)?, "bytes").then_some(())?;
        self.bytes(object + BYTES_START, word_in(&header, 0, SIZE)?.min(MAX_TABLE_BYTES))
    }

    fn text(&mut self, object: u64) -> Option<Text> {
        const COMPACT: u64 = 0x20;
        const ASCII: u64 = 0x40;
        let header = self.bytes(object, TEXT_STATE + 8)?;
        let state = word_in(&header, 0, TEXT_STATE)?;
        let width = state >> 2 & 7;
        let is_text = self.is_type(word_in(&header, 0, TYPE)?, "str");
        (is_text && state & COMPACT != 0 && [1, 2, 4].contains(&width)).then_some(())?;
        let is_ascii = state & ASCII != 0;
        let start = if is_ascii { self.version.ascii_text() } else { self.version.wide_text() };
        let characters = word_in(&header, 0, SIZE)?.min(MAX_CHARACTERS) + 1;
        let bytes = self.bytes(object + start, characters * width)?;
        Some(Text { address: object + start, bytes, width: width as usize })
    }
}
