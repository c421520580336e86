//! Parses the records that the kernel writes into a perf ring buffer.
//!
//! A record's layout depends on the attributes of its event. These functions read the layout that
//! `session.rs` asks for; perf_event_open(2) describes the fields.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kymo_store::ThreadState;
use kymo_symbols::Registers;
use perf_event_open_sys::bindings::*;

use crate::arch;
use crate::clock::namespace::from_kernel_time;
use crate::proc::{Mapped, Task};

/// One thing that happened to a thread. Where perf is refused, polling `/proc` gives these too.
pub struct Record<'a> {
    /// The thread.
    pub task: Task,
    /// The time of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// What happened.
    pub kind: RecordKind<'a>,
}

/// The most bytes that a sample has before its copy of the stack.
pub const SAMPLE_HEAD_BYTES: usize = 256;

/// A thread's registers and stack at one instant.
pub struct RawSample<'a> {
    /// The registers in user mode. None are known for a thread that has no user mode left.
    pub registers: Registers,
    /// A copy of the stack, from the stack pointer up.
    pub stack: &'a [u8],
    /// The period of the event that took the sample.
    pub period: u64,
    /// The CPU that the thread ran on.
    pub cpu: u32,
    /// Whether the thread was in a system call or a fault.
    pub is_in_kernel: bool,
}

