//! Gives sampled GPU instructions their text and source line.

pub mod amd;
mod nvidia;
mod tool;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use kymo_abi::record::Message;
use kymo_gpu::SampledCode;
use kymo_store::PartWriter;
use rustc_hash::FxHashMap;

/// The code objects that a process has loaded from memory.
#[derive(Default)]
pub struct Copies {
    file: Option<File>,
    bytes: u64,
    /// By code object: where each piece is in the file, and its length.
    pieces: FxHashMap<u64, Vec<(u64, usize)>>,
}

impl Copies {
    /// Takes any message of the process, and keeps what it has of a code object.
    pub fn take(&mut self, message: Message, payload: &[u8]) {
        match message {
            // The pieces that follow are a new copy.
            Message::CuptiCode => {
                payload
                    .first_chunk()
                    .map(|id| self.pieces.remove(&u64::from_le_bytes(*id)));
            }
            // A failure shows when the code is wanted.
            Message::CodeBytes => _ = self.add(payload),
            _ => {}
        }
    }

    fn add(&mut self, payload: &[u8]) -> io::Result<()> {
        let (id, piece) = payload
            .split_first_chunk()
            .ok_or(io::ErrorKind::InvalidData)?;
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        self.file.insert(file).write_all_at(piece, self.bytes)?;
        self.pieces
            .entry(u64::from_le_bytes(*id))
            .or_default()
            .push((self.bytes, piece.len()));
        self.bytes += piece.len() as u64;
        Ok(())
    }

    fn read(&self, id: u64) -> io::Result<Vec<u8>> {
        let (file, pieces) = self
            .file
            .as_ref()
            .zip(self.pieces.get(&id))
            .ok_or(io::Error::other("no copy of it could be kept"))?;
        let pieces = pieces
            .iter()
            .map(|(offset, length)| read_at(file, *offset, *length));
        Ok(pieces.collect::<io::Result<Vec<_>>>()?.concat())
    }
}

fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

/// What waits for the end of the recording, as the tool would hold up the rings.
#[derive(Default)]
pub struct Disassembly(Vec<(Vec<SampledCode>, Copies)>);

impl Disassembly {
    /// Takes those of one process.
    pub fn add(&mut self, sampled: Vec<SampledCode>, copies: Copies) {
        self.0
            .extend((!sampled.is_empty()).then_some((sampled, copies)));
    }

    /// Without a path, nvdisasm is looked for.
    pub fn store(self, nvdisasm: Option<PathBuf>, part: &mut PartWriter) {
        let all = self
            .0
            .iter()
            .flat_map(|(sampled, copies)| sampled.iter().map(move |it| (it, copies)));
        let (of_amd, of_nvidia): (Vec<_>, Vec<_>) = all.partition(|it| it.0.symbols.is_empty());
        amd::store(&of_amd, part);
        nvidia::store(
            of_nvidia
                .into_iter()
                .map(|(code, copies)| (code, copies.read(code.id))),
            nvdisasm,
            part,
        );
    }
}
