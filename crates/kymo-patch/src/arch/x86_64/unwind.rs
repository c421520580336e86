//! Writes the unwind tables of trampolines, so that `backtrace` works from a signal handler.
//!
//! A trampoline is described as a signal frame that interrupted the instruction that it stands
//! for. The unwinder then goes on with the binary's own tables, which need not be understood here.
//!
//! The tables are an `.eh_frame`, with one common entry (CIE) and an entry (FDE) for each
//! trampoline, and its index, `.eh_frame_hdr`. A *position* is an offset in the trampolines' area.

// DWARF's numbers for registers.
const RSP: u8 = 7;
const RIP: u8 = 16;
// Call frame instructions.
const DW_CFA_ADVANCE_LOC: u8 = 0x40;
const DW_CFA_ADVANCE_LOC2: u8 = 0x03;
const DW_CFA_DEF_CFA: u8 = 0x0c;
const DW_CFA_DEF_CFA_OFFSET: u8 = 0x0e;
const DW_CFA_VAL_EXPRESSION: u8 = 0x16;
// Operations of expressions.
const DW_OP_CONST8U: u8 = 0x0e;
const DW_OP_LIT8: u8 = 0x38;
const DW_OP_MINUS: u8 = 0x1c;
// Encodings of 32-bit numbers: plain, counted from their own address, and from the index's.
const UDATA4: u8 = 0x03;
const PCREL_SDATA4: u8 = 0x1b;
const DATAREL_SDATA4: u8 = 0x3b;
// The types and flags of program headers.
const PT_LOAD: u32 = 1;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_R: u32 = 4;
const PF_X: u32 = 1;
// The offsets of the fields of an FDE, after its length.
const FDE_CIE_POINTER: usize = 4;
const FDE_CODE_START: usize = 8;
const FDE_CODE_LENGTH: usize = 12;
/// The fields of an FDE end with one byte, for the length of its augmentation data.
const FDE_HEADER_BYTES: usize = 17;

/// The size of the two ELF program headers at the start of the area.
pub const PROGRAM_HEADERS_BYTES: usize = 2 * 56;

/// Collects the unwind information of trampolines while they are written, in order of position.
pub struct UnwindWriter {
    eh_frame: Vec<u8>,
    trampolines: Vec<Trampoline>,
    /// The position that the current entry has described the code up to.
    position: usize,
}

#[derive(Clone, Copy)]
struct Trampoline {
    position: usize,
    /// The offset of the trampoline's entry in `.eh_frame`.
    entry: usize,
}

impl UnwindWriter {
    pub fn new() -> Self {
        // The common entry starts with its length, and the id zero.
        let mut cie = vec![0; 8];
        // Version 1. The augmentation says that an encoding follows, and that these are signal frames.
        cie.extend(b"\x01zRS\0");
        // Code alignment 1, data alignment -8, the return address's column, and that encoding.
        cie.extend([1, 0x78, RIP, 1, PCREL_SDATA4]);
        // libgcc tells frames apart by their CFA, so ours is 8 above the stack pointer it restores.
        cie.extend([DW_CFA_DEF_CFA, RSP, 8]);
        cie.extend([DW_CFA_VAL_EXPRESSION, RSP, 2, DW_OP_LIT8, DW_OP_MINUS]);
        let mut writer = Self {
            eh_frame: cie,
            trampolines: Vec::new(),
            position: 0,
        };
        writer.close_entry(0);
        writer
    }

    pub fn begin_trampoline(&mut self, position: usize) {
        let entry = self.eh_frame.len();
        self.trampolines.push(Trampoline { position, entry });
        self.position = position;
        self.eh_frame.resize(entry + FDE_HEADER_BYTES, 0);
        // The pointer is the distance back to the common entry, which is at offset zero.
        let pointer = entry + FDE_CIE_POINTER;
        set_u32(&mut self.eh_frame, pointer, pointer);
    }

