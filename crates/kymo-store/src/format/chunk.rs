//! The framing that every file of a run shares: a header, then checksummed chunks.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::format::file_names;
use crate::format::malformed::Malformed;
use crate::format::version::FORMAT_VERSION;
use crate::read::damage::DamageLog;
use crate::{Error, Result};

pub const MAGIC: [u8; 4] = *b"KYMO";
const FILE_HEADER_BYTES: u64 = 8;
pub const HEADER_BYTES: usize = 36;

/// What a chunk holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Catalog = 0,
    Regions = 1,
    Gpu = 2,
    /// Every region event before `end` is stored.
    Progress = 3,
    Observations = 4,
    PcSamples = 5,
    Collectives = 6,
    /// A kind that a later Kymo has added. [`Scanner`] skips such chunks.
    Unknown,
}

const KINDS: [Kind; 7] = [
    Kind::Catalog,
    Kind::Regions,
    Kind::Gpu,
    Kind::Progress,
    Kind::Observations,
    Kind::PcSamples,
    Kind::Collectives,
];

/// The fixed start of a chunk: what it holds, whose that is, and the time that it spans.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    /// The thread or process that the events belong to.
    pub owner: u32,
    pub start: u64,
    pub end: u64,
}

impl Header {
    pub const CATALOG: Self = Self {
        kind: Kind::Catalog,
        owner: 0,
        start: 0,
        end: 0,
    };
}

/// Where a chunk lies, and what its payload must be.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub header: Header,
    pub offset: u64,
    length: u32,
    checksum: u32,
}

impl Chunk {
    pub fn bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.length)
    }

    /// Reads a chunk's header, unless its checksum is wrong. It has nine 32-bit words: the kind, the
    /// owner, the payload's length and checksum, two each for the start and the end, and its own checksum.
    fn decode(bytes: &[u8; HEADER_BYTES], offset: u64) -> Option<Self> {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        let time = |index| u64::from(word(index)) | u64::from(word(index + 1)) << 32;
        let kind = KINDS
            .get(word(0) as usize)
            .copied()
            .unwrap_or(Kind::Unknown);
        let header = Header {
            kind,
            owner: word(1),
            start: time(4),
            end: time(6),
        };
        let chunk = Self {
            header,
            offset,
            length: word(2),
            checksum: word(3),
        };
        (crc32fast::hash(&bytes[..32]) == word(8)).then_some(chunk)
    }
}

/// A file that only ever holds whole chunks, unless its writer is killed.
pub struct Appender {
    file: File,
    buffer: Vec<u8>,
    pub bytes: u64,
}

impl Appender {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        file.write_all_at([MAGIC, FORMAT_VERSION.to_le_bytes()].as_flattened(), 0)?;
        Ok(Self {
            file,
            buffer: Vec::new(),
            bytes: FILE_HEADER_BYTES,
        })
    }

    /// A new file with the chunks that `source` had when it was opened.
    pub fn copy(mut source: Scanner, path: &Path) -> Result<Self> {
        let mut bytes = FILE_HEADER_BYTES;
        while let Some(chunk) = source.next()? {
            bytes = chunk.offset + chunk.bytes();
        }
        let mut copy = || {
            let mut appender = Self {
                bytes,
                ..Self::create(path)?
            };
            source.file.rewind()?;
            io::copy(&mut source.file.by_ref().take(bytes), &mut appender.file)?;
            Ok(appender)
        };
        copy().map_err(Error::unwritable(path))
    }

    pub fn append(&mut self, header: Header, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let words = [
            header.kind as u32,
            header.owner,
            length,
            crc32fast::hash(payload),
        ];
        self.buffer.clear();
        self.buffer
            .extend(words.map(u32::to_le_bytes).as_flattened());
        self.buffer.extend(
            [header.start, header.end]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        self.buffer
            .extend(crc32fast::hash(&self.buffer).to_le_bytes());
        self.buffer.extend(payload);
        let written = self.file.write_all_at(&self.buffer, self.bytes);
        match written {
            Ok(()) => self.bytes += self.buffer.len() as u64,
            Err(_) => _ = self.file.set_len(self.bytes),
        }
        written
    }
}

/// The format version in a file's header, if that is there and whole.
fn version_of(file: &File) -> Option<u32> {
    let mut header = [[0; 4]; 2];
    file.read_exact_at(header.as_flattened_mut(), 0).ok()?;
    Some(u32::from_le_bytes(header[1])).filter(|version| header[0] == MAGIC && *version > 0)
}

