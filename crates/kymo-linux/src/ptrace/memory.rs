//! Another process's memory, which can be changed even where that process may only execute it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::proc;

const PAGE: u64 = 4096;

/// It keeps the pages that it reads, and changes them only in [`Self::commit`].
pub struct Memory {
    file: File,
    /// Each with whether it has been changed.
    pages: BTreeMap<u64, (Box<[u8]>, bool)>,
}

impl Memory {
    pub fn open(pid: u32) -> io::Result<Self> {
        // The main thread may have ended, and then shows none.
        let task = proc::tasks(pid).into_iter().find(|it| !it.has_ended());
        let file = File::options()
            .read(true)
            .write(true)
            .open(task.ok_or(io::ErrorKind::NotFound)?.path("mem"))?;
        Ok(Self {
            file,
            pages: BTreeMap::new(),
        })
    }

    /// Shows `visit` each page's share of `length` bytes, with its offset among them.
    fn pieces(
        &mut self,
        address: u64,
        length: usize,
        mut visit: impl FnMut(usize, &mut [u8], &mut bool),
    ) -> io::Result<()> {
        let mut done = 0;
        while done < length {
            let at = address + done as u64;
            let (page, is_changed) = match self.pages.entry(at - at % PAGE) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let mut page = vec![0; PAGE as usize];
                    self.file.read_exact_at(&mut page, *new.key())?;
                    new.insert((page.into(), false))
                }
            };
            let rest = &mut page[(at % PAGE) as usize..];
            let share = rest.len().min(length - done);
            visit(done, &mut rest[..share], is_changed);
            done += share;
        }
        Ok(())
    }

    pub fn holds(&mut self, address: u64, bytes: &[u8]) -> bool {
        let mut is_same = true;
        let read = self.pieces(address, bytes.len(), |offset, it, _| {
            is_same &= bytes[offset..].starts_with(it)
        });
        read.is_ok() && is_same
    }

    pub fn change(&mut self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.pieces(address, bytes.len(), |offset, piece, is_changed| {
            piece.copy_from_slice(&bytes[offset..offset + piece.len()]);
            *is_changed = true;
        })
    }

    /// Writes whole pages, so the process must stand still.
    pub fn commit(self) -> io::Result<()> {
        let mut changed = self.pages.iter().filter(|(_, (_, is_changed))| *is_changed);
        changed.try_for_each(|(address, (page, _))| self.file.write_all_at(page, *address))
    }

    /// At once, and just these bytes.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }
}
