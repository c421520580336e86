//! Gathers the events of one imported file, and writes them as one part of a run.
//!
//! A format's reader defines processes and threads here, makes an [`Event`] for each record, and
//! adds it. The events may come in any order. [`PartBuilder::finish`] sorts and stores them.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.

use std::collections::BTreeMap;

use kymo_store::{
    Allocation, Anchor, Category, Counter, Destination, DeviceId, Dispatch, Gap, Host, Instruction,
    Launch, NameId, Nanos, Owner, PartWriter, PcSample, Process, ProcessId, Signatures, Stop,
    Thread, ThreadId, Ticks, Transfer, Work, file_name,
};
use rustc_hash::FxHashMap;

use crate::error::{ImportError, Result};
use crate::gpus::Gpus;
use crate::nesting::Nesting;
use crate::samples::Samples;
use crate::staging::{Event, EventKind, Staging};

/// A later time is taken for damage. As nanoseconds since 1970, this is the year 2116.
const MAX_TIME: u64 = 1 << 62;
/// This limit and the next ones keep an import within a gigabyte of memory.
const MAX_PROCESSES: usize = 1 << 16;
const MAX_COUNTERS: usize = 10_000;
const MAX_THREADS: usize = 1 << 20;
const MAX_NAMES: usize = 1 << 21;
const MAX_NAME_BYTES: usize = 128 << 20;
/// Each kind of record that is left out gets a gap, up to this many.
const MAX_LEFT_OUT_KINDS: usize = 20;

/// One part of the run, while its file is being read.
pub struct PartBuilder {
    pub part: PartWriter,
    pub gpus: Gpus,
    pub samples: Samples,
    /// The processes and threads so far, by their ids. Their lifetimes widen as their events come.
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    host: Host,
    thread_ids: FxHashMap<(ProcessId, u32), ThreadId>,
    staging: Staging,
    /// How many records of each kind have not been imported.
    left_out: BTreeMap<String, u64>,
    events: u64,
}

/// The category for a tool's word, such as `rocm_hip_api` or `HIP_RUNTIME_API_EXT`.
pub fn category_of(word: &str) -> Category {
    const KINDS: [(&str, Category); 10] = [
        ("HIP_", Category::HipApi),
        ("HSA_", Category::HsaApi),
        ("MARKER_", Category::Roctx),
        ("RCCL", Category::Rccl),
        ("ROCDECODE_", Category::RocDecode),
        ("ROCJPEG_", Category::RocJpeg),
        ("HIPFILE_", Category::HipFile),
        ("ROCSHMEM_", Category::RocShmem),
        ("OMPT", Category::OpenMp),
        ("CUDA_API", Category::CudaApi),
    ];
    let begins = |start: &str| {
        word.get(..start.len())
            .is_some_and(|beginning| beginning.eq_ignore_ascii_case(start))
    };
    let own = Category::ALL
        .into_iter()
        .find(|category| category.as_str() == word);
    own.or_else(|| {
        KINDS
            .iter()
            .find(|(start, _)| begins(start))
            .map(|(_, category)| *category)
    })
    .unwrap_or(Category::Host)
}

fn kind_of(category: Category) -> EventKind {
    use Category::*;
    match category {
        CudaApi | HipApi | HsaApi | Rccl | RocDecode | RocJpeg | HipFile | RocShmem => {
            EventKind::Work(Work::Call)
        }
        Nvtx | Roctx | Nccl => EventKind::Marker,
        _ => EventKind::Region,
    }
}

/// Widens a lifetime to include these times.
fn widen(start: &mut Nanos, end: &mut Option<Nanos>, [from, to]: [u64; 2]) {
    *start = Nanos(from).min(*start);
    *end = Some(Nanos(to)).max(*end);
}

impl PartBuilder {
    pub fn new(destination: &Destination, host: Host, launch: u64) -> Result<Self> {
        let mut part = PartWriter::create(destination, host.clone(), Anchor::default(), u64::MAX)?;
        part.launch(Launch {
            id: launch,
            chosen: None,
        });
        Ok(Self {
            part,
            gpus: Gpus::default(),
            samples: Samples::default(),
            processes: Vec::new(),
            threads: Vec::new(),
            host,
            thread_ids: FxHashMap::default(),
            staging: Staging::new()?,
            left_out: BTreeMap::new(),
            events: 0,
        })
    }

