//! Makes a large job out of copies of a small one's parts. `docs/run-format.md` has the bytes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use kymo_store::varint;
use serde_json::Value;

const FILE_HEADER_BYTES: usize = 8;
const CHUNK_HEADER_BYTES: usize = 36;
const JSON_TAG: u8 = 1;
const RANKS_A_HOST: u32 = 8;

/// Each copy gets a rank of its own, on a made-up host. Its events and its summary stay as they are.
pub fn multiply(run: &Path, large: &Path, ranks: u32) -> Result<()> {
    let parts = Vec::from_iter(fs::read_dir(run)?.flatten().map(|it| it.path()));
    for (rank, part) in (0..ranks).zip(parts.iter().cycle()) {
        let copy = large.join(format!("part-{rank:07}"));
        fs::create_dir_all(&copy)?;
        for file in fs::read_dir(part)?.flatten() {
            fs::copy(file.path(), copy.join(file.file_name()))?;
        }
        let catalog = edit_catalog(&fs::read(part.join("catalog"))?, |entry| {
            let host = format!("made-up-{}", rank / RANKS_A_HOST);
            let changes = [
                ("/process/1/rank", rank.into()),
                ("/process/1/ranks", ranks.into()),
                ("/start/host/name", host.into()),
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

fn edit_catalog(mut bytes: &[u8], edit: impl Fn(&mut Value)) -> Option<Vec<u8>> {
    let mut edited = bytes.split_off(..FILE_HEADER_BYTES)?.to_vec();
    while let Some(header) = bytes.split_off(..CHUNK_HEADER_BYTES) {
        let mut words = Vec::from_iter(
            header
                .as_chunks()
                .0
                .iter()
                .map(|it| u32::from_le_bytes(*it)),
        );
        let payload = edit_entries(bytes.split_off(..words[2] as usize)?, &edit)?;
        (words[2], words[3]) = (payload.len() as u32, crc32fast::hash(&payload));
        let header = Vec::from_iter(words[..8].iter().flat_map(|it| it.to_le_bytes()));
        edited.extend(
            [
                &header[..],
                &crc32fast::hash(&header).to_le_bytes(),
                &payload,
            ]
            .concat(),
        );
    }
    Some(edited)
}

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
