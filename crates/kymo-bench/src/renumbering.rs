//! Makes the recording of a large MPI job out of copies of a small one's, to measure reports on it.
//!
//! A run has a folder, called a part, for each rank. The part's file `catalog` says which rank and
//! host it is, in JSON entries inside checksummed chunks. `docs/run-format.md` has the bytes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use kymo_store::varint;
use serde_json::Value;

const FILE_HEADER_BYTES: usize = 8;
const CHUNK_HEADER_BYTES: usize = 36;
// A chunk's header is nine 32-bit words. These are the indexes of the ones that an edit changes.
const PAYLOAD_LENGTH: usize = 2;
const PAYLOAD_CHECKSUM: usize = 3;
const HEADER_CHECKSUM: usize = 8;
/// The first byte of a catalog's entry that is in JSON.
const JSON_TAG: u8 = 1;
const RANKS_PER_HOST: u32 = 8;

/// Fills the folder `large` with `ranks` copies of the parts of `run`. Each copy gets a rank of its
/// own, on a made-up host, and keeps its events and its summary as they are.
pub fn multiply(run: &Path, large: &Path, ranks: u32) -> Result<()> {
    let entries = fs::read_dir(run)?.flatten().map(|entry| entry.path());
    let parts = Vec::from_iter(entries.filter(|entry| entry.join("catalog").exists()));
    for (rank, part) in (0..ranks).zip(parts.iter().cycle()) {
        let copy = large.join(format!("part-{rank:07}"));
        fs::create_dir_all(&copy)?;
        for file in fs::read_dir(part)?.flatten() {
            fs::copy(file.path(), copy.join(file.file_name()))?;
        }
        let catalog = edit_catalog(&fs::read(part.join("catalog"))?, |entry| {
            let host = format!("made-up-{}", rank / RANKS_PER_HOST);
            let changes = [
                ("/process/1/rank", rank.into()),
                ("/process/1/ranks", ranks.into()),
                ("/start/host/name", host.into()),
                // Parts that began on one host at the same tick count as copies of each other.
                ("/start/anchor/ticks", (rank + 1).into()),
            ];
            for (place, value) in changes {
                if let Some(old) = entry.pointer_mut(place) {
                    *old = value;
                }
            }
        });
        fs::write(
            copy.join("catalog"),
            catalog.context("a catalog is damaged")?,
        )?;
    }
    Ok(())
}

/// Applies `edit` to each JSON entry of a catalog. Returns `None` if the catalog is malformed.
fn edit_catalog(mut bytes: &[u8], edit: impl Fn(&mut Value)) -> Option<Vec<u8>> {
    let mut edited = bytes.split_off(..FILE_HEADER_BYTES)?.to_vec();
    while let Some(header) = bytes.split_off(..CHUNK_HEADER_BYTES) {
        let (words, _) = header.as_chunks();
        let mut words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
        let payload = bytes.split_off(..words[PAYLOAD_LENGTH] as usize)?;
        let payload = edit_entries(payload, &edit)?;
        words[PAYLOAD_LENGTH] = payload.len() as u32;
        words[PAYLOAD_CHECKSUM] = crc32fast::hash(&payload);
        let checked = words[..HEADER_CHECKSUM].iter();
        let header: Vec<_> = checked.flat_map(|word| word.to_le_bytes()).collect();
        edited.extend(&header);
        edited.extend(crc32fast::hash(&header).to_le_bytes());
        edited.extend(payload);
    }
    Some(edited)
}

/// Applies `edit` to the JSON entries in one chunk. An entry is a tag, a length and a body.
fn edit_entries(mut bytes: &[u8], edit: impl Fn(&mut Value)) -> Option<Vec<u8>> {
    let mut edited = Vec::new();
    while let Some(&tag) = bytes.split_off_first() {
        let length = varint::take(&mut bytes)? as usize;
        let mut body = bytes.split_off(..length)?.to_vec();
        if tag == JSON_TAG {
            let mut entry = serde_json::from_slice(&body).ok()?;
            edit(&mut entry);
            body = entry.to_string().into();
        }
        edited.push(tag);
        varint::put(&mut edited, body.len() as u64);
        edited.extend(body);
    }
    Some(edited)
}
