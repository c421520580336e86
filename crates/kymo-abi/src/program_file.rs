//! Whether a program can load the agent, by the first bytes of its file. The loader of a 32-bit
//! program would print an error about a 64-bit library in `LD_PRELOAD`.

/// How much of a file the kernel reads to find its interpreter.
pub const HEAD_BYTES: usize = 256;
/// The kernel follows this many scripts, each the interpreter of the one before.
pub const MAX_SCRIPTS: usize = 5;

/// Appended to the agent's path in `LD_PRELOAD` where the next program is not known. glibc's loader
/// replaces the token with the name of its processor, and so finds a library that it can load.
pub const ANY_PLATFORM_SUFFIX: &str = ".$PLATFORM";

const CLASS_64: u8 = 2;
const MACHINE_X86_64: [u8; 2] = 62u16.to_le_bytes();
const SEGMENT_LOAD: u32 = 1;
const SEGMENT_INTERPRETER: u32 = 3;
const PROGRAM_HEADER_BYTES: usize = 56;

/// What a file is to `exec`.
#[derive(Debug, PartialEq, Eq)]
pub enum ProgramFile<'a> {
    /// An ELF file for another word size or another processor.
    Foreign,
    /// A script, with the path of its interpreter.
    Script(&'a [u8]),
    /// A statically linked x86-64 program. It passes `LD_PRELOAD` on to its children unexamined.
    Static,
    /// Anything else, which is taken to run as an x86-64 program.
    Native,
}

impl<'a> ProgramFile<'a> {
    /// Judges a file by its first [`HEAD_BYTES`].
    pub fn of(head: &'a [u8]) -> Self {
        if let Some(line) = head.strip_prefix(b"#!") {
            let mut words = line
                .trim_ascii_start()
                .split(|byte| b" \t\n\0".contains(byte));
            return Self::Script(words.next().unwrap_or_default());
        }
        if !head.starts_with(b"\x7fELF") {
            Self::Native
        } else if head.get(4) != Some(&CLASS_64) || head.get(18..20) != Some(&MACHINE_X86_64) {
            Self::Foreign
        } else if first_telling_segment(head) == Some(SEGMENT_LOAD) {
            Self::Static
        } else {
            Self::Native
        }
    }
}

/// ELF puts the interpreter's entry before that of any loaded segment, so the first of those two
/// kinds tells whether there is an interpreter.
fn first_telling_segment(head: &[u8]) -> Option<u32> {
    let table_offset = u64::from_le_bytes(*head.get(32..)?.first_chunk()?);
    let (headers, _) = head
        .get(table_offset as usize..)?
        .as_chunks::<PROGRAM_HEADER_BYTES>();
    let mut kinds = headers
        .iter()
        .filter_map(|header| Some(u32::from_le_bytes(*header.first_chunk()?)));
    kinds.find(|kind| [SEGMENT_LOAD, SEGMENT_INTERPRETER].contains(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_machines_and_scripts() {
        for (class, machine, expected) in [
            (2, 62, ProgramFile::Native),
            (1, 3, ProgramFile::Foreign),
            (1, 62, ProgramFile::Foreign),
            (2, 183, ProgramFile::Foreign),
        ] {
            let mut head = [0; 20];
            head[..4].copy_from_slice(b"\x7fELF");
            (head[4], head[18]) = (class, machine);
            assert_eq!(ProgramFile::of(&head), expected);
        }
        assert_eq!(
            ProgramFile::of(b"#! /bin/sh -e\n"),
            ProgramFile::Script(b"/bin/sh")
        );
        assert_eq!(ProgramFile::of(b""), ProgramFile::Native);
    }

    #[test]
    fn a_program_without_an_interpreter_is_static() {
        for (segments, expected) in [
            ([6, 3, 1], ProgramFile::Native),
            ([6, 4, 1], ProgramFile::Static),
        ] {
            let mut head = [0; HEAD_BYTES];
            head[..5].copy_from_slice(b"\x7fELF\x02");
            (head[18], head[32]) = (62, 64);
            for (index, kind) in segments.into_iter().enumerate() {
                head[64 + index * PROGRAM_HEADER_BYTES] = kind;
            }
            assert_eq!(ProgramFile::of(&head), expected);
        }
    }
}
