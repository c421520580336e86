//! Reads `_Py_DebugOffsets`, the table in which CPython 3.13 and later tell debuggers where the fields
//! of their structures lie. It is at the start of `_PyRuntime`.
//!
//! The table has a group of offsets for each structure, with no names, and each version has inserted
//! entries and groups. The order of the groups and of their first entries has stayed. So each group is
//! found by how its entries relate to each other, which a later version is likely to keep too. If one
//! is not found, the interpreter counts as unknown.

use super::layout::Layout;

/// How many words are searched. The table of 3.15 has 110.
pub const DEBUG_OFFSETS_WORDS: usize = 256;

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");

/// The entries that have not been read yet.
struct Entries<'a>(&'a [u64]);

impl Entries<'_> {
    /// Returns the next `N` entries in a row that `fits` accepts, and goes on after them.
    fn find<const N: usize>(
        &mut self,
        fits: impl Fn([u32; N]) -> bool,
    ) -> Result<[u32; N], UnknownTable> {
        loop {
            let (row, after) = self
                .0
                .split_first_chunk::<N>()
                .ok_or(UnknownTable::GroupMissing)?;
            // No structure comes near this size, so the sums in `fits` cannot overflow.
            let row = row.map(|entry| entry.min(1 << 30) as u32);
            if fits(row) {
                self.0 = after;
                return Ok(row);
            }
            self.0 = self.0.get(1..).unwrap_or_default();
        }
    }

    /// Returns the next `N` entries, whatever they are.
    fn next<const N: usize>(&mut self) -> Result<[u32; N], UnknownTable> {
        self.find(|_| true)
    }
}

/// Why a table of offsets cannot be used.
enum UnknownTable {
    /// No row of entries looks like a group that is needed.
    GroupMissing,
    /// A field would lie outside the fixed part of its structure.
    FieldOutOfPlace,
}

impl Layout {
    /// Reads the table from its first `words`, unless it lacks a group that Kymo needs.
    pub(super) fn from_debug_offsets(words: &[u64]) -> Option<Self> {
        let [COOKIE, version, free_threaded, ref rest @ ..] = *words else {
            return None;
        };
        let mut layout = Self {
            minor: (version >> 16) as u8,
            is_free_threaded: free_threaded != 0,
            ..Self::default()
        };
        let mut entries = Entries(rest);
        layout.read_threads(&mut entries).ok()?;
        layout.read_frame(&mut entries).ok()?;
        layout.read_code(&mut entries).ok()?;
        layout.read_objects(&mut entries).ok()?;
        Some(layout)
    }

    fn read_threads(&mut self, entries: &mut Entries) -> Result<(), UnknownTable> {
        let [_size, _finalizing, interpreters] = entries.next()?;
        let [_size, _id, next, threads] = entries.next()?;
        self.runtime_interpreters = interpreters;
        self.interpreter_next = next;
        self.interpreter_threads = threads;
        // A thread's state begins with `prev`, `next` and `interp`.
        [_, _, _, self.state_frame] = entries.find(|row| matches!(row, [0, 8, 16, _]))?;
        [self.state_thread, _, _, _] = entries.find(|[id, native_id, data_stack, status]| {
            native_id == id + 8 && data_stack > native_id && status < id
        })?;
        Ok(())
    }

    fn read_frame(&mut self, entries: &mut Entries) -> Result<(), UnknownTable> {
        [
            _,
            self.frame_previous,
            self.frame_code,
            self.frame_position,
            self.frame_locals,
            self.frame_owner,
        ] = entries.find(|[size, previous, code, position, locals, owner]| {
            size == locals + 8
                && previous.max(code) < position
                && position < owner
                && owner < locals
        })?;
        if self.has_bytecode_copies() {
            [_, self.frame_copy] = entries.next()?;
        }
        if self.frame_copy >= self.frame_locals {
            return Err(UnknownTable::FieldOutOfPlace);
        }
        Ok(())
    }