    /// Says that from `position` on, the program is about to run its instruction at `address`.
    pub fn set_interrupted_pc(&mut self, position: usize, address: u64) {
        self.advance_to(position);
        // The expression has nine bytes: the operation and its constant.
        self.eh_frame
            .extend([DW_CFA_VAL_EXPRESSION, RIP, 9, DW_OP_CONST8U]);
        self.eh_frame.extend(address.to_le_bytes());
    }

    /// Says that from `position` on, the stack pointer is `bytes` below the program's.
    pub fn set_stack_depth(&mut self, position: usize, bytes: i32) {
        self.advance_to(position);
        let cfa_offset = bytes + 8;
        let as_leb128 = [cfa_offset as u8 | 0x80, (cfa_offset >> 7) as u8];
        self.eh_frame.push(DW_CFA_DEF_CFA_OFFSET);
        self.eh_frame.extend(as_leb128);
    }

    pub fn end_trampoline(&mut self, end: usize) {
        if let Some(&Trampoline { position, entry }) = self.trampolines.last() {
            set_u32(&mut self.eh_frame, entry + FDE_CODE_LENGTH, end - position);
            self.close_entry(entry);
        }
    }

    /// Appends `.eh_frame` and `.eh_frame_hdr` to `area`, and fills in its program headers. Returns
    /// the position of `.eh_frame_hdr`.
    pub fn append_to(self, area: &mut Vec<u8>) -> usize {
        let eh_frame = area.len().next_multiple_of(8);
        area.resize(eh_frame, 0);
        area.extend(&self.eh_frame);
        // An entry of length zero ends the table.
        area.extend([0; 8]);
        for trampoline in &self.trampolines {
            let field = eh_frame + trampoline.entry + FDE_CODE_START;
            set_u32(area, field, trampoline.position.wrapping_sub(field));
        }

        let index = area.len();
        // The version, and the encodings of the table's address, of the count and of the rows.
        area.extend([1, PCREL_SDATA4, UDATA4, DATAREL_SDATA4]);
        let mut push_u32 = |value: usize| area.extend((value as u32).to_le_bytes());
        push_u32(eh_frame.wrapping_sub(index + 4));
        push_u32(self.trampolines.len());
        for trampoline in &self.trampolines {
            push_u32(trampoline.position.wrapping_sub(index));
            push_u32((eh_frame + trampoline.entry).wrapping_sub(index));
        }

        let headers = [
            program_header(PT_LOAD, PF_R | PF_X, 0..area.len(), 4096),
            program_header(PT_GNU_EH_FRAME, PF_R, index..area.len(), 4),
        ];
        area[..PROGRAM_HEADERS_BYTES].copy_from_slice(&headers.concat());
        index
    }

    fn advance_to(&mut self, position: usize) {
        let distance = position - self.position;
        self.position = position;
        match distance {
            0 => {}
            1..64 => self.eh_frame.push(DW_CFA_ADVANCE_LOC | distance as u8),
            _ => {
                self.eh_frame.push(DW_CFA_ADVANCE_LOC2);
                self.eh_frame.extend((distance as u16).to_le_bytes());
            }
        }
    }

    /// Pads the last entry, which starts at `entry`, and sets its length. That excludes its own field.
    fn close_entry(&mut self, entry: usize) {
        let end = self.eh_frame.len().next_multiple_of(8);
        self.eh_frame.resize(end, 0);
        set_u32(&mut self.eh_frame, entry, end - entry - 4);
    }
}

fn set_u32(bytes: &mut [u8], offset: usize, value: usize) {
    bytes[offset..offset + 4].copy_from_slice(&(value as u32).to_le_bytes());
}

/// An `Elf64_Phdr` for a segment at these `positions`, which serve as offsets and as addresses.
fn program_header(kind: u32, flags: u32, positions: std::ops::Range<usize>, align: u64) -> Vec<u8> {
    let start = positions.start as u64;
    let size = positions.len() as u64;
    let mut header = [kind.to_le_bytes(), flags.to_le_bytes()].concat();
    for field in [start, start, start, size, size, align] {
        header.extend(field.to_le_bytes());
    }
    header
}
