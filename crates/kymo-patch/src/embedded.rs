//! Files that carry their plan. Their code is unchanged, so without Kymo they run as before.
//!
//! The header's `e_flags` tell the agent to offer the file. The section `.kymo` is never loaded:
//!
//! ```text
//! the selection, as one line of JSON
//! the planner's name, and a line feed
//! the plan, and then its CRC-32
//! ```

use std::io::{self, Write};
use std::ops::Range;

use kymo_abi::handshake::{ELF_FLAGS, INSTRUMENTED};

use crate::{PLANNER, Plan, Refusal, Selection, Subject};

const SECTION: &str = ".kymo";

// Fields of the file's header.
const TABLE_OFFSET: Range<usize> = 40..48;
const SECTION_COUNT: Range<usize> = 60..62;
const NAMES_INDEX: Range<usize> = 62..64;
const HEADER_BYTES: usize = 64;
// Fields of a section's header.
const NAME: Range<usize> = 0..4;
const TYPE: Range<usize> = 4..8;
const OFFSET: Range<usize> = 24..32;
const SIZE: Range<usize> = 32..40;
const ALIGNMENT: Range<usize> = 48..56;
const PROGBITS: usize = 1;

fn get(header: &[u8], field: Range<usize>) -> usize {
    header[field]
        .iter()
        .rev()
        .fold(0, |value, byte| value << 8 | usize::from(*byte))
}

fn set(header: &mut [u8], field: Range<usize>, value: usize) {
    let length = field.len();
    header[field].copy_from_slice(&value.to_le_bytes()[..length]);
}

impl Subject {
    /// Whether `kymo instrument` wrote it.
    pub fn is_instrumented(&self) -> bool {
        self.file.bytes().get(ELF_FLAGS) == Some(&INSTRUMENTED)
    }

    /// The selection that an instrumented file carries, and the bytes after it.
    pub fn carried_selection(&self) -> Result<(Selection, &[u8]), Refusal> {
        let section = self
            .binary()?
            .contents(SECTION)
            .ok_or(Refusal::DamagedPlan)?;
        let end = section
            .iter()
            .position(|byte| *byte == b'\n')
            .ok_or(Refusal::DamagedPlan)?;
        let selection =
            serde_json::from_slice(&section[..end]).map_err(|_| Refusal::DamagedPlan)?;
        Ok((selection, &section[end + 1..]))
    }

    /// The plan of an instrumented file. It is made anew if another version of Kymo wrote the file.
    pub fn carried_plan(&self) -> Result<Plan, Refusal> {
        let (selection, rest) = self.carried_selection()?;
        let stored = || {
            let rest = rest.strip_prefix(PLANNER.as_bytes())?.strip_prefix(b"\n")?;
            let (plan, sum) = rest.split_last_chunk()?;
            (crc32fast::hash(plan).to_le_bytes() == *sum)
                .then(|| postcard::from_bytes(plan).ok())?
        };
        stored().map_or_else(|| self.plan(&selection), Ok)
    }

    /// Writes a copy that carries `plan`, which was made for it from `selection`.
    pub fn write_with(
        &self,
        selection: &Selection,
        plan: &Plan,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let section = format!("{}\n{PLANNER}\n", selection.to_json()).into_bytes();
        let start = section.len();
        let mut section = postcard::to_extend(plan, section).map_err(io::Error::other)?;
        section.extend(crc32fast::hash(&section[start..]).to_le_bytes());

        let bytes = self.file.bytes();
        let (header, tail) = with_section(bytes, section.len()).ok_or_else(|| {
            io::Error::other("the input's section table cannot take another entry")
        })?;
        [&header, &bytes[HEADER_BYTES..], &section, &tail]
            .into_iter()
            .try_for_each(|it| out.write_all(it))
    }
}

/// For a section of `length` bytes at the end of `file`: the new header, and the new names and
/// table that follow the section.
fn with_section(file: &[u8], length: usize) -> Option<([u8; HEADER_BYTES], Vec<u8>)> {
    let mut header = *file.first_chunk::<HEADER_BYTES>()?;
    let count = Some(get(&header, SECTION_COUNT)).filter(|it| (1..0xfeff).contains(it))?;
    let table = file
        .get(get(&header, TABLE_OFFSET)..)?
        .as_chunks::<HEADER_BYTES>()
        .0;
    let mut table = table.get(..count)?.to_vec();
    let names = table.get_mut(get(&header, NAMES_INDEX))?;
    let mut tail = file
        .get(get(names, OFFSET)..)?
        .get(..get(names, SIZE))?
        .to_vec();

    let mut added = [0; HEADER_BYTES];
    for (field, value) in [
        (NAME, tail.len()),
        (TYPE, PROGBITS),
        (OFFSET, file.len()),
        (SIZE, length),
        (ALIGNMENT, 1),
    ] {
        set(&mut added, field, value);
    }
    tail.extend(SECTION.bytes().chain([0]));
    let tail_offset = file.len() + length;
    set(names, OFFSET, tail_offset);
    set(names, SIZE, tail.len());

    let table_offset = (tail_offset + tail.len()).next_multiple_of(8);
    tail.resize(table_offset - tail_offset, 0);
    tail.extend(table.iter().chain([&added]).flatten());
    set(&mut header, TABLE_OFFSET, table_offset);
    set(&mut header, SECTION_COUNT, count + 1);
    header[ELF_FLAGS].copy_from_slice(&INSTRUMENTED);
    Some((header, tail))
}
