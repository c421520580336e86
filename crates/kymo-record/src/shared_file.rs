//! [`SharedFile`]: memory that the recorder (the `kymo` process that stores a recording) creates, and
//! that the profiled processes map too.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

/// An anonymous file with its mapping. Its size is sealed, so that no program can crash the recorder
/// by shrinking it. Programs can still write anything into it.
pub struct SharedFile {
    file: OwnedFd,
    mapping: MmapRaw,
}

impl SharedFile {
    /// Creates a file of zeros, which `/proc` shows under `name`.
    pub fn create(name: &str, bytes: usize) -> io::Result<Self> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, bytes as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let mapping = MmapRaw::map_raw(&file)?;
        Ok(Self { file, mapping })
    }

    /// The path by which other processes open the file.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    /// The file's descriptor, for passing over a socket.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The file's contents, which start at a page.
    pub fn mapping(&self) -> &MmapRaw {
        &self.mapping
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_opens_the_file_cannot_resize_it() {
        let shared = SharedFile::create("test", 4096).unwrap();
        let opened = std::fs::File::options()
            .write(true)
            .open(shared.path())
            .unwrap();
        assert!(opened.set_len(0).is_err() && opened.set_len(8192).is_err());
    }
}