/// The kinds of [`Record`].
pub enum RecordKind<'a> {
    /// The thread was sampled.
    Sample(RawSample<'a>),
    /// The thread has taken or left a CPU.
    Switch {
        /// The state that the thread has entered.
        state: ThreadState,
        /// The CPU that it has taken or left.
        cpu: u32,
    },
    /// The thread has been created.
    Start {
        /// The thread that created it.
        parent: Task,
    },
    /// The thread has exited.
    End,
    /// The thread has got a new name.
    Name {
        /// The new name.
        name: String,
        /// Whether the cause is an `exec`.
        is_exec: bool,
    },
    /// The thread has mapped code.
    Map(Mapped<'a>),
    /// The ring was full, and the kernel has dropped this many records.
    Lost(u64),
    /// The kernel has paused sampling, as its interrupts took too long.
    Throttled,
}

/// A cursor over the fields of a record, which are laid out in words of 8 bytes.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    /// The next two fields of 4 bytes.
    fn halves(&mut self) -> Option<[u32; 2]> {
        self.word().map(|word| [word as u32, (word >> 32) as u32])
    }

    fn task(&mut self) -> Option<Task> {
        self.halves().map(|[pid, tid]| Task { pid, tid })
    }

    /// The string that starts here, without its terminating zero.
    fn text(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

/// Parses one whole record of the ring of `cpu`. `period` is that of every sample, unless each brings
/// its own. Returns `None` for a record that is cut short or of no interest.
pub fn parse(bytes: &[u8], cpu: u32, period: Option<u64>) -> Option<Record<'_>> {
    /// Every record but a sample ends in the ids of the running thread, and the time.
    const TRAILER_BYTES: usize = 16;

    let mut fields = Fields(bytes);
    let [kind, flags] = fields.halves()?;
    if kind == PERF_RECORD_SAMPLE {
        return sample(bytes, cpu, period);
    }
    let mut trailer = Fields(bytes.get(bytes.len().checked_sub(TRAILER_BYTES)?..)?);
    let mut task = trailer.task()?;
    let time = from_kernel_time(trailer.word()?);
    let kind = match kind {
        PERF_RECORD_SWITCH => {
            let state = if flags & PERF_RECORD_MISC_SWITCH_OUT == 0 {
                ThreadState::Running
            } else if flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 {
                ThreadState::Preempted
            } else {
                ThreadState::Blocked
            };
            RecordKind::Switch { state, cpu }
        }
        PERF_RECORD_FORK | PERF_RECORD_EXIT => {
            let [pid, parent_pid] = fields.halves()?;
            let [tid, parent_tid] = fields.halves()?;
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
            RecordKind::Name {
                name: String::from_utf8_lossy(fields.text()).into(),
                is_exec: flags & PERF_RECORD_MISC_COMM_EXEC != 0,
            }
        }
        PERF_RECORD_MMAP2 => RecordKind::Map(mapping(fields)?),
        PERF_RECORD_LOST => {
            let _event_id = fields.word()?;
            RecordKind::Lost(fields.word()?)
        }
        PERF_RECORD_THROTTLE => RecordKind::Throttled,
        _ => return None,
    };
    Some(Record { task, time, kind })
}

fn mapping(mut fields: Fields<'_>) -> Option<Mapped<'_>> {
    let _task = fields.word()?;
    let start = fields.word()?;
    let length = fields.word()?;
    let offset = fields.word()?;
    let _device = fields.word()?;
    let inode = fields.word()?;
    let _inode_generation = fields.word()?;
    let _protection_and_flags = fields.word()?;
    Some(Mapped {
        addresses: start..start.saturating_add(length),
        offset,
        inode,
        // The session asks only for executable mappings.
        is_code: true,
        path: Path::new(OsStr::from_bytes(fields.text())),
    })
}

fn sample(bytes: &[u8], cpu: u32, period: Option<u64>) -> Option<Record<'_>> {
    let (mut record, room) = sample_head(bytes, cpu, period)?;
    if let RecordKind::Sample(sample) = &mut record.kind
        && !room.is_empty()
    {
        // The number of bytes that were really copied follows the room for them.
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
    let task = fields.task()?;
    let time = from_kernel_time(fields.word()?);
    let period = period.or_else(|| fields.word())?;
    let has_registers = fields.word()? != 0;
    let mut registers = Registers::default();
    let mut room = 0;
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const THREAD: Task = Task { pid: 70, tid: 71 };
    const THREAD_WORD: u64 = 71 << 32 | 70;
    const TIME: u64 = 5000;

    fn record(kind: u32, flags: u32, body: &[u64]) -> Vec<u8> {
        let length = 8 * (1 + body.len() as u64);
        let header = u64::from(kind) | u64::from(flags) << 32 | length << 48;
        [&[header], body]
            .concat()
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    fn with_trailer(kind: u32, flags: u32, body: &[u64]) -> Vec<u8> {
        record(kind, flags, &[body, &[THREAD_WORD, TIME]].concat())
    }

    #[test]
    fn a_switch_tells_waiting_from_being_pre_empted() {
        let out = PERF_RECORD_MISC_SWITCH_OUT;
        for (flags, expected) in [
            (0, ThreadState::Running),
            (out, ThreadState::Blocked),
            (
                out | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT,
                ThreadState::Preempted,
            ),
        ] {
            let bytes = with_trailer(PERF_RECORD_SWITCH, flags, &[]);
            let parsed = parse(&bytes, 3, None).unwrap();
            assert_eq!((parsed.task, parsed.time), (THREAD, from_kernel_time(TIME)));
            assert!(
                matches!(parsed.kind, RecordKind::Switch { state, cpu: 3 } if state == expected)
            );
        }
    }

    #[test]
    fn a_fork_belongs_to_the_new_thread() {
        let bytes = with_trailer(PERF_RECORD_FORK, 0, &[70 << 32 | 90, 71 << 32 | 91, TIME]);
        let parsed = parse(&bytes, 0, None).unwrap();
        assert_eq!(parsed.task, Task { pid: 90, tid: 91 });
        assert!(matches!(parsed.kind, RecordKind::Start { parent: THREAD }));
    }

    #[test]
    fn a_new_name_says_whether_it_comes_from_an_exec() {
        let body = [THREAD_WORD, u64::from_le_bytes(*b"make\0\0\0\0")];
        let bytes = with_trailer(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, &body);
        let kind = parse(&bytes, 0, None).unwrap().kind;
        assert!(matches!(kind, RecordKind::Name { name, is_exec: true } if name == "make"));
    }

    #[test]
    fn a_mapping_has_its_addresses_offset_inode_and_path() {
        let path = u64::from_le_bytes(*b"/a.so\0\0\0");
        let body = [THREAD_WORD, 0x1000, 0x500, 0x200, 8, 4711, 0, 5, path];
        let bytes = with_trailer(PERF_RECORD_MMAP2, 0, &body);
        let expected = Mapped {
            addresses: 0x1000..0x1500,
            offset: 0x200,
            inode: 4711,
            is_code: true,
            path: Path::new("/a.so"),
        };
        let kind = parse(&bytes, 0, None).unwrap().kind;
        assert!(matches!(kind, RecordKind::Map(mapped) if mapped == expected));
    }

    #[test]
    fn a_loss_gives_the_count_and_not_the_id() {
        let bytes = with_trailer(PERF_RECORD_LOST, 0, &[9, 250]);
        assert!(matches!(
            parse(&bytes, 0, None).unwrap().kind,
            RecordKind::Lost(250)
        ));
    }

    #[test]
    fn a_sample_has_only_the_part_of_the_stack_that_was_copied() {
        let mut body = vec![THREAD_WORD, TIME, 900, PERF_SAMPLE_REGS_ABI_64.into()];
        // In perf's order, the stack pointer is register 7 and the program counter register 8.
        body.extend(100..100 + Registers::COUNT as u64);
        let (room, copied) = (24, 16);
        body.extend([room, 1, 2, 3, copied]);
        let bytes = record(PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL, &body);
        let RecordKind::Sample(sample) = parse(&bytes, 0, None).unwrap().kind else {
            panic!("the record is not a sample");
        };
        assert_eq!((sample.registers.sp(), sample.registers.pc()), (107, 108));
        assert_eq!(sample.stack, [1u64, 2].map(u64::to_le_bytes).as_flattened());
        assert!(sample.period == 900 && sample.is_in_kernel);
    }

    #[test]
    fn a_sample_without_registers_or_a_period_of_its_own_is_kept() {
        let bytes = record(PERF_RECORD_SAMPLE, 0, &[THREAD_WORD, TIME, 0, 0]);
        let kind = parse(&bytes, 0, Some(64)).unwrap().kind;
        assert!(matches!(
            kind,
            RecordKind::Sample(RawSample {
                period: 64,
                stack: [],
                ..
            })
        ));
    }

    proptest! {
        #[test]
        fn whatever_a_record_holds_its_stack_lies_inside_it(
            kind in 0..16u32,
            body in prop::collection::vec(prop_oneof![0..64u64, any::<u64>()], 0..40),
        ) {
            let bytes = record(kind, 0, &body);
            if let Some(Record { kind: RecordKind::Sample(sample), .. }) = parse(&bytes, 0, None) {
                prop_assert!(sample.stack.len() < bytes.len());
            }
        }
    }
}
