//! What Go's table says about one function: its names and lines, and how to unwind it.

use std::ops::Range;

use super::{Format, Table};
use crate::arch::{FP, PC, SP};
use crate::unwind::{Rule, Source};
use crate::{CodeFile, SourceFrame};

// The offsets in `runtime._func`, counted from the end of its first field, whose size varies.
const NAME: usize = 0;
const FRAME_SIZES: usize = 12;
const FILES: usize = 16;
const LINES: usize = 20;
const EXTRA_RUN_COUNT: usize = 24;
const UNIT: usize = 28;
/// Only in [`Format::Go120`], in which the fields that follow it are later by its size.
const FIRST_LINE: usize = 32;

/// The function is the first on its stack.
const FLAG_TOP_FRAME: u8 = 1;
/// The function sets the stack pointer to something that the table cannot describe.
const FLAG_WRITES_SP: u8 = 2;
/// Which of a function's extra runs says which inlined call each instruction is in.
const INLINED_CALL_RUN: usize = 2;
/// Which of a function's data is the list of those calls.
const INLINED_CALL_DATA: usize = 3;

/// Bounds on what damage can cost.
const MAX_INLINED_DEPTH: usize = 256;
const MAX_NAME_BYTES: usize = 4096;

/// These begin a goroutine or a thread, or move from a goroutine's stack to the thread's own, which
/// is then the only one that a sample holds. Go 1.16 flags none of them, and later versions only some.
const OUTERMOST: [&str; 7] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.systemstack",
];
/// A signal handler makes the interrupted code appear to have called these.
const INJECTED: [&str; 2] = ["runtime.asyncPreempt", "runtime.sigpanic"];

pub struct Function<'a> {
    table: &'a Table,
    code: &'a CodeFile,
    pub addresses: Range<u64>,
    /// The address of its record's second field, and the bytes from there on.
    fields_address: u64,
    fields: &'a [u8],
}

/// One call that the compiler has inlined.
struct InlinedCall {
    function: String,
    first_line: u32,
    /// An instruction that has the file and the line of the call, in the caller.
    call_site: u64,
}

impl<'a> Function<'a> {
    pub(super) fn new(
        table: &'a Table,
        code: &'a CodeFile,
        addresses: Range<u64>,
        record: u64,
    ) -> Option<Self> {
        let fields_address =
            record.checked_add(if table.format == Format::Go116 { 8 } else { 4 })?;
        Some(Self {
            table,
            code,
            addresses,
            fields_address,
            fields: code.loaded(fields_address),
        })
    }

