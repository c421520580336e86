//! Reads and patches another process's memory through `/proc/PID/mem`, which can write even to code.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::proc;

const PAGE_BYTES: u64 = 4096;

/// A process's memory, with a cache of pages. Thousands of small patches then cost one read and one
/// write for each page, and nothing is changed until [`Self::commit`].
pub struct Memory {
    file: File,
    /// The pages that have been read, by address.
    pages: BTreeMap<u64, CachedPage>,
}

struct CachedPage {
    bytes: Vec<u8>,
    is_changed: bool,
}

impl Memory {
    /// Opens the memory of a live process.
    pub fn open(pid: u32) -> io::Result<Self> {
        // The main thread may have ended, and then shows no memory.
        let live_task = proc::tasks(pid).into_iter().find(|task| !task.has_ended());
        let path = live_task.ok_or(io::ErrorKind::NotFound)?.path("mem");
        Ok(Self {
            file: File::options().read(true).write(true).open(path)?,
            pages: BTreeMap::new(),
        })
    }

    /// Whether the memory at `address` can be read and equals `bytes`, with uncommitted changes.
    pub fn holds(&mut self, mut address: u64, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            let Ok((page, within)) = self.page_at(address, bytes.len()) else {
                return false;
            };
            let (piece, rest) = bytes.split_at(within.len());
            if page.bytes[within] != *piece {
                return false;
            }
            address += piece.len() as u64;
            bytes = rest;
        }
        true
    }

    /// Changes the cached copy of the memory at `address`.
    pub fn change(&mut self, mut address: u64, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (page, within) = self.page_at(address, bytes.len())?;
            let (piece, rest) = bytes.split_at(within.len());
            page.bytes[within].copy_from_slice(piece);
            page.is_changed = true;
            address += piece.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Writes the changes. Whole pages are written, so the process must stand still.
    pub fn commit(self) -> io::Result<()> {
        for (address, page) in &self.pages {
            if page.is_changed {
                self.file.write_all_at(&page.bytes, *address)?;
            }
        }
        Ok(())
    }

    /// Writes just these bytes, at once and past the cache.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    /// The page that holds `address`, and where in it the first of `length` bytes lie.
    fn page_at(
        &mut self,
        address: u64,
        length: usize,
    ) -> io::Result<(&mut CachedPage, Range<usize>)> {
        let offset = address % PAGE_BYTES;
        let page = match self.pages.entry(address - offset) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(missing) => {
                let mut bytes = vec![0; PAGE_BYTES as usize];
                self.file.read_exact_at(&mut bytes, *missing.key())?;
                missing.insert(CachedPage {
                    bytes,
                    is_changed: false,
                })
            }
        };
        let start = offset as usize;
        let end = page.bytes.len().min(start + length);
        Ok((page, start..end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_across_two_pages_is_written_only_at_the_commit() {
        // A file stands in for `/proc/PID/mem`.
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * PAGE_BYTES).unwrap();
        let mut memory = Memory {
            file: file.try_clone().unwrap(),
            pages: BTreeMap::new(),
        };
        let in_file = || {
            let mut bytes = [0; 5];
            file.read_exact_at(&mut bytes, 4094).unwrap();
            bytes
        };

        memory.change(4094, b"patch").unwrap();
        assert!(memory.holds(4093, b"\0patch\0"));
        assert!(!memory.holds(4094, b"paste"));
        assert!(!memory.holds(2 * PAGE_BYTES - 1, &[0, 0]));
        assert_eq!(in_file(), [0; 5]);
        memory.commit().unwrap();
        assert_eq!(&in_file(), b"patch");
    }
}
