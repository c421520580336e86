//! Unwind tables for trampolines, so that `backtrace` works from a signal handler.
//!
//! A trampoline is described as a signal frame that interrupted the instruction that it stands
//! for. The unwinder then goes on with the binary's own tables, which need not be understood here.

const RSP: u8 = 7;
const RIP: u8 = 16;
const ADVANCE: u8 = 0x40;
const ADVANCE_TWO_BYTES: u8 = 0x03;
const DEF_CFA: u8 = 0x0c;
const DEF_CFA_OFFSET: u8 = 0x0e;
const VAL_EXPRESSION: u8 = 0x16;
const OP_CONST8U: u8 = 0x0e;
const OP_LIT8: u8 = 0x38;
const OP_MINUS: u8 = 0x1c;
const UDATA4: u8 = 0x03;
const PCREL_SDATA4: u8 = 0x1b;
const DATAREL_SDATA4: u8 = 0x3b;
const PT_LOAD: u64 = 1;
const PT_GNU_EH_FRAME: u64 = 0x6474_e550;
const READ: u64 = 4 << 32;
const EXECUTE: u64 = 1 << 32;

/// The two ELF program headers at the start of the area.
pub const HEADERS_BYTES: usize = 2 * 56;

/// Positions are offsets in the area.
pub struct Tables {
    frames: Vec<u8>,
    /// For each trampoline, its position and the offset of its entry in `frames`.
    index: Vec<(usize, usize)>,
    position: usize,
}

impl Tables {
    pub fn new() -> Self {
        let mut tables = Self {
            frames: vec![0; 8],
            index: Vec::new(),
            position: 0,
        };
        // Version, augmentation, code and data alignment, return column, pointer encoding.
        tables
            .frames
            .extend([1, b'z', b'R', b'S', 0, 1, 0x78, RIP, 1, PCREL_SDATA4]);
        // libgcc tells frames apart by their CFA, so ours is 8 above the stack pointer it restores.
        tables
            .frames
            .extend([DEF_CFA, RSP, 8, VAL_EXPRESSION, RSP, 2, OP_LIT8, OP_MINUS]);
        tables.close_entry(0);
        tables
    }

    pub fn begin(&mut self, position: usize) {
        let entry = self.frames.len();
        self.index.push((position, entry));
        self.position = position;
        // Length, distance to the common entry, code start and length, augmentation length.
        self.frames.extend(
            [0, entry as u32 + 4, 0, 0]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        self.frames.push(0);
    }

    /// From `position` on, the program is about to run the instruction at `address`.
    pub fn stands_for(&mut self, position: usize, address: u64) {
        self.advance(position);
        self.frames.extend([VAL_EXPRESSION, RIP, 9, OP_CONST8U]);
        self.frames.extend(address.to_le_bytes());
    }

    /// From `position` on, the stack pointer is `bytes` below the program's.
    pub fn depth(&mut self, position: usize, bytes: i32) {
        self.advance(position);
        let offset = bytes + 8;
        self.frames
            .extend([DEF_CFA_OFFSET, offset as u8 | 0x80, (offset >> 7) as u8]);
    }

    pub fn end(&mut self, position: usize) {
        if let Some(&(start, entry)) = self.index.last() {
            self.set(entry + 12, position - start);
            self.close_entry(entry);
        }
    }

    /// Appends `.eh_frame` and `.eh_frame_hdr`, fills in the headers, and returns where the
    /// second one starts.
    pub fn append_to(mut self, area: &mut Vec<u8>) -> usize {
        let frames = area.len().next_multiple_of(8);
        for (position, entry) in self.index.clone() {
            self.set(entry + 8, position.wrapping_sub(frames + entry + 8));
        }
        area.resize(frames, 0);
        area.extend(&self.frames);
        area.extend([0; 8]);

        let index = area.len();
        area.extend([1, PCREL_SDATA4, UDATA4, DATAREL_SDATA4]);
        let rows = self
            .index
            .iter()
            .flat_map(|(position, entry)| [*position, frames + entry]);
        let head = [frames.wrapping_sub(index + 4), self.index.len()];
        for word in head
            .into_iter()
            .chain(rows.map(|offset| offset.wrapping_sub(index)))
        {
            area.extend((word as u32).to_le_bytes());
        }

        let (at, all) = (index as u64, area.len() as u64);
        let headers = [
            [PT_LOAD | READ | EXECUTE, 0, 0, 0, all, all, 4096],
            [PT_GNU_EH_FRAME | READ, at, at, at, all - at, all - at, 4],
        ];
        let headers = headers.map(|header| header.map(u64::to_le_bytes));
        area[..HEADERS_BYTES].copy_from_slice(headers.as_flattened().as_flattened());
        index
    }

    fn advance(&mut self, position: usize) {
        match position - std::mem::replace(&mut self.position, position) {
            0 => {}
            bytes @ ..64 => self.frames.push(ADVANCE | bytes as u8),
            bytes => self
                .frames
                .extend([ADVANCE_TWO_BYTES, bytes as u8, (bytes >> 8) as u8]),
        }
    }

    fn close_entry(&mut self, entry: usize) {
        self.frames.resize(self.frames.len().next_multiple_of(8), 0);
        self.set(entry, self.frames.len() - entry - 4);
    }

    fn set(&mut self, offset: usize, value: usize) {
        self.frames[offset..offset + 4].copy_from_slice(&(value as u32).to_le_bytes());
    }
}
