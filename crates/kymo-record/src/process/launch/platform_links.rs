//! The files that the path of the *agent* (Kymo's library for profiled processes) leads to when it has
//! [`ANY_PLATFORM_SUFFIX`], which the loader replaces with the name of the processor.
//!
//! A static program passes `LD_PRELOAD` on as it is, and the loader of a 32-bit child would print an
//! error about the 64-bit agent. With the suffix, that loader finds an empty library instead.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use kymo_abi::program_file::ANY_PLATFORM_SUFFIX;

/// What glibc makes of the suffix on x86-64. musl leaves it as it is.
const NATIVE_SUFFIXES: [&str; 4] = [".x86_64", ".haswell", ".xeon_phi", ANY_PLATFORM_SUFFIX];
/// What glibc makes of the suffix in a 32-bit program, on a processor that can also run Kymo.
const I386_SUFFIX: &str = ".i686";

/// Makes the suffix lead to the library at `agent` in all 64-bit programs.
pub fn link_native_names(agent: &Path) -> io::Result<()> {
    for suffix in NATIVE_SUFFIXES {
        match symlink(
            agent.file_name().unwrap_or_default(),
            with_suffix(agent, suffix),
        ) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Where the suffix leads in a 32-bit program.
pub fn i386_path(agent: &Path) -> PathBuf {
    with_suffix(agent, I386_SUFFIX)
}

/// The path `agent` with `suffix` appended to its name.
pub fn with_suffix(agent: &Path, suffix: &str) -> PathBuf {
    let mut path = OsString::from(agent);
    path.push(suffix);
    path.into()
}

/// The least ELF file that glibc loads: one segment, and a dynamic section that has no symbols.
pub fn empty_i386_library() -> Vec<u8> {
    const HEADER_BYTES: u32 = 52;
    const SEGMENT_BYTES: u32 = 32;
    const DYNAMIC: u32 = HEADER_BYTES + 3 * SEGMENT_BYTES;
    const DYNAMIC_BYTES: u32 = 3 * 8;
    /// Zeros, which are both the null symbol and the empty string.
    const TABLES: u32 = DYNAMIC + DYNAMIC_BYTES;
    const FILE_BYTES: u32 = TABLES + 16;
    const DT_STRTAB: u32 = 5;
    const DT_SYMTAB: u32 = 6;

    let halves = |low: u32, high: u32| low | high << 16;
    let segment = |kind, start, bytes, alignment| {
        [
            kind,
            start,
            start,
            start,
            bytes,
            bytes,
            libc::PF_R | libc::PF_W,
            alignment,
        ]
    };
    let mut words = vec![
        halves(libc::ET_DYN.into(), libc::EM_386.into()),
        libc::EV_CURRENT,
    ];
    // The entry point, the offsets of the segments and of the sections, and the flags.
    words.extend([0, HEADER_BYTES, 0, 0]);
    // The sizes of this header and of a segment's, the number of segments, and no sections.
    words.extend([halves(HEADER_BYTES, SEGMENT_BYTES), halves(3, 0), 0]);
    words.extend(segment(libc::PT_LOAD, 0, FILE_BYTES, 4096));
    words.extend(segment(libc::PT_DYNAMIC, DYNAMIC, DYNAMIC_BYTES, 4));
    // Without this, the loader would make the program's stack executable.
    words.extend(segment(libc::PT_GNU_STACK, 0, 0, 16));
    words.extend([DT_STRTAB, TABLES, DT_SYMTAB, TABLES]);

    let mut file = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend(words.into_iter().flat_map(u32::to_le_bytes));
    file.resize(FILE_BYTES as usize, 0);
    file
}
