//! What Go's function table says about one function: its names and lines, and how to unwind it.
//!
//! The function's record is Go's `runtime._func`. After its fixed fields come two lists, which Go
//! calls `pcdata` and `funcdata`: the offsets of further pc-value tables, and those of other data.

use std::ops::Range;

use super::pc_values;
use super::table::{GoFormat, GoTable};
use crate::arch::{FP, PC, SP};
use crate::elf_contents::ElfContents;
use crate::source_frame::SourceFrame;
use crate::unwind::rule::{RegisterRule, UnwindRule, ValueRule};

// The offsets in `runtime._func`, counted from the end of its first field, whose size varies.
const NAME: usize = 0;
const FRAME_SIZE_TABLE: usize = 12;
const FILE_TABLE: usize = 16;
const LINE_TABLE: usize = 20;
const PCDATA_COUNT: usize = 24;
const COMPILATION_UNIT: usize = 28;
/// This field exists from [`GoFormat::Go120`] on, and moves those that follow it by four bytes.
const FIRST_LINE: usize = 32;

/// The function is the first on its stack.
const FLAG_TOP_FRAME: u8 = 1;
/// The function sets the stack pointer to something that the table cannot describe.
const FLAG_WRITES_SP: u8 = 2;
/// The entry of `pcdata` that says which inlined call each instruction is in.
const PCDATA_INLINED_CALL: usize = 2;
/// The entry of `funcdata` that lists those calls.
const FUNCDATA_INLINED_CALLS: usize = 3;

// Bounds on what damage to the table can cost.
const MAX_INLINED_DEPTH: usize = 256;
const MAX_NAME_BYTES: usize = 4096;

/// The functions at which unwinding ends. They begin a goroutine or a thread, or move from a
/// goroutine's stack to the thread's own, which is then the only one that a sample holds. Go 1.16
/// flags none of them, and later versions only some.
const OUTERMOST: [&str; 7] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.systemstack",
];
/// The functions that a signal handler makes the interrupted code appear to have called.
const INJECTED: [&str; 2] = ["runtime.asyncPreempt", "runtime.sigpanic"];

/// One function of a Go binary.
pub struct GoFunction<'a> {
    table: &'a GoTable,
    file: &'a ElfContents,
    /// The addresses of the function's code.
    pub addresses: Range<u64>,
    /// The address of the second field of the function's record.
    fields_address: u64,
    /// The bytes from `fields_address` on.
    fields: &'a [u8],
}

/// One call that the compiler has inlined.
struct InlinedCall {
    function: String,
    first_line: u32,
    /// An instruction that has the file and the line of the call, in the caller.
    call_site: u64,
}

impl<'a> GoFunction<'a> {
    /// The function that holds `address`. `file` is the one in which `table` was found.
    pub fn at(table: &'a GoTable, file: &'a ElfContents, address: u64) -> Option<Self> {
        let found = table.search(file, address)?;
        let first_field_bytes = match table.format {
            GoFormat::Go116 => 8,
            _ => 4,
        };
        let fields_address = found.record.checked_add(first_field_bytes)?;
        Some(Self {
            table,
            file,
            addresses: found.code,
            fields_address,
            fields: file.bytes_from(fields_address),
        })
    }

    /// The functions at `address`, innermost first. All but the last were inlined.
    pub fn frames(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let (mut frames, own_address) = self.inlined_frames(address);
        let first_line = if self.table.format >= GoFormat::Go120 {
            self.field(FIRST_LINE)?
        } else {
            0
        };
        let mut outermost = self.frame(self.name()?, first_line, own_address);
        // A few instructions have the file of an inlined function, though they are in no inlined call.
        let (_, own_start) = self.inlined_frames(self.addresses.start);
        outermost.declared_file = self.source_file_at(own_start);
        frames.push(outermost);
        Some(frames)
    }

    /// Returns the inlined functions at `address`, and an address that has the line at which this
    /// function calls the outermost of them.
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
    pub fn unwind_rule(&self, address: u64) -> Option<UnwindRule> {
        let name = self.name()?;
        let flags = self.flags()?;
        // The CFA, the caller's stack pointer, lies above the frame and the return address.
        let cfa_above = |frame_bytes: u32| ValueRule::Register {
            register: SP,
            offset: i64::from(frame_bytes) + 8,
        };
        if flags & FLAG_TOP_FRAME != 0 || OUTERMOST.contains(&name.as_str()) {
            let no_return_address = RegisterRule {
                register: PC,
                value: ValueRule::Unknown,
            };
            return Some(UnwindRule {
                cfa: cfa_above(0),
                registers: [no_return_address].into(),
                is_interruption: false,
            });
        }
        let frame_bytes = self.pc_value(self.field(FRAME_SIZE_TABLE)?, address)?;
        if flags & FLAG_WRITES_SP != 0 {
            // The function may be on another stack, and only its frame pointer leads back.
            return (frame_bytes > 0).then(UnwindRule::by_frame_pointer);
        }
        let mut registers = vec![RegisterRule::saved_at(PC, -8)];
        if frame_bytes > 0 {
            registers.push(RegisterRule::saved_at(FP, -16));
        }
        Some(UnwindRule {
            cfa: cfa_above(frame_bytes),
            registers: registers.into(),
            is_interruption: INJECTED.contains(&name.as_str()),
        })
    }

