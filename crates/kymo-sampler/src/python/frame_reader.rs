//! Reads the Python frames of a thread that has just been sampled. If the thread has run on since,
//! it also gathers the evidence from which `snapshot` judges whether the frames still fit the
//! sample.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::recent_samples::LatestSample;
use super::remote_heap::RemoteHeap;
use super::shared::Shared;
use super::snapshot::{Delay, Snapshot};
use crate::memory::read_memory;
use kymo_linux::perf::Preview;
use kymo_linux::proc::Task;

/// How much of the native stack a late snapshot brings.
const EVIDENCE_BYTES: usize = 32 << 10;
/// How much of the native stack is compared with the sample's after a pre-emption. It covers the
/// frames of a short native call, and longer calls outlast a slip.
const SLIP_CHECK_BYTES: usize = 2048;
const MAX_HEAPS: usize = 64;

/// For how long a sampled thread stands still, so that its frames stay those of the sample.
#[derive(Clone, Copy, PartialEq)]
pub enum Standstill {
    /// The reader has taken the thread's CPU, and keeps it until the reading is done.
    Preempted,
    /// The thread is in the sample's interrupt at least until this time.
    Until(u64),
    /// The thread may have run on already.
    Over,
}

impl Standstill {
    fn lasts_until(self, time: u64) -> bool {
        match self {
            Self::Preempted => true,
            Self::Until(end) => time <= end,
            Self::Over => false,
        }
    }
}

/// Takes the snapshots of one CPU.
#[derive(Default)]
pub struct FrameReader {
    /// A cache for each thread id, which remembers where that thread's frames lay.
    heaps: FxHashMap<u32, RemoteHeap>,
}

impl FrameReader {
    /// Reads a thread's frames and drops them, so that the next reading is one quick system call.
    pub fn warm_up(&mut self, shared: &Shared, task: Task) {
        let python = shared.interpreter_of(task.pid);
        if let Some((python, heap)) = python.zip(self.heaps.get_mut(&task.tid)) {
            python.known_chain(heap);
        }
    }

    /// Reads a sample's Python frames. `preview` is at that sample.
    pub fn snapshot(
        &mut self,
        shared: &Shared,
        preview: &Preview,
        sample: LatestSample,
        standstill: Standstill,
    ) -> Option<Snapshot> {
        let (python, tid) = (shared.interpreter_of(sample.task.pid)?, sample.task.tid);
        if self.heaps.len() >= MAX_HEAPS && !self.heaps.contains_key(&tid) {
            self.heaps.clear();
        }
        let heap = self.heaps.entry(tid).or_insert_with(|| python.heap(tid));
        let chain = python.known_chain(heap).or_else(|| {
            // The search is slow, and most threads of a numerical program never run Python.
            let is_evaluating =
                python.evaluates(sample.pc) || preview.stack_holds(&python.evaluator);
            is_evaluating.then(|| python.find_chain(heap, sample.stack_pointer))?
        });
        if heap.is_refused {
            shared.is_refused.store(true, Relaxed);
        }
        let (mut chain, mut delay) = (chain?, None);
        let was_preempted = standstill == Standstill::Preempted;
        let has_slipped =
            was_preempted && !python.evaluates(sample.pc) && has_stack_changed(preview, sample);
        if !standstill.lasts_until(heap.read_at) || has_slipped {
            let ran_on_ns = sample.ran_on_until(heap.read_at);
            // The thread may have been changing its frames, so only those count that a second
            // reading has too. The native stack is of use only if that is so for all of them.
            let mut stack_bytes = vec![0; EVIDENCE_BYTES];
            let copied = read_memory(tid, sample.stack_pointer, &mut stack_bytes).unwrap_or(0);
            stack_bytes.truncate(copied);
            let second_chain = python.known_chain(heap)?;
            let is_running_python = chain.frames != second_chain.frames;
            let has_inner_frames = chain.keep_calls_shared_with(&second_chain);
            let has_blocked = sample.has_blocked || preview.will_show_blocking(sample.task);
            delay = Some(Delay {
                has_inner_frames,
                is_running_python,
                has_blocked,
                is_stack_unchanged: preview.stack_equals(&stack_bytes),
                ran_on_ns,
                stack_start: sample.stack_pointer,
                stack_bytes,
            });
        }
        let stack = python.resolve_quickly(tid, &chain.frames, chain.is_whole);
        stack.is_valid().then_some(Snapshot { stack, delay })
    }
}

/// Whether a thread that stands still has moved since its sample. In a virtual machine, it can slip
/// on for a few microseconds between the sample's interrupt and the one that pre-empts it.
fn has_stack_changed(preview: &Preview, sample: LatestSample) -> bool {
    let mut stack = [0; SLIP_CHECK_BYTES];
    match read_memory(sample.task.tid, sample.stack_pointer, &mut stack) {
        Ok(copied) => !preview.stack_equals(&stack[..copied]),
        Err(_) => false,
    }
}
