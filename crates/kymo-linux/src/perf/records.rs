//! The kernel's records, as the session asks for them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kymo_store::State;
use kymo_symbols::Registers;
use perf_event_open_sys::bindings::*;

use crate::arch;
use crate::clock::namespace::from_kernel_time;
use crate::proc::{Mapped, Task};

/// Something that a thread did. Sources other than perf give the same.
pub struct Record<'a> {
    pub task: Task,
    pub time: u64,
    pub kind: RecordKind<'a>,
}

/// What a sample has before its stack, at most.
pub const SAMPLE_HEAD_BYTES: usize = 256;

/// A thread's registers and stack at one instant.
pub struct RawSample<'a> {
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: &'a [u8],
    /// The period of the event that took it.
    pub period: u64,
    pub cpu: u32,
    pub is_in_kernel: bool,
}

pub enum RecordKind<'a> {
    Sample(RawSample<'a>),
    /// The task has entered `state`, by taking or leaving `cpu`.
    Switch {
        state: State,
        cpu: u32,
    },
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

/// `period` is that of every sample, unless each brings its own.
pub fn parse(bytes: &[u8], cpu: u32, period: Option<u64>) -> Option<Record<'_>> {
    let mut fields = Fields(bytes);
    let [kind, flags] = fields.halves()?;
    if kind == PERF_RECORD_SAMPLE {
        return sample(bytes, cpu, period);
    }
    let mut trailer = Fields(bytes.get(bytes.len().checked_sub(16)?..)?);
    let (mut task, time) = (trailer.task()?, from_kernel_time(trailer.word()?));
    let kind = match kind {
        PERF_RECORD_SWITCH => {
            let state = if flags & PERF_RECORD_MISC_SWITCH_OUT == 0 {
                State::Running
            } else if flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 {
                State::Preempted
            } else {
                State::Blocked
            };
            RecordKind::Switch { state, cpu }
        }
        PERF_RECORD_FORK | PERF_RECORD_EXIT => {
            let ([pid, parent_pid], [tid, parent_tid]) = (fields.halves()?, fields.halves()?);
            task = Task { pid, tid };
            let parent = Task {
                pid: parent_pid,
                tid: parent_tid,
            };
            if kind == PERF_RECORD_FORK {
                RecordKind::Start { parent }
            } else {
                RecordKind::End
            }
        }
        PERF_RECORD_COMM => {
            task = fields.task()?;
            let name = String::from_utf8_lossy(fields.text()).into();
            RecordKind::Name {
                name,
                is_exec: flags & PERF_RECORD_MISC_COMM_EXEC != 0,
            }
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

fn sample(bytes: &[u8], cpu: u32, period: Option<u64>) -> Option<Record<'_>> {
    let (mut record, room) = sample_head(bytes, cpu, period)?;
    if let RecordKind::Sample(sample) = &mut record.kind
        && !room.is_empty()
    {
        let copied = Fields(bytes.get(room.end..)?).word()? as usize;
        sample.stack = bytes.get(room)?.get(..copied)?;
    }
    Some(record)
}

/// A sample without its stack, and the part of its record that has room for the stack.
pub fn sample_head(
    bytes: &[u8],
    cpu: u32,
    period: Option<u64>,
) -> Option<(Record<'static>, Range<usize>)> {
    let mut fields = Fields(bytes);
    let [_, flags] = fields.halves()?;
    let (task, time) = (fields.task()?, from_kernel_time(fields.word()?));
    let period = period.or_else(|| fields.word())?;
    let has_registers = fields.word()? != 0;
    let (mut registers, mut room) = (Registers::default(), 0);
    if has_registers {
        registers = arch::registers(
            fields.0.split_off(..8 * Registers::COUNT)?,
            arch::PERF_ORDER,
        )?;
        room = usize::from(fields.word()? as u16);
    }
    let is_in_kernel = flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL;
    let sample = RawSample {
        registers,
        stack: &[],
        period,
        cpu,
        is_in_kernel,
    };
    let start = bytes.len() - fields.0.len();
    Some((
        Record {
            task,
            time,
            kind: RecordKind::Sample(sample),
        },
        start..start + room,
    ))
}
