//! Reads and writes instrumented files: copies of a binary that carry a plan of patches.
//!
//! `kymo instrument` leaves the code unchanged, so without Kymo the copy runs as before. A value in
//! the ELF header's `e_flags` tells the agent, Kymo's library in the profiled process, to have the
//! file patched when it loads. The plan is in the added section `.kymo`, which is never loaded:
//!
//! ```text
//! the selection, as one line of JSON
//! the planner's version, and a line feed
//! the plan in postcard's encoding, and then its CRC-32
//! ```

use std::io::{self, Write};
use std::ops::Range;

use kymo_abi::handshake::{ELF_FLAGS, INSTRUMENTED};
use kymo_symbols::Binary;

use crate::plan::Plan;
use crate::selection::Selection;

/// The version of the planner. It changes with the planner's source code, and so whenever plans may.
pub const PLANNER_VERSION: &str = env!("KYMO_PLANNER");

const SECTION: &str = ".kymo";

/// The size of the file's header, and also of a section's.
const HEADER_BYTES: usize = 64;
// Fields of the file's header.
const E_SHOFF: Range<usize> = 40..48;
const E_SHNUM: Range<usize> = 60..62;
const E_SHSTRNDX: Range<usize> = 62..64;
// Fields of a section's header.
const SH_NAME: Range<usize> = 0..4;
const SH_TYPE: Range<usize> = 4..8;
const SH_OFFSET: Range<usize> = 24..32;
const SH_SIZE: Range<usize> = 32..40;
const SH_ADDRALIGN: Range<usize> = 48..56;
const SHT_PROGBITS: usize = 1;
/// A file with this many sections or more keeps their number outside its header.
const SHN_LORESERVE: usize = 0xff00;

/// Whether the ELF header of `file` marks it as instrumented.
pub fn is_instrumented(file: &[u8]) -> bool {
    file.get(ELF_FLAGS) == Some(&INSTRUMENTED)
}

/// Returns the selection that `binary` carries, and the rest of the section for [`read_plan`].
pub fn read_selection<'a>(binary: &Binary<'a>) -> Option<(Selection, &'a [u8])> {
    let section = binary.contents(SECTION)?;
    let line_end = section.iter().position(|byte| *byte == b'\n')?;
    let selection = serde_json::from_slice(&section[..line_end]).ok()?;
    Some((selection, &section[line_end + 1..]))
}

/// Decodes the plan that follows the selection, unless it is damaged or from another planner.
pub fn read_plan(rest: &[u8]) -> Option<Plan> {
    let rest = rest
        .strip_prefix(PLANNER_VERSION.as_bytes())?
        .strip_prefix(b"\n")?;
    let (plan, checksum) = rest.split_last_chunk()?;
    if crc32fast::hash(plan).to_le_bytes() != *checksum {
        return None;
    }
    postcard::from_bytes(plan).ok()
}

/// Writes a copy of the ELF file `original` that carries `selection` and `plan`.
pub fn write(
    original: &[u8],
    selection: &Selection,
    plan: &Plan,
    out: &mut impl Write,
) -> io::Result<()> {
    let section = format!("{}\n{PLANNER_VERSION}\n", selection.to_json()).into_bytes();
    let plan_start = section.len();
    let mut section = postcard::to_extend(plan, section).map_err(io::Error::other)?;
    section.extend(crc32fast::hash(&section[plan_start..]).to_le_bytes());

    let headers = NewHeaders::for_added_section(original, section.len())
        .ok_or_else(|| io::Error::other("the input's section table cannot take another entry"))?;
    out.write_all(&headers.file_header)?;
    out.write_all(&original[HEADER_BYTES..])?;
    out.write_all(&section)?;
    out.write_all(&headers.names_and_table)
}

/// The headers of a file that has one more section, right after its former end.
struct NewHeaders {
    file_header: [u8; HEADER_BYTES],
    /// What follows the added section: new copies of the sections' names and of their table.
    names_and_table: Vec<u8>,
}

impl NewHeaders {
    /// Returns `None` if the section table of `file` is missing, damaged or full.
    fn for_added_section(file: &[u8], section_bytes: usize) -> Option<Self> {
        let mut file_header = *file.first_chunk::<HEADER_BYTES>()?;
        let count = get(&file_header, E_SHNUM);
        if count == 0 || count + 1 >= SHN_LORESERVE {
            return None;
        }
        let (table, _) = file
            .get(get(&file_header, E_SHOFF)..)?
            .as_chunks::<HEADER_BYTES>();
        let mut table = table.get(..count)?.to_vec();
        let names_header = table.get_mut(get(&file_header, E_SHSTRNDX))?;
        let names = file.get(get(names_header, SH_OFFSET)..)?;
        let mut names = names.get(..get(names_header, SH_SIZE))?.to_vec();

        let mut added = [0; HEADER_BYTES];
        set(&mut added, SH_NAME, names.len());
        set(&mut added, SH_TYPE, SHT_PROGBITS);
        set(&mut added, SH_OFFSET, file.len());
        set(&mut added, SH_SIZE, section_bytes);
        set(&mut added, SH_ADDRALIGN, 1);
        names.extend(SECTION.as_bytes());
        names.push(0);
        let names_offset = file.len() + section_bytes;
        set(names_header, SH_OFFSET, names_offset);
        set(names_header, SH_SIZE, names.len());
        table.push(added);

        let table_offset = (names_offset + names.len()).next_multiple_of(8);
        let mut names_and_table = names;
        names_and_table.resize(table_offset - names_offset, 0);
        names_and_table.extend(table.as_flattened());
        set(&mut file_header, E_SHOFF, table_offset);
        set(&mut file_header, E_SHNUM, table.len());
        file_header[ELF_FLAGS].copy_from_slice(&INSTRUMENTED);
        Some(Self {
            file_header,
            names_and_table,
        })
    }
}

/// Reads a little-endian field of a header.
fn get(header: &[u8], field: Range<usize>) -> usize {
    let mut bytes = [0; 8];
    bytes[..field.len()].copy_from_slice(&header[field]);
    usize::from_le_bytes(bytes)
}

/// Writes a little-endian field of a header.
fn set(header: &mut [u8], field: Range<usize>, value: usize) {
    let length = field.len();
    header[field].copy_from_slice(&value.to_le_bytes()[..length]);
}
