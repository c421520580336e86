//! Reads the unwind rules that link one x86-64 frame to its caller's, from `.eh_frame`.
//!
//! The agent cannot use gimli for this, as nothing that it links may be able to panic.

/// DWARF's number of the frame pointer.
pub const RBP: u64 = 6;
/// DWARF's number of the stack pointer.
pub const RSP: u64 = 7;
const RETURN_ADDRESS: u64 = 16;
/// The encoding of the index's table that linkers write: 32 signed bits, from the index's start.
const TABLE_ENCODING: u8 = 0x3b;
const MAX_REMEMBERED: usize = 4;

/// How to find the canonical frame address, which is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cfa<'a> {
    /// A register, by DWARF's number, plus an offset.
    Offset(u64, i64),
    /// The value of a DWARF expression.
    Expression(&'a [u8]),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved<'a> {
    /// No rule mentions the register.
    Unmentioned,
    /// The value is lost.
    Undefined,
    /// The caller's value is still in the register.
    SameValue,
    /// At this offset from the canonical frame address.
    Offset(i64),
    /// At the address that a DWARF expression gives.
    Expression(&'a [u8]),
    /// Any other kind of rule.
    Other,
}

/// The rules that hold at one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// The rule for the canonical frame address.
    pub cfa: Cfa<'a>,
    /// The rule for the frame pointer.
    pub rbp: Saved<'a>,
    /// The rule for the return address.
    pub return_address: Saved<'a>,
    /// Whether the frame is that of a signal.
    pub is_signal_frame: bool,
}

/// Bytes that are being read, with the address of the next one.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    /// The bytes that are left.
    pub bytes: &'a [u8],
    /// Where they lie, for values that are relative to their own place.
    pub address: u64,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<Self> {
        let (bytes, rest) = self.bytes.split_at_checked(length)?;
        let taken = Self {
            bytes,
            address: self.address,
        };
        *self = Self {
            bytes: rest,
            address: self.address.wrapping_add(length as u64),
        };
        Some(taken)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.bytes.first_chunk().copied()
    }

    /// Reads one byte.
    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// Reads a LEB128 number, and returns its bits and how many there are.
    fn leb128(&mut self) -> Option<(u64, u32)> {
        let (mut value, mut bits) = (0, 0);
        loop {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f).checked_shl(bits)?;
            bits += 7;
            if byte & 0x80 == 0 {
                return Some((value, bits));
            }
        }
    }

    fn unsigned(&mut self) -> Option<u64> {
        Some(self.leb128()?.0)
    }

    /// Reads a signed LEB128 number.
    pub fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.leb128()?;
        let unused = 64u32.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }

    /// Reads bytes that follow their length.
    fn block(&mut self) -> Option<Self> {
        let length = self.unsigned()?;
        self.take(length as usize)
    }

    /// Reads a CIE or an FDE, after its length.
    fn entry(&mut self) -> Option<Self> {
        let length = u32::from_le_bytes(self.array()?);
        self.take(length as usize)
    }

    /// Reads a value in one of the `DW_EH_PE` encodings.
    fn pointer(&mut self, encoding: u8) -> Option<u64> {
        let base = match encoding & 0xf0 {
            0x00 => 0,
            0x10 => self.address,
            _ => return None,
        };
        let value = match encoding & 0x0f {
            0x00 | 0x04 | 0x0c => u64::from_le_bytes(self.array()?),
            0x01 => self.unsigned()?,
            0x02 => u16::from_le_bytes(self.array()?).into(),
            0x03 => u32::from_le_bytes(self.array()?).into(),
            0x09 => self.signed()? as u64,
            0x0a => i16::from_le_bytes(self.array()?) as u64,
            0x0b => i32::from_le_bytes(self.array()?) as u64,
            _ => return None,
        };
        Some(base.wrapping_add(value))
    }
}

/// Returns the rules at `pc`, unless there are none or they have an unusual form. `index` is the
/// address of `.eh_frame_hdr`, and `memory` gives the bytes from an address to its segment's end.
pub fn row_at<'a>(
    pc: u64,
    index: u64,
    memory: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<Row<'a>> {
    let cursor_at = |address| {
        Some(Cursor {
            bytes: memory(address)?,
            address,
        })
    };
    let mut fde = cursor_at(find_fde(cursor_at(index)?, pc)?)?.entry()?;
    let cie_address = fde
        .address
        .checked_sub(u32::from_le_bytes(fde.array()?).into())?;
    let cie = Cie::parse(cursor_at(cie_address)?.entry()?)?;
    let start = fde.pointer(cie.address_encoding)?;
    if pc.checked_sub(start)? >= fde.pointer(cie.address_encoding & 0x0f)? {
        return None;
    }
    if cie.has_augmentation {
        fde.block()?;
    }
    let (rbp, return_address) = (Saved::Unmentioned, Saved::Unmentioned);
    let empty = Row {
        cfa: Cfa::Offset(0, 0),
        rbp,
        return_address,
        is_signal_frame: cie.is_signal_frame,
    };
    let initial = cie.run(cie.instructions, empty, u64::MAX)?;
    cie.run(fde, initial, pc - start)
}

/// The address of the last FDE that starts at or before `pc`.
fn find_fde(mut index: Cursor, pc: u64) -> Option<u64> {
    let base = index.address;
    let [1, section_encoding, count_encoding, TABLE_ENCODING] = index.array()? else {
        return None;
    };
    index.pointer(section_encoding)?;
    let count = index.pointer(count_encoding)? as usize;
    let table = index
        .bytes
        .as_chunks::<4>()
        .0
        .as_chunks::<2>()
        .0
        .get(..count)?;
    let address = |offset: &[u8; 4]| base.wrapping_add_signed(i32::from_le_bytes(*offset).into());
    let after = table.partition_point(|[start, _]| address(start) <= pc);
    let [_, fde] = table.get(after.checked_sub(1)?)?;
    Some(address(fde))
}

