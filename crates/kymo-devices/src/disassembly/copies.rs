//! Keeps the GPU binaries that a process has loaded from its memory, as they have no file to
//! disassemble later. The agent sends each in pieces, which go to one temporary file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use kymo_abi::gpu::hardware::{CodeBytes, CuptiCode};
use kymo_abi::message::{AgentMessage, MessageId};
use rustc_hash::FxHashMap;

/// Copies of one process's code objects.
#[derive(Default)]
pub struct CodeCopies {
    /// Made when the first piece comes.
    file: Option<File>,
    file_bytes: u64,
    /// The pieces of each code object in order, by the object's id.
    pieces: FxHashMap<u64, Vec<Piece>>,
}

/// Where one piece of a code object lies in the temporary file.
struct Piece {
    offset: u64,
    bytes: usize,
}

impl CodeCopies {
    /// Looks at any message of the process, and keeps what it holds of a code object.
    pub fn take(&mut self, message: MessageId, payload: &[u8]) {
        if message == CuptiCode::ID
            && let Some((code, _)) = CuptiCode::decode(payload)
        {
            // The pieces that follow are a new copy.
            self.pieces.remove(&code.id);
        } else if message == CodeBytes::ID
            && let Some((code, piece)) = CodeBytes::decode(payload)
        {
            // A failure is reported when the code is read.
            let _ = self.append(code.id, piece);
        }
    }

    fn append(&mut self, id: u64, piece: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(piece, self.file_bytes)?;
        self.pieces.entry(id).or_default().push(Piece {
            offset: self.file_bytes,
            bytes: piece.len(),
        });
        self.file_bytes += piece.len() as u64;
        Ok(())
    }

    /// The bytes of the code object with this id.
    pub(super) fn read(&self, id: u64) -> io::Result<Vec<u8>> {
        let (Some(file), Some(pieces)) = (&self.file, self.pieces.get(&id)) else {
            return Err(io::Error::other("no copy of it could be kept"));
        };
        let mut binary = Vec::new();
        for piece in pieces {
            let start = binary.len();
            binary.resize(start + piece.bytes, 0);
            file.read_exact_at(&mut binary[start..], piece.offset)?;
        }
        Ok(binary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_pieces_are_joined_by_their_code_object() {
        let mut copies = CodeCopies::default();
        for (id, piece) in [(1, "ab"), (2, "xyz"), (1, "c")] {
            copies.append(id, piece.as_bytes()).unwrap();
        }
        assert_eq!(copies.read(1).unwrap(), b"abc");
        assert_eq!(copies.read(2).unwrap(), b"xyz");
        assert!(copies.read(3).is_err());
    }
}
