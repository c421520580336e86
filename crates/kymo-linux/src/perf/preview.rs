//! A second reader of one CPU's ring, which sees records as they are written and consumes none.
//!
//! The sampler drains the rings only every few milliseconds. Python's frames must be read within
//! microseconds of their sample, so the threads that read them look ahead with this.

use std::ops::Range;
use std::sync::Arc;

use kymo_store::ThreadState;
use perf_event_open_sys::bindings::{PERF_RECORD_SAMPLE, PERF_RECORD_SWITCH};

use super::records::{self, Record, RecordKind, SAMPLE_HEAD_BYTES};
use super::ring::RingMemory;
use crate::proc::Task;

/// A position in a CPU's ring of perf records, from which samples and switches are read ahead.
#[derive(Clone)]
pub struct Preview {
    memory: Arc<RingMemory>,
    cpu: u32,
    /// The period of every sample, unless each brings its own.
    weight: Option<u64>,
    /// The position of the next record.
    cursor: u64,
    /// The positions of the room for the last sample's stack.
    stack: Range<u64>,
}

impl Preview {
    pub(super) fn new(memory: Arc<RingMemory>, cpu: u32, weight: Option<u64>) -> Self {
        Self {
            cursor: memory.head(),
            memory,
            cpu,
            weight,
            stack: 0..0,
        }
    }

    /// The next sample or switch, if one has been written. A sample comes without its stack.
    pub fn next_record(&mut self) -> Option<Record<'static>> {
        loop {
            let head = self.memory.head();
            // The ring's owner does not wait for this reader, so the records that it has consumed
            // may be overwritten. Those from its own position on are safe.
            if head.wrapping_sub(self.cursor) > self.memory.capacity() / 2 {
                let behind = head
                    .wrapping_sub(self.cursor)
                    .min(self.memory.unread_bytes_at(head));
                self.cursor = head - behind;
            }
            if self.cursor == head {
                return None;
            }
            let start = self.cursor;
            let header = self.memory.word(start);
            let length = (header >> 48).max(8);
            self.cursor += length;
            if ![PERF_RECORD_SAMPLE, PERF_RECORD_SWITCH].contains(&(header as u32)) {
                continue;
            }
            let mut buffer = [0; SAMPLE_HEAD_BYTES];
            let bytes = &mut buffer[..SAMPLE_HEAD_BYTES.min(length as usize)];
            for (index, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
                *word = self.memory.word(start + 8 * index as u64).to_le_bytes();
            }
            if header as u32 == PERF_RECORD_SAMPLE {
                let (record, stack) = records::sample_head(bytes, self.cpu, self.weight)?;
                self.stack = start + stack.start as u64..start + stack.end as u64;
                return Some(record);
            }
            if let Some(Record {
                task,
                time,
                kind: RecordKind::Switch { state, cpu },
            }) = records::parse(bytes, self.cpu, self.weight)
            {
                return Some(Record {
                    task,
                    time,
                    kind: RecordKind::Switch { state, cpu },
                });
            }
        }
    }

    /// Whether the records that have yet to be shown say that `task` has begun to wait.
    pub fn will_show_blocking(&self, task: Task) -> bool {
        let mut ahead = self.clone();
        std::iter::from_fn(|| ahead.next_record()).any(|record| {
            record.task == task
                && matches!(
                    record.kind,
                    RecordKind::Switch {
                        state: ThreadState::Blocked,
                        ..
                    }
                )
        })
    }

    /// Whether any word in the last sample's stack lies in `values`.
    pub fn stack_holds(&self, values: &[Range<u64>]) -> bool {
        self.stack_words()
            .any(|word| values.iter().any(|range| range.contains(&word)))
    }

    /// Whether the last sample has a stack, and `later`, a later copy from the same address, is the
    /// same as far as both reach.
    pub fn stack_equals(&self, later: &[u8]) -> bool {
        let later_words = later
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word));
        let mut pairs = self.stack_words().zip(later_words).peekable();
        pairs.peek().is_some() && pairs.all(|(sampled, later)| sampled == later)
    }

    /// The words of the last sample's stack, from its stack pointer up.
    fn stack_words(&self) -> impl Iterator<Item = u64> {
        let Range { start, end } = self.stack;
        // The number of bytes that were copied follows the room for them.
        let copied = if start < end {
            self.memory.word(end).min(end - start)
        } else {
            0
        };
        (start..start + copied)
            .step_by(8)
            .map(|position| self.memory.word(position))
    }

    /// Whether the ring's owner should drain it without delay.
    pub fn is_filling(&self) -> bool {
        self.memory.unread_bytes_at(self.memory.head()) > self.memory.capacity() / 4
    }
}