/// Whether the file at `path` starts as a run's files do, with a version that this Kymo reads.
fn has_known_version(path: &Path) -> bool {
    let version = File::open(path).ok().and_then(|file| version_of(&file));
    version.is_some_and(|version| version <= FORMAT_VERSION)
}

/// Reads a file's chunks in order. It skips those that are damaged, and ends at one that is cut.
pub struct Scanner {
    path: PathBuf,
    file: BufReader<File>,
    /// The offset up to which `file` has been read, and that of the next chunk's header.
    position: u64,
    next: u64,
    /// The offset at which reading ends.
    length: u64,
    damage: DamageLog,
    /// How many bytes of chunks it has skipped.
    pub skipped_bytes: u64,
}

impl Scanner {
    /// What is found damaged is noted in `damage`.
    pub fn open(path: &Path, damage: DamageLog) -> Result<Self> {
        let file = File::open(path).map_err(Error::unreadable(path))?;
        let length = file.metadata().map_err(Error::unreadable(path))?.len();
        match version_of(&file) {
            _ if length < FILE_HEADER_BYTES => {}
            Some(..=FORMAT_VERSION) => {}
            // One recorder writes all files of a part, so a version that only one has is damage.
            Some(version) if !has_known_version(&file_names::other_file(path)) => {
                return Err(Error::Newer {
                    path: path.into(),
                    version,
                });
            }
            _ => damage.note(path, 0..FILE_HEADER_BYTES),
        }
        Ok(Self {
            path: path.into(),
            file: BufReader::new(file),
            position: 0,
            next: FILE_HEADER_BYTES,
            length,
            damage,
            skipped_bytes: 0,
        })
    }

    /// Leaves out what lies beyond `bytes`.
    pub fn up_to(self, bytes: u64) -> Self {
        Self {
            length: self.length.min(bytes),
            ..self
        }
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        while self.next + HEADER_BYTES as u64 <= self.length {
            let mut bytes = [0; HEADER_BYTES];
            self.read(self.next, &mut bytes)?;
            if let Some(chunk) = Chunk::decode(&bytes, self.next) {
                self.next += chunk.bytes();
                if chunk.header.kind == Kind::Unknown {
                    self.damage.note_unknown();
                    continue;
                }
                return Ok((self.next <= self.length).then_some(chunk));
            }
            let resumed = self.find_header(self.next + 1)?;
            self.skip(self.next..resumed);
            self.next = resumed;
        }
        Ok(None)
    }

    /// The offset of the first header from `start` on whose checksum is right, or else the end.
    /// A damaged header has no length to trust, so each offset is tried.
    #[cold]
    fn find_header(&mut self, mut start: u64) -> Result<u64> {
        const BLOCK_BYTES: u64 = 64 << 10;
        let mut block = Vec::new();
        while start + HEADER_BYTES as u64 <= self.length {
            block.resize((self.length - start).min(BLOCK_BYTES) as usize, 0);
            self.read(start, &mut block)?;
            for bytes in block.array_windows::<HEADER_BYTES>() {
                // A power cut leaves zeros, which need no checksum to be ruled out.
                if *bytes != [0; HEADER_BYTES] && Chunk::decode(bytes, start).is_some() {
                    return Ok(start);
                }
                start += 1;
            }
        }
        Ok(self.length)
    }

    fn skip(&mut self, bytes: Range<u64>) {
        self.skipped_bytes += bytes.end - bytes.start;
        self.damage.note(&self.path, bytes);
    }

    /// Reads a chunk's payload, and says whether it is whole. One that is not must be left out.
    pub fn payload(&mut self, chunk: &Chunk, payload: &mut Vec<u8>) -> Result<bool> {
        payload.resize(chunk.length as usize, 0);
        self.read(chunk.offset + HEADER_BYTES as u64, payload)?;
        let is_whole = crc32fast::hash(payload) == chunk.checksum;
        if !is_whole {
            self.skip(chunk.offset..chunk.offset + chunk.bytes());
        }
        Ok(is_whole)
    }

    /// The error for a chunk whose checksums are right and whose contents make no sense.
    pub fn corrupt(&self, offset: u64, cause: Malformed) -> Error {
        Error::Corrupt {
            path: self.path.clone(),
            offset,
            cause,
        }
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<()> {
        if offset != self.position {
            self.file
                .seek(SeekFrom::Start(offset))
                .map_err(Error::unreadable(&self.path))?;
        }
        self.position = offset + into.len() as u64;
        self.file
            .read_exact(into)
            .map_err(Error::unreadable(&self.path))
    }
}
