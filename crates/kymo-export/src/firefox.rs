//! Writes samples, waits and memory in the Firefox Profiler's processed format.
//!
//! That format is stored by columns, so this export alone holds all its samples in memory.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use fxprof_processed_profile as fx;
use kymo_analysis::timeline::{PidTid, SystemIds};
use kymo_store::{
    Frame, Nanos, Observer, Owner, ProcessId, Reading, Run, Sample, Stack, StateSpan, ThreadState,
};
use rustc_hash::FxHashMap;

use crate::writer::Writer;

/// Shorter waits get no marker.
const SHORTEST_WAIT_NS: u64 = 1_000_000;

/// The writer of one profile.
pub struct Profile<'a> {
    run: &'a Run,
    file: File,
    profile: fx::Profile,
    /// The profile's handles, by the run's ids.
    processes: Vec<fx::ProcessHandle>,
    threads: Vec<fx::ThreadHandle>,
    category: fx::CategoryHandle,
    /// Each process's memory track, and its last value.
    memory: FxHashMap<ProcessId, (fx::CounterHandle, f64)>,
}

fn timestamp(time: Nanos, run: &Run) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(time.saturating_sub(run.start.time).0)
}

impl<'a> Profile<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let start = fx::ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
            run.start.wall,
        ));
        let name = run
            .processes
            .first()
            .map_or("kymo", |process| &process.name);
        let mut profile = fx::Profile::new(name, start, fx::SamplingInterval::from_millis(1));
        profile.set_symbolicated(true);
        let ids = SystemIds::new(run);
        let mut processes = Vec::new();
        for (process, &pid) in run.processes.iter().zip(&ids.pids) {
            let handle = profile.add_process(&process.name, pid, timestamp(process.start, run));
            if let Some(end) = process.end {
                profile.set_process_end_time(handle, timestamp(end, run));
            }
            processes.push(handle);
        }
        let mut threads = Vec::new();
        for (thread, PidTid { pid, tid }) in run.threads.iter().zip(ids.threads) {
            let process = processes[thread.process.index()];
            let handle = profile.add_thread(process, tid, timestamp(thread.start, run), pid == tid);
            profile.set_thread_name(handle, &thread.name);
            if let Some(end) = thread.end {
                profile.set_thread_end_time(handle, timestamp(end, run));
            }
            threads.push(handle);
        }
        let category = profile.add_category("Native", fx::CategoryColor::Yellow);
        Self {
            run,
            file,
            profile,
            processes,
            threads,
            category,
            memory: FxHashMap::default(),
        }
    }

    fn stack(&mut self, thread: fx::ThreadHandle, stack: Stack) -> Option<fx::StackHandle> {
        let describe = |frame: &Frame| fx::FrameInfo {
            frame: fx::Frame::Label(self.profile.intern_string(self.run.text(frame.function))),
            category_pair: self.category.into(),
            flags: fx::FrameFlags::empty(),
        };
        let frames: Vec<_> = self.run.stacks.frames_of(stack).map(describe).collect();
        self.profile
            .intern_stack_frames(thread, frames.into_iter().rev())
    }
}

impl Observer for Profile<'_> {
    fn sample(&mut self, sample: &Sample) {
        let thread = self.threads[sample.thread.index()];
        let stack = self.stack(thread, sample.stack);
        let mut cpu_time = fx::CpuDelta::ZERO;
        if self.run.sampling.is_clock {
            cpu_time = fx::CpuDelta::from_nanos(sample.weight);
            self.profile
                .set_interval(fx::SamplingInterval::from_nanos(sample.weight.max(1)));
        }
        self.profile
            .add_sample(thread, timestamp(sample.time, self.run), stack, cpu_time, 1);
    }

    fn span(&mut self, span: &StateSpan) {
        if span.state != ThreadState::Running && span.end.0 - span.start.0 >= SHORTEST_WAIT_NS {
            let thread = self.threads[span.thread.index()];
            let timing = fx::MarkerTiming::Interval(
                timestamp(span.start, self.run),
                timestamp(span.end, self.run),
            );
            let wait = Wait(self.profile.intern_string(span.state.as_str()));
            let marker = self.profile.add_marker(thread, timing, wait);
            let stack = span.stack.and_then(|stack| self.stack(thread, stack));
            self.profile.set_marker_stack(thread, marker, stack);
        }
    }

    /// Only resident memory is written, as the viewer draws only the kinds of counter that it
    /// knows.
    fn reading(&mut self, reading: &Reading) {
        let Owner::Process(id) = reading.owner else {
            return;
        };
        if self.run.counters[reading.counter.index()].name != "resident_memory" {
            return;
        }
        let (counter, last_value) = self.memory.entry(id).or_insert_with(|| {
            let process = self.processes[id.index()];
            let counter = self
                .profile
                .add_counter(process, "malloc", "Memory", "Resident memory");
            (counter, 0.0)
        });
        let change = reading.value - std::mem::replace(last_value, reading.value);
        self.profile
            .add_counter_sample(*counter, timestamp(reading.time, self.run), change, 0);
    }
}

impl Writer for Profile<'_> {
    fn finish(self) -> io::Result<()> {
        let mut out = BufWriter::new(self.file);
        serde_json::to_writer(&mut out, &self.profile)?;
        out.flush()
    }
}

/// A marker with a name and no fields.
struct Wait(fx::StringHandle);

impl fx::StaticSchemaMarker for Wait {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Wait";
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.0
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        fx::CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}