/// What the FDEs of many functions have in common.
struct Cie<'a> {
    code_factor: u64,
    data_factor: i64,
    address_encoding: u8,
    has_augmentation: bool,
    is_signal_frame: bool,
    instructions: Cursor<'a>,
}

impl<'a> Cie<'a> {
    fn parse(mut entry: Cursor<'a>) -> Option<Self> {
        let [0, 0, 0, 0, 1 | 3] = entry.array()? else {
            return None;
        };
        let letter_count = entry.bytes.iter().position(|byte| *byte == 0)?;
        let letters = entry.take(letter_count)?.bytes;
        entry.byte()?;
        let (code_factor, data_factor) = (entry.unsigned()?, entry.signed()?);
        if entry.unsigned()? != RETURN_ADDRESS {
            return None;
        }
        let has_augmentation = letters.first() == Some(&b'z');
        let mut data = if has_augmentation {
            entry.block()?
        } else {
            entry.take(0)?
        };
        let (mut address_encoding, mut is_signal_frame) = (0, false);
        for letter in letters {
            match letter {
                b'z' => {}
                b'R' => address_encoding = data.byte()?,
                b'S' => is_signal_frame = true,
                b'L' => _ = data.byte()?,
                b'P' => {
                    let encoding = data.byte()?;
                    data.pointer(encoding & 0x0f)?;
                }
                _ => return None,
            }
        }
        let instructions = entry;
        Some(Self {
            code_factor,
            data_factor,
            address_encoding,
            has_augmentation,
            is_signal_frame,
            instructions,
        })
    }

    /// Runs `DW_CFA` instructions on `initial`, as far as they concern `offset` in the function.
    fn run(&self, mut code: Cursor<'a>, initial: Row<'a>, offset: u64) -> Option<Row<'a>> {
        let (mut row, mut position) = (initial, 0u64);
        let (mut remembered, mut depth) = ([initial; MAX_REMEMBERED], 0usize);
        let scaled = |units: i64| units.wrapping_mul(self.data_factor);
        while let Some(opcode) = code.byte() {
            let (low_bits, mut advance) = (u64::from(opcode & 0x3f), 0);
            match opcode {
                // advance_loc, in its four sizes
                0x40..=0x7f => advance = low_bits,
                0x02 => advance = code.byte()?.into(),
                0x03 => advance = u16::from_le_bytes(code.array()?).into(),
                0x04 => advance = u32::from_le_bytes(code.array()?).into(),
                // offset, offset_extended and offset_extended_sf
                0x80..=0xbf => row.set(low_bits, Saved::Offset(scaled(code.unsigned()? as i64))),
                0x05 => row.set(
                    code.unsigned()?,
                    Saved::Offset(scaled(code.unsigned()? as i64)),
                ),
                0x11 => row.set(code.unsigned()?, Saved::Offset(scaled(code.signed()?))),
                // restore and restore_extended
                0xc0..=0xff => row.restore(low_bits, &initial),
                0x06 => row.restore(code.unsigned()?, &initial),
                0x07 => row.set(code.unsigned()?, Saved::Undefined),
                0x08 => row.set(code.unsigned()?, Saved::SameValue),
                0x10 => row.set(code.unsigned()?, Saved::Expression(code.block()?.bytes)),
                // register, val_offset and val_offset_sf, and then val_expression
                0x09 | 0x14 | 0x15 => {
                    row.set(code.unsigned()?, code.leb128().and(Some(Saved::Other))?)
                }
                0x16 => row.set(code.unsigned()?, code.block().and(Some(Saved::Other))?),
                // remember_state and restore_state
                0x0a => {
                    *remembered.get_mut(depth)? = row;
                    depth += 1;
                }
                0x0b => {
                    depth = depth.checked_sub(1)?;
                    row = *remembered.get(depth)?;
                }
                // def_cfa, and its variants
                0x0c => row.cfa = Cfa::Offset(code.unsigned()?, code.unsigned()? as i64),
                0x12 => row.cfa = Cfa::Offset(code.unsigned()?, scaled(code.signed()?)),
                0x0f => row.cfa = Cfa::Expression(code.block()?.bytes),
                0x0d | 0x0e | 0x13 => {
                    let Cfa::Offset(register, distance) = &mut row.cfa else {
                        return None;
                    };
                    match opcode {
                        0x0d => *register = code.unsigned()?,
                        0x0e => *distance = code.unsigned()? as i64,
                        _ => *distance = scaled(code.signed()?),
                    }
                }
                // nop and GNU_args_size
                0x00 => {}
                0x2e => _ = code.unsigned()?,
                _ => return None,
            }
            position = position.checked_add(advance.checked_mul(self.code_factor)?)?;
            if position > offset {
                break;
            }
        }
        Some(row)
    }
}

impl<'a> Row<'a> {
    fn set(&mut self, register: u64, rule: Saved<'a>) {
        match register {
            RBP => self.rbp = rule,
            RETURN_ADDRESS => self.return_address = rule,
            _ => {}
        }
    }

    fn restore(&mut self, register: u64, initial: &Self) {
        self.set(
            register,
            if register == RBP {
                initial.rbp
            } else {
                initial.return_address
            },
        );
    }
}
