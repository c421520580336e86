//! Finds the *parts* of a run that hold one recording twice, such as a copied folder or a dump
//! beside its run. A part is the folder that one recorder has written.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::format::catalog::Entry;
use crate::format::chunk::Scanner;
use crate::format::file_names;
use crate::read::damage::DamageLog;

/// What a part and its copies have in common, and no other part has.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The host and the instant at which a recorder began, to the tick.
    Recording {
        host: String,
        time: u64,
        ticks: u64,
        wall: u64,
    },
    /// An import has no such instant, so its copies are told by their contents.
    Import { catalog_checksum: u32, bytes: u64 },
}

/// The size of a part's catalog and events.
fn stored_bytes(folder: &Path) -> u64 {
    let segments =
        (file_names::first_segment(folder)..).map(|index| file_names::segment(folder, index));
    let files = std::iter::once(file_names::catalog(folder)).chain(segments);
    files
        .map_while(|file| file.metadata().ok())
        .map(|found| found.len())
        .sum()
}

fn identity(folder: &Path) -> Option<Identity> {
    let path = file_names::catalog(folder);
    let mut catalog = Scanner::open(&path, DamageLog::default()).ok()?;
    let mut payload = Vec::new();
    while let Some(chunk) = catalog.next().ok()? {
        if !catalog.payload(&chunk, &mut payload).ok()? {
            continue;
        }
        let mut bytes = &payload[..];
        while let Some(entry) = Entry::decode(&mut bytes) {
            let Entry::Start { host, anchor } = entry else {
                continue;
            };
            if !anchor.ticks.is_zero() {
                return Some(Identity::Recording {
                    host: host.name,
                    time: anchor.time.0,
                    ticks: anchor.ticks.0,
                    wall: anchor.wall,
                });
            }
            let catalog_checksum = crc32fast::hash(&fs::read(&path).ok()?);
            return Some(Identity::Import {
                catalog_checksum,
                bytes: stored_bytes(folder),
            });
        }
    }
    None
}

/// Keeps the largest copy of each part, and returns a gap if there were others.
pub fn leave_out_copies(folders: &mut Vec<PathBuf>) -> Option<String> {
    if folders.len() < 2 {
        return None;
    }
    let (mut kept, mut copies) = (Vec::<PathBuf>::new(), Vec::new());
    let mut index_of = FxHashMap::default();
    for mut folder in folders.drain(..) {
        let index = match identity(&folder) {
            Some(identity) => *index_of.entry(identity).or_insert(kept.len()),
            None => kept.len(),
        };
        let Some(twin) = kept.get_mut(index) else {
            kept.push(folder);
            continue;
        };
        if stored_bytes(&folder) > stored_bytes(twin) {
            std::mem::swap(twin, &mut folder);
        }
        copies.push(folder);
    }
    *folders = kept;
    Some(format!(
        "{} part(s) are copies of others, and are left out so that nothing counts twice. One is {}",
        copies.len(),
        copies.first()?.display()
    ))
}
