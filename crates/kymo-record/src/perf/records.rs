//! The kernel's records, as the session asks for them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kymo_store::State;
use kymo_symbols::Registers;
use perf_event_open_sys::bindings::*;

use crate::arch;
use crate::proc::{Mapped, Task};

/// Something that a thread did. Sources other than perf give the same.
pub struct Record<'a> {
    pub task: Task,
    pub time: u64,
    pub kind: RecordKind<'a>,
}

pub enum RecordKind<'a> {
    Sample {
        registers: Registers,
        /// From the stack pointer up.
        stack: &'a [u8],
        weight: u64,
        is_in_kernel: bool,
    },
    Switch(State),
    /// The task is the new one.
    Start {
        parent: Task,
    },
    End,
    Name {
        name: String,
        is_exec: bool,
    },
    Map(Mapped<'a>),
    Lost(u64),
    Throttled,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn halves(&mut self) -> Option<[u32; 2]> {
        self.word().map(|word| [word as u32, (word >> 32) as u32])
    }

    fn task(&mut self) -> Option<Task> {
        self.halves().map(|[pid, tid]| Task { pid, tid })
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

/// `period` is the weight of every sample, unless each brings its own.
pub fn parse(bytes: &[u8], period: Option<u64>) -> Option<Record<'_>> {
    let mut fields = Fields(bytes);
    let [kind, flags] = fields.halves()?;
    if kind == PERF_RECORD_SAMPLE {
        return sample(fields, flags, period);
    }
    let mut trailer = Fields(bytes.get(bytes.len().checked_sub(16)?..)?);
    let (mut task, time) = (trailer.task()?, trailer.word()?);
    let kind = match kind {
        PERF_RECORD_SWITCH if flags & PERF_RECORD_MISC_SWITCH_OUT == 0 => {
            RecordKind::Switch(State::Running)
        }
        PERF_RECORD_SWITCH if flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 => {
            RecordKind::Switch(State::Preempted)
        }
        PERF_RECORD_SWITCH => RecordKind::Switch(State::Blocked),
        PERF_RECORD_FORK | PERF_RECORD_EXIT => {
            let ([pid, parent_pid], [tid, parent_tid]) = (fields.halves()?, fields.halves()?);
            task = Task { pid, tid };
            let parent = Task { pid: parent_pid, tid: parent_tid };
            if kind == PERF_RECORD_FORK { RecordKind::Start { parent } } else { RecordKind::End }
        }
        PERF_RECORD_COMM => {
            task = fields.task()?;
            let name = String::from_utf8_lossy(fields.text()).into();
            RecordKind::Name { name, is_exec: flags & PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        PERF_RECORD_MMAP2 => {
            let [_, start, length, offset, _, inode, _, _] = [(); 8].map(|()| fields.word());
            RecordKind::Map(Mapped {
                addresses: start?..start?.saturating_add(length?),
                offset: offset?,
                inode: inode?,
                is_code: true,
                path: Path::new(OsStr::from_bytes(fields.text())),
            })
        }
        PERF_RECORD_LOST => RecordKind::Lost(fields.word().and(fields.word())?),
        PERF_RECORD_THROTTLE => RecordKind::Throttled,
        _ => return None,
    };
    Some(Record { task, time, kind })
}

fn sample(mut fields: Fields, flags: u32, period: Option<u64>) -> Option<Record> {
    let (task, time) = (fields.task()?, fields.word()?);
    let weight = period.or_else(|| fields.word())?;
    let has_registers = fields.word()? != 0;
    let (mut registers, mut stack) = (Registers::default(), &[][..]);
    if has_registers {
        registers = arch::registers(fields.0.split_off(..8 * Registers::COUNT)?, arch::PERF_ORDER)?;
        let room = fields.word()? as usize;
        let copy = fields.0.split_off(..room)?;
        stack = copy.get(..fields.word().unwrap_or(0) as usize)?;
    }
    let is_in_kernel = flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL;
    Some(Record { task, time, kind: RecordKind::Sample { registers, stack, weight, is_in_kernel } })
}