    fn field(&self, offset: usize) -> Option<u32> {
        u32_at(self.fields, offset)
    }

    fn name(&self) -> Option<String> {
        self.text(self.table.names, self.field(NAME)?)
    }

    fn frame(&self, function: String, first_line: u32, address: u64) -> SourceFrame {
        let line_table = self.field(LINE_TABLE);
        let line = line_table.and_then(|table| self.pc_value(table, address));
        let file = self.source_file_at(address);
        SourceFrame {
            function,
            declared_file: file.clone(),
            file,
            line: line.unwrap_or(0),
            first_line,
        }
    }

    fn source_file_at(&self, address: u64) -> Option<String> {
        let number_in_unit = self.pc_value(self.field(FILE_TABLE)?, address)?;
        let number = self.field(COMPILATION_UNIT)? as usize + number_in_unit as usize;
        let offset = u32_at(self.file.bytes_from(self.table.units), 4 * number)?;
        self.text(self.table.files, offset)
    }

    /// The innermost inlined call that `address` is in.
    fn inlined_call_at(&self, address: u64) -> Option<InlinedCall> {
        if self.field(PCDATA_COUNT)? as usize <= PCDATA_INLINED_CALL {
            return None;
        }
        let call_numbers = self.field(self.pcdata_offset() + 4 * PCDATA_INLINED_CALL)?;
        let number = self.pc_value(call_numbers, address)? as usize;
        let calls = self.file.bytes_from(self.funcdata(FUNCDATA_INLINED_CALLS)?);
        // These are the layouts of `runtime.inlinedCall`.
        let (name, call_offset, first_line) = if self.table.format >= GoFormat::Go120 {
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

    /// The offset of the list `pcdata`, which follows the fixed fields. The last four bytes of those
    /// are the function's id, its flags, padding, and the length of `funcdata`.
    fn pcdata_offset(&self) -> usize {
        match self.table.format {
            GoFormat::Go120 => 40,
            _ => 36,
        }
    }

    fn flags(&self) -> Option<u8> {
        self.fields.get(self.pcdata_offset() - 3).copied()
    }

    /// The address that entry `number` of `funcdata` points to.
    fn funcdata(&self, number: usize) -> Option<u64> {
        let count = *self.fields.get(self.pcdata_offset() - 1)?;
        if number >= usize::from(count) {
            return None;
        }
        let list_offset = self.pcdata_offset() + 4 * self.field(PCDATA_COUNT)? as usize;
        if self.table.format == GoFormat::Go116 {
            // The list holds pointers, and is aligned for them.
            let list = self.fields_address.checked_add(list_offset as u64)?;
            let list = list.checked_next_multiple_of(8)?;
            let entry = list.checked_add(8 * number as u64)?;
            return self.table.pointer_at(self.file, entry);
        }
        match self.field(list_offset + 4 * number)? {
            u32::MAX => None,
            offset => self.table.function_data.checked_add(offset.into()),
        }
    }

    /// The value at `address` of the pc-value table at `table_offset`. Offset zero means no table.
    fn pc_value(&self, table_offset: u32, address: u64) -> Option<u32> {
        if table_offset == 0 {
            return None;
        }
        let tables = self.file.bytes_from(self.table.pc_values);
        let offset_in_function = address.checked_sub(self.addresses.start)?;
        pc_values::value_at(tables.get(table_offset as usize..)?, offset_in_function)
    }

    /// The text at `offset` in the list at the address `list`, whose texts each end with a zero byte.
    fn text(&self, list: u64, offset: u32) -> Option<String> {
        let texts = self.file.bytes_from(list);
        let (before, bytes) = texts.split_at_checked(offset as usize)?;
        let mut bounded = bytes.iter().take(MAX_NAME_BYTES);
        let length = bounded.position(|byte| *byte == 0)?;
        // A damaged offset usually leads into the middle of a text.
        let is_whole = length > 0 && before.last().is_none_or(|byte| *byte == 0);
        is_whole.then(|| String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{FLAG_WRITES_SP, GoFunction};
    use crate::elf_contents::{Backing, ElfContents};
    use crate::go::locating::find_table;
    use crate::test_elf::{DATA, READ_ONLY, TEXT, TestElf, WRITABLE, words};
    use crate::unwind::rule::UnwindRule;

    fn halves(values: &[u32]) -> Vec<u8> {
        values.iter().flat_map(|half| half.to_le_bytes()).collect()
    }

    /// A table in the format of Go 1.20, for one function of 16 bytes. It begins on line 10 of
    /// `main.go`, has a frame of 24 bytes from offset 4 on, and inlines a call from offset 8 on.
    fn table(name: &str, flags: u8) -> Vec<u8> {
        let pc_values = [
            &[0][..],
            &[2, 4, 48, 12, 0],       // 1: frame sizes 0 and 24
            &[2, 8, 2, 8, 0],         // 6: files 0 and 1
            &[22, 4, 2, 4, 58, 8, 0], // 11: lines 10, 11 and 40
            &[0, 8, 2, 8, 0],         // 18: no inlined call, then number 0
        ];
        let record = [
            halves(&[0, 9, 0, 0, 1, 6, 11, 3, 0, 10]),
            vec![0, flags, 0, 4],
            halves(&[0, 0, 18]),                        // pcdata
            halves(&[u32::MAX, u32::MAX, u32::MAX, 0]), // funcdata
        ];
        let parts = [
            (0, words(&[0x0801_0000_ffff_fff1, 1, 2, 0])),
            (32, words(&[80, 128, 144, 176, 208])),
            (80, format!("util.Min\0{name}\0").into_bytes()),
            (128, halves(&[0, 8])),
            (144, b"main.go\0util.go\0".to_vec()),
            (176, pc_values.concat()),
            (208, halves(&[0, 16, 16, 0])),
            (224, record.concat()),
            (304, halves(&[0, 0, 4, 39])), // The inlined call: its name, its site, its first line.
        ];
        let mut bytes = Vec::new();
        for (offset, part) in parts {
            bytes.resize(offset, 0);
            bytes.extend(part);
        }
        bytes
    }

    fn binary(table: &[u8]) -> ElfContents {
        let mut module = [0; 41];
        module[0] = DATA;
        module[1] = DATA + 80;
        module[22] = TEXT;
        module[40] = DATA + 304;
        let elf = TestElf::new(&[0x90; 16])
            .section(".gopclntab", DATA, READ_ONLY, table)
            .section(".noptrdata", DATA + 0x400, WRITABLE, &words(&module));
        ElfContents::new(Backing::InMemory(elf.build()))
    }

    fn frames(file: &ElfContents, offset: u64) -> Option<Vec<String>> {
        let table = find_table(file)?;
        let frames = GoFunction::at(&table, file, TEXT + offset)?.frames(TEXT + offset)?;
        let described = frames.into_iter().map(|frame| {
            let (name, path) = (frame.function, frame.file.unwrap_or_default());
            format!("{name} {path}:{} from {}", frame.line, frame.first_line)
        });
        Some(described.collect())
    }

    fn rule(file: &ElfContents, offset: u64) -> Option<UnwindRule> {
        GoFunction::at(&find_table(file)?, file, TEXT + offset)?.unwind_rule(TEXT + offset)
    }

    #[test]
    fn an_address_has_its_function_file_and_line() {
        let file = binary(&table("main.run", 0));
        assert_eq!(frames(&file, 5).unwrap(), ["main.run main.go:11 from 10"]);
        assert_eq!(frames(&file, 16), None);
    }

    #[test]
    fn an_inlined_call_comes_before_its_caller_which_has_the_line_of_the_call() {
        assert_eq!(
            frames(&binary(&table("main.run", 0)), 9).unwrap(),
            ["util.Min util.go:40 from 39", "main.run main.go:11 from 10"]
        );
    }

    #[test]
    fn the_frame_size_follows_the_program_counter() {
        let file = binary(&table("main.run", 0));
        assert!(!rule(&file, 3).unwrap().has_frame());
        let cfa = format!("{:?}", rule(&file, 4).unwrap().cfa);
        assert_eq!(cfa, "Register { register: 7, offset: 32 }");
    }

    #[test]
    fn the_runtime_s_special_functions_are_known_by_name() {
        let rule_of = |name| rule(&binary(&table(name, 0)), 4).unwrap();
        assert!(rule_of("runtime.goexit").is_outermost());
        assert!(rule_of("runtime.asyncPreempt").is_interruption());
        assert!(!rule_of("main.run").is_outermost() && !rule_of("main.run").is_interruption());
    }

    #[test]
    fn a_function_that_switches_stacks_is_unwound_by_its_frame_pointer() {
        let file = binary(&table("runtime.asmcgocall", FLAG_WRITES_SP));
        assert_eq!(rule(&file, 0), None);
        assert_eq!(rule(&file, 4), Some(UnwindRule::by_frame_pointer()));
    }

    proptest! {
        #[test]
        fn a_damaged_byte_gives_no_panic_and_no_endless_inlining(
            position in 0..320usize,
            byte: u8,
        ) {
            let mut table = table("main.run", 0);
            table[position] = byte;
            let file = binary(&table);
            rule(&file, 9);
            prop_assert!(frames(&file, 9).unwrap_or_default().len() <= 257);
        }
    }
}