    /// Defines a process, whose times follow from its events.
    pub fn add_process(&mut self, pid: u32, arguments: Vec<String>) -> ProcessId {
        let name = arguments
            .first()
            .map_or(format!("process {pid}"), |program| {
                file_name(program).into()
            });
        let process = Process {
            pid,
            name,
            arguments,
            start: Nanos::MAX,
            ..Process::default()
        };
        let id = self.part.add_process(&process);
        self.processes.push(process);
        id
    }

    /// Notes that a process was running between these times, as far as they are known.
    pub fn lasts(&mut self, process: ProcessId, times: [Option<u64>; 2]) {
        let Process { start, end, .. } = &mut self.processes[process.index()];
        for time in times.into_iter().flatten() {
            if (1..MAX_TIME).contains(&time) {
                widen(start, end, [time; 2]);
            }
        }
    }

    /// The id of a thread, which is defined on first use.
    pub fn thread(&mut self, process: ProcessId, tid: u32) -> ThreadId {
        *self.thread_ids.entry((process, tid)).or_insert_with(|| {
            let thread = Thread {
                process,
                tid,
                start: Nanos::MAX,
                ..Thread::default()
            };
            let id = self.part.add_thread(&thread);
            self.threads.push(thread);
            id
        })
    }

    /// Makes the event for a span on a thread. Its category decides whether it is a GPU call, a
    /// marker or a region.
    pub fn span(
        &mut self,
        thread: ThreadId,
        (category, name): (Category, &str),
        times: [u64; 2],
        correlation: u64,
    ) -> Event {
        let category = if category.is_region() {
            category
        } else {
            Category::Host
        };
        let (process, kind) = (self.threads[thread.index()].process, kind_of(category));
        let correlation = if kind == EventKind::Work(Work::Call) {
            correlation
        } else {
            0
        };
        Event {
            thread: Some(thread),
            correlation,
            ..Event::new(process, self.part.name(category, name), times, kind)
        }
    }

    /// Makes the event for one execution of a kernel.
    pub fn dispatch(
        &mut self,
        process: ProcessId,
        name: &str,
        times: [u64; 2],
        dispatch: Dispatch,
    ) -> Event {
        let category = Category::KERNELS[self.gpus.vendor(dispatch.device)];
        let id = self.part.name(category, name);
        let order = dispatch.packet.map_or(0, |packet| packet.id);
        self.samples.note_dispatch((process, order), name);
        Event {
            order,
            ..Event::new(
                process,
                id,
                times,
                EventKind::Work(Work::Dispatch(dispatch)),
            )
        }
    }

    /// Makes the event for a copy. `ends` has its source and its destination, of which `None` is
    /// the host.
    pub fn copy(
        &mut self,
        process: ProcessId,
        times: [u64; 2],
        ends: [Option<DeviceId>; 2],
        stream: u32,
        bytes: u64,
    ) -> Event {
        let [source, destination] = ends;
        let device = destination
            .or(source)
            .unwrap_or_else(|| self.gpus.any(&mut self.part));
        let transfer = Transfer {
            device,
            stream,
            source,
            destination,
            bytes,
            is_pageable: false,
        };
        let name = self
            .part
            .name(Category::COPIES[self.gpus.vendor(device)], transfer.name());
        Event::new(process, name, times, EventKind::Work(Work::Copy(transfer)))
    }

    /// Makes the event for an allocation or a release of memory.
    pub fn allocation(
        &mut self,
        process: ProcessId,
        times: [u64; 2],
        category: Category,
        allocation: Allocation,
    ) -> Event {
        Event::new(
            process,
            self.part.name(category, &allocation.name(category)),
            times,
            EventKind::Work(Work::Allocation(allocation)),
        )
    }

    /// Adds one reading of a counter.
    pub fn add_reading(
        &mut self,
        process: ProcessId,
        time: u64,
        (counter, owner): (&Counter, Owner),
        value: f64,
    ) -> Result<()> {
        let id = self.part.counter(counter);
        if id.index() >= MAX_COUNTERS {
            return Err(ImportError::past_limit(format_args!(
                "it has over {MAX_COUNTERS} counters"
            )));
        }
        let kind = EventKind::Reading(id, owner, value);
        self.add(Event::new(process, NameId(0), [time; 2], kind))
    }