    fn read_code(&mut self, entries: &mut Entries) -> Result<(), UnknownTable> {
        [self.code_file, _, self.code_name, self.code_lines] =
            entries.find(|[file, name, qualified_name, lines]| {
                name == file + 8 && qualified_name == name + 8 && lines > qualified_name
            })?;
        [
            self.code_first_line,
            self.code_arguments,
            self.code_variables,
            _,
            self.code_bytecode,
        ] = entries.next()?;
        if self.has_bytecode_copies() {
            [self.code_copies] = entries.next()?;
        }
        let fields = [
            self.code_lines,
            self.code_first_line,
            self.code_arguments,
            self.code_variables,
            self.code_copies,
        ];
        if fields.iter().any(|offset| *offset >= self.code_bytecode) {
            return Err(UnknownTable::FieldOutOfPlace);
        }
        Ok(())
    }

    fn read_objects(&mut self, entries: &mut Entries) -> Result<(), UnknownTable> {
        let [header, _] =
            entries.find(|[size, object_type]| size >= 16 && object_type + 8 == size)?;
        // A string has its length, its hash and its state after the header. Its full size is beyond
        // that of an ASCII one, which tells this group from those of a tuple and a list in a row.
        [_, _, _, self.ascii_text] = entries.find(|[size, state, length, text]| {
            length == header && state == header + 16 && state < text && text < size
        })?;
        // These two are not published. They follow a length and a pointer, and a length.
        self.wide_text = self.ascii_text + 16;
        self.code_constants = header + 8;
        self.header_end = header;
        Ok(())
    }

    fn has_bytecode_copies(&self) -> bool {
        self.is_free_threaded && self.minor >= 14
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    /// The groups of 3.14 without the GIL, as far as that of strings.
    const GROUPS: [&[u64]; 9] = [
        &[362_368, 784, 808],
        &[
            246_720, 7280, 7272, 7344, 7360, 7408, 7712, 7696, 7704, 16, 7808, 0, 7832, 7824, 8024,
            17628,
        ],
        &[832, 0, 8, 16, 72, 152, 160, 232, 32],
        &[88, 8, 0, 56, 80, 78, 64, 72],
        &[240, 128, 136, 144, 152, 84, 68, 112, 120, 232, 224],
        &[32, 24],
        &[432, 40, 104, 184],
        &[
            56, 48, 32, 56, 40, 32, 216, 40, 56, 48, 64, 48, 56, 40, 32, 48, 32, 40, 56, 32, 48,
        ],
        &[80, 48, 32, 56],
    ];

    fn read(groups: &[&[u64]]) -> Option<Layout> {
        Layout::from_debug_offsets(&[&[COOKIE, 0x030e_07f0, 1], &groups.concat()[..]].concat())
    }

    #[test]
    fn the_offsets_are_those_of_the_headers() {
        let layout = read(&GROUPS).unwrap();
        assert_eq!((layout.state_frame(), layout.state_thread()), (72, 152));
        assert_eq!((layout.frame_owner(), layout.frame_copy()), (78, 72));
        assert_eq!(
            (
                layout.code_name(),
                layout.code_copies(),
                layout.code_constants()
            ),
            (144, 224, 40)
        );
        assert_eq!(
            (
                layout.object_type(),
                layout.ascii_text(),
                layout.wide_text()
            ),
            (24, 56, 72)
        );
    }

    #[test]
    fn a_later_version_may_add_entries_after_any_group_but_the_first() {
        for position in 2..GROUPS.len() {
            let mut groups = GROUPS.to_vec();
            groups.insert(position, &[96, 304, 0]);
            assert_eq!(read(&groups), read(&GROUPS), "{position}");
        }
    }

    #[test]
    fn a_table_that_lacks_a_needed_group_is_refused() {
        for position in [2, 3, 4, 8] {
            let mut groups = GROUPS.to_vec();
            groups.remove(position);
            assert_eq!(read(&groups), None, "{position}");
        }
    }
}