    /// The functions at `address`, innermost first. All but the last were inlined.
    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let (mut frames, own_address) = self.inlined_frames(address);
        let has_first_line = self.table.format >= Format::Go120;
        let first_line = if has_first_line {
            u32_at(self.fields, FIRST_LINE)?
        } else {
            0
        };
        let mut outermost = self.frame(self.name()?, first_line, own_address);
        // A few instructions have the file of an inlined function, though they are in no inlined call.
        let (_, own_start) = self.inlined_frames(self.addresses.start);
        outermost.declared_file = self.file_at(own_start);
        frames.push(outermost);
        Some(frames)
    }

    /// The inlined functions at `address`, and an address that has this function's own line there.
    fn inlined_frames(&self, mut address: u64) -> (Vec<SourceFrame>, u64) {
        let mut frames = Vec::new();
        while frames.len() < MAX_INLINED_DEPTH
            && let Some(call) = self.inlined_call_at(address)
        {
            frames.push(self.frame(call.function, call.first_line, address));
            address = call.call_site;
        }
        (frames, address)
    }

    /// How to find the caller's registers at `address`.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let (name, flags) = (self.name()?, *self.fields.get(self.flags_offset())?);
        if flags & FLAG_TOP_FRAME != 0 || OUTERMOST.contains(&name.as_str()) {
            return Some(Rule::new(
                Source::Register(SP, 8),
                [(PC, Source::Unknown)].into(),
                false,
            ));
        }
        let frame_bytes = self.value_at(u32_at(self.fields, FRAME_SIZES)?, address)?;
        if flags & FLAG_WRITES_SP != 0 {
            // It may be on another stack, and only its frame pointer leads back.
            return (frame_bytes > 0).then(Rule::by_frame_pointer);
        }
        let mut saved = vec![(PC, Source::SavedAt(-8))];
        if frame_bytes > 0 {
            saved.push((FP, Source::SavedAt(-16)));
        }
        let frame = Source::Register(SP, i64::from(frame_bytes) + 8);
        Some(Rule::new(
            frame,
            saved.into(),
            INJECTED.contains(&name.as_str()),
        ))
    }

    fn name(&self) -> Option<String> {
        self.text(self.table.names, u32_at(self.fields, NAME)?)
    }

    fn frame(&self, function: String, first_line: u32, address: u64) -> SourceFrame {
        let line = u32_at(self.fields, LINES).and_then(|run| self.value_at(run, address));
        let file = self.file_at(address);
        let declared_file = file.clone();
        SourceFrame {
            function,
            file,
            line: line.unwrap_or(0),
            declared_file,
            first_line,
        }
    }

    fn file_at(&self, address: u64) -> Option<String> {
        let number_in_unit = self.value_at(u32_at(self.fields, FILES)?, address)?;
        let number = u32_at(self.fields, UNIT)? as usize + number_in_unit as usize;
        self.text(
            self.table.files,
            u32_at(self.code.loaded(self.table.units), 4 * number)?,
        )
    }

    /// The innermost inlined call that `address` is in.
    fn inlined_call_at(&self, address: u64) -> Option<InlinedCall> {
        if u32_at(self.fields, EXTRA_RUN_COUNT)? as usize <= INLINED_CALL_RUN {
            return None;
        }
        let run = u32_at(self.fields, self.extra_runs_offset() + 4 * INLINED_CALL_RUN)?;
        let number = self.value_at(run, address)? as usize;
        let calls = self.code.loaded(self.data_address(INLINED_CALL_DATA)?);
        let (name, call_offset, first_line) = if self.table.format >= Format::Go120 {
            let call = calls.get(16 * number..)?;
            (u32_at(call, 4)?, u32_at(call, 8)?, u32_at(call, 12)?)
        } else {
            let call = calls.get(20 * number..)?;
            (u32_at(call, 12)?, u32_at(call, 16)?, 0)
        };
        let call_site = self.addresses.start.checked_add(call_offset.into())?;
        let function = self.text(self.table.names, name)?;
        self.addresses.contains(&call_site).then_some(InlinedCall {
            function,
            first_line,
            call_site,
        })
    }

    /// The flags lie in the last four bytes of the fixed fields, and the count of data ends those.
    fn flags_offset(&self) -> usize {
        self.extra_runs_offset() - 3
    }

    /// After the fixed fields come the offsets of the extra runs, and then the function's data.
    fn extra_runs_offset(&self) -> usize {
        if self.table.format >= Format::Go120 {
            40
        } else {
            36
        }
    }

    fn data_address(&self, number: usize) -> Option<u64> {
        if usize::from(*self.fields.get(self.extra_runs_offset() - 1)?) <= number {
            return None;
        }
        let list = self.extra_runs_offset() + 4 * u32_at(self.fields, EXTRA_RUN_COUNT)? as usize;
        if self.table.format == Format::Go116 {
            let list = self
                .fields_address
                .checked_add(list as u64)?
                .checked_next_multiple_of(8)?;
            return self
                .table
                .pointer_at(self.code, list.checked_add(8 * number as u64)?);
        }
        let offset = u32_at(self.fields, list + 4 * number).filter(|offset| *offset != u32::MAX)?;
        self.table.function_data.checked_add(offset.into())
    }

    /// The value at `address` of the run that lies at this offset. Offset zero stands for no run.
    fn value_at(&self, run: u32, address: u64) -> Option<u32> {
        let bytes = self
            .code
            .loaded(self.table.values)
            .get(run as usize..)
            .filter(|_| run != 0)?;
        look_up_run(bytes, address.checked_sub(self.addresses.start)?)
    }

    /// The text at `offset` in a list of texts that each end with a zero byte.
    fn text(&self, list: u64, offset: u32) -> Option<String> {
        let (before, bytes) = self.code.loaded(list).split_at_checked(offset as usize)?;
        let length = bytes
            .iter()
            .take(MAX_NAME_BYTES)
            .position(|byte| *byte == 0)?;
        let is_whole = length > 0 && before.last().is_none_or(|byte| *byte == 0);
        is_whole.then(|| String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes
        .get(offset..)?
        .first_chunk()
        .copied()
        .map(u32::from_le_bytes)
}

/// The value that a run has at `offset` bytes into its function, unless that is negative.
///
/// A run is a list of pairs: the change of the value, which starts at -1, and the bytes of code
/// for which the new value holds. A change of zero ends the list, except in the first pair.
fn look_up_run(mut bytes: &[u8], offset: u64) -> Option<u32> {
    let (mut value, mut end) = (-1i32, 0u64);
    let mut is_first = true;
    loop {
        let change = take_varint(&mut bytes)?;
        if change == 0 && !is_first {
            return None;
        }
        is_first = false;
        // The lowest bit is the sign.
        value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        end = end.checked_add(take_varint(&mut bytes)?.into())?;
        if offset < end {
            return u32::try_from(value).ok();
        }
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut number = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::look_up_run;

    #[test]
    fn a_run_gives_each_stretch_of_code_its_value() {
        // 0 for 4 bytes, 200 for 300 bytes, 8 for 1 byte, -1 for 2 bytes.
        let run = [2, 4, 0x90, 0x03, 0xac, 0x02, 0xff, 0x02, 1, 17, 2, 0];
        let values = [0, 3, 4, 303, 304, 305, 307].map(|offset| look_up_run(&run, offset));
        assert_eq!(
            values,
            [Some(0), Some(0), Some(200), Some(200), Some(8), None, None]
        );
    }

    #[test]
    fn only_the_first_change_may_be_zero() {
        assert_eq!(look_up_run(&[0, 5, 4, 1, 0, 9, 2, 9], 5), Some(1));
        assert_eq!(look_up_run(&[0, 5, 4, 1, 0, 9, 2, 9], 6), None);
    }

    #[test]
    fn a_damaged_run_has_no_values() {
        assert_eq!(look_up_run(&[2], 0), None);
        assert_eq!(look_up_run(&[0xff; 12], 0), None);
    }
}