    /// Adds an event, unless the file is past one of the limits.
    pub fn add(&mut self, event: Event) -> Result<()> {
        let times = [event.start, event.end];
        if event.end < event.start {
            self.leave_out("event(s) that end before they start");
            return Ok(());
        }
        for (count, limit, what) in [
            (self.processes.len(), MAX_PROCESSES, "processes"),
            (self.threads.len(), MAX_THREADS, "threads"),
            (event.name.index(), MAX_NAMES, "names"),
            (self.part.name_bytes(), MAX_NAME_BYTES, "bytes of names"),
        ] {
            if count > limit {
                return Err(ImportError::past_limit(format_args!(
                    "it has over {limit} {what}"
                )));
            }
        }
        self.count(event.process, times)?;
        if let Some(thread) = event.thread.map(|id| &mut self.threads[id.index()]) {
            widen(&mut thread.start, &mut thread.end, times);
        }
        self.staging.add(&event)
    }

    /// Adds a sample of a GPU's instructions.
    pub fn add_sample(
        &mut self,
        process: ProcessId,
        instruction: Instruction,
        sample: PcSample,
    ) -> Result<()> {
        self.count(process, [sample.time.0; 2])?;
        self.samples
            .add(process, instruction, sample, &mut self.part);
        Ok(())
    }

    /// Counts a record, and widens the lifetime of its process to include it.
    fn count(&mut self, process: ProcessId, times: [u64; 2]) -> Result<()> {
        if times[1] >= MAX_TIME {
            return Err(ImportError::damaged(format_args!(
                "{} ns is too late to be a time",
                times[1]
            )));
        }
        let Process { start, end, .. } = &mut self.processes[process.index()];
        widen(start, end, times);
        self.events += 1;
        Ok(())
    }

    /// Counts a record that runs have no place for. `what` names its kind, for a gap.
    pub fn leave_out(&mut self, what: &str) {
        let key = if self.left_out.len() < MAX_LEFT_OUT_KINDS || self.left_out.contains_key(what) {
            what
        } else {
            "other record(s)"
        };
        *self.left_out.entry(key.into()).or_default() += 1;
    }

    /// Stores all events, closes the part, and returns how many records it has taken.
    pub fn finish(mut self) -> Result<u64> {
        let [start, end] = self.define_owners();
        // The files do not say what time of day their clock showed.
        let anchor = |time| Anchor {
            time: Nanos(time),
            ticks: Ticks(0),
            wall: time,
        };
        let Self {
            mut part,
            samples,
            staging,
            ..
        } = self;
        part.restart(self.host, anchor(start));
        for (what, count) in self.left_out {
            let text =
                format!("The import left out {count} {what}. The original file still has them");
            part.add_gap(Gap::counted("not_imported", count, text));
        }
        let (mut signatures, mut nesting) = (Signatures::default(), Nesting::new(ProcessId(0)));
        staging.drain(|event| {
            if event.process != nesting.process {
                std::mem::replace(&mut nesting, Nesting::new(event.process)).finish(&mut part);
            }
            nesting.add(event, &mut signatures, &mut part);
        })?;
        nesting.finish(&mut part);
        samples.finish(&mut part);
        signatures.finish(&mut part);
        let unwritable = |cause: &std::io::Error| {
            ImportError::of_output(format_args!(
                "cannot write the run: {cause}. Choose a place with free space"
            ))
        };
        if let Some(Stop::Failed(cause)) = part.stop() {
            return Err(unwritable(cause));
        }
        part.close(anchor(end))
            .map_err(|error| unwritable(&error))?;
        Ok(self.events)
    }

    /// Gives the processes and threads their final times, and returns the start and the end of all.
    fn define_owners(&mut self) -> [u64; 2] {
        let ends = self.processes.iter().filter_map(|process| process.end);
        let end = ends.max().unwrap_or(Nanos::ZERO);
        let start = self
            .processes
            .iter()
            .map(|process| process.start)
            .fold(end, Nanos::min);
        let mut has_thread = vec![false; self.processes.len()];
        for thread in &self.threads {
            has_thread[thread.process.index()] = true;
        }
        for (id, has_thread) in (0..).zip(has_thread) {
            let process = &mut self.processes[id as usize];
            if process.end.is_none() {
                (process.start, process.end) = (start, Some(start));
            }
            if process.arguments.is_empty() {
                process.arguments.push(process.name.clone());
            }
            self.part.update_process(ProcessId(id), process);
            let pid = process.pid;
            if !has_thread {
                self.thread(ProcessId(id), pid);
            }
        }
        for (id, thread) in (0..).zip(&mut self.threads) {
            let process = &self.processes[thread.process.index()];
            if thread.end.is_none() {
                (thread.start, thread.end) = (process.start, process.end);
            }
            if thread.name.is_empty() {
                thread.name.clone_from(&process.name);
            }
            self.part.update_thread(ThreadId(id), thread);
        }
        [start.0, end.0]
    }
}
