//! The Firefox Profiler's processed format: samples, waits and memory.
//!
//! It is stored by columns, so this export alone holds all its samples in memory.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use fxprof_processed_profile as fx;
use kymo_analysis::timeline::{PidTid, SystemIds};
use kymo_store::*;
use rustc_hash::FxHashMap;

/// Shorter waits get no marker.
const SHORTEST_WAIT_NS: u64 = 1_000_000;

pub struct Profile<'a> {
    run: &'a Run,
    file: File,
    profile: fx::Profile,
    processes: Vec<fx::ProcessHandle>,
    threads: Vec<fx::ThreadHandle>,
    category: fx::CategoryHandle,
    /// Each process's memory track, and its last value.
    memory: FxHashMap<ProcessId, (fx::CounterHandle, f64)>,
}

fn timestamp(time: u64, run: &Run) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(time.saturating_sub(run.start.time.0))
}

impl<'a> Profile<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let start = fx::ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
            run.start.wall,
        ));
        let name = run.processes.first().map_or("kymo", |it| &it.name);
        let mut profile = fx::Profile::new(name, start, fx::SamplingInterval::from_millis(1));
        profile.set_symbolicated(true);
        let ids = SystemIds::new(run);
        let processes = run.processes.iter().zip(&ids.pids).map(|(it, pid)| {
            let process = profile.add_process(&it.name, *pid, timestamp(it.start.0, run));
            it.end
                .map(u64::from)
                .inspect(|end| profile.set_process_end_time(process, timestamp(*end, run)));
            process
        });
        let processes: Vec<_> = processes.collect();
        let threads = run
            .threads
            .iter()
            .zip(ids.threads)
            .map(|(it, PidTid { pid, tid })| {
                let thread = profile.add_thread(
                    processes[it.process.index()],
                    tid,
                    timestamp(it.start.0, run),
                    pid == tid,
                );
                profile.set_thread_name(thread, &it.name);
                it.end
                    .map(u64::from)
                    .inspect(|end| profile.set_thread_end_time(thread, timestamp(*end, run)));
                thread
            });
        let (threads, category) = (
            threads.collect(),
            profile.add_category("Native", fx::CategoryColor::Yellow),
        );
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
        let frame = |it: &Frame| fx::FrameInfo {
            frame: fx::Frame::Label(self.profile.intern_string(self.run.text(it.function))),
            category_pair: self.category.into(),
            flags: fx::FrameFlags::empty(),
        };
        let frames: Vec<_> = self.run.stacks.frames_of(stack).map(frame).collect();
        self.profile
            .intern_stack_frames(thread, frames.into_iter().rev())
    }
}

impl Observer for Profile<'_> {
    fn sample(&mut self, it: &Sample) {
        let (thread, is_clock) = (self.threads[it.thread.index()], self.run.sampling.is_clock);
        let (stack, cpu) = (
            self.stack(thread, it.stack),
            if is_clock { it.weight } else { 0 },
        );
        if is_clock {
            self.profile
                .set_interval(fx::SamplingInterval::from_nanos(it.weight.max(1)));
        }
        self.profile.add_sample(
            thread,
            timestamp(it.time.0, self.run),
            stack,
            fx::CpuDelta::from_nanos(cpu),
            1,
        );
    }

    fn span(&mut self, it: &Span) {
        if it.state != State::Running && it.end.0 - it.start.0 >= SHORTEST_WAIT_NS {
            let thread = self.threads[it.thread.index()];
            let timing = fx::MarkerTiming::Interval(
                timestamp(it.start.0, self.run),
                timestamp(it.end.0, self.run),
            );
            let wait = Wait(self.profile.intern_string(it.state.as_str()));
            let marker = self.profile.add_marker(thread, timing, wait);
            let stack = it.stack.and_then(|stack| self.stack(thread, stack));
            self.profile.set_marker_stack(thread, marker, stack);
        }
    }

    /// The viewer draws only the kinds of counter that it knows.
    fn reading(&mut self, it: &Reading) {
        if let (Owner::Process(id), "resident_memory") =
            (it.owner, &*self.run.counters[it.counter.index()].name)
        {
            let (counter, last) = self.memory.entry(id).or_insert_with(|| {
                (
                    self.profile.add_counter(
                        self.processes[id.index()],
                        "malloc",
                        "Memory",
                        "Resident memory",
                    ),
                    0.0,
                )
            });
            let change = it.value - std::mem::replace(last, it.value);
            self.profile
                .add_counter_sample(*counter, timestamp(it.time.0, self.run), change, 0);
        }
    }
}

impl crate::writer::Writer for Profile<'_> {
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
