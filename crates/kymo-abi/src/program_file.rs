//! Whether a program can load the agent, by the first bytes of its file. The loader of a 32-bit
//! program would print an error about a 64-bit library in `LD_PRELOAD`.

/// How much of a file the kernel reads to find its interpreter.
pub const HEAD_BYTES: usize = 256;
/// The kernel follows this many scripts, each the interpreter of the one before.
pub const MAX_SCRIPTS: usize = 5;

const CLASS_64: u8 = 2;
const MACHINE_X86_64: [u8; 2] = 62u16.to_le_bytes();

/// What a file is to `exec`.
#[derive(Debug, PartialEq, Eq)]
pub enum ProgramFile<'a> {
    /// An ELF file for another word size or another processor.
    Foreign,
    /// A script, with the path of its interpreter.
    Script(&'a [u8]),
    /// Anything else, which is taken to run as an x86-64 program.
    Native,
}

impl<'a> ProgramFile<'a> {
    /// Judges a file by its first [`HEAD_BYTES`].
    pub fn of(head: &'a [u8]) -> Self {
        if let Some(line) = head.strip_prefix(b"#!") {
            let mut words = line.trim_ascii_start().split(|byte| b" \t\n\0".contains(byte));
            return Self::Script(words.next().unwrap_or_default());
        }
        let is_native = head.get(4) == Some(&CLASS_64) && head.get(18..20) == Some(&MACHINE_X86_64);
        if head.starts_with(b"\x7fELF") && !is_native { Self::Foreign } else { Self::Native }
    }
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
        assert_eq!(ProgramFile::of(b"#! /bin/sh -e\n"), ProgramFile::Script(b"/bin/sh"));
        assert_eq!(ProgramFile::of(b""), ProgramFile::Native);
    }
}
