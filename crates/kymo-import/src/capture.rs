//! What one host's files hold, on its way into one part of a run.

use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;

use super::error::{ImportError, Result};
use super::gpus::Gpus;
use super::nesting::Nesting;
use super::samples::Samples;
use super::staging::{Event, Shape, Staging};

/// As nanoseconds since 1970, the year 2116.
const MAX_TIME: u64 = 1 << 62;
/// Each of these is reached within a gigabyte of memory.
const MAX_PROCESSES: usize = 1 << 16;
const MAX_COUNTERS: usize = 10_000;
const MAX_THREADS: usize = 1 << 20;
const MAX_NAMES: usize = 1 << 21;
const MAX_NAME_BYTES: usize = 128 << 20;

pub struct Capture {
    pub part: PartWriter,
    pub gpus: Gpus,
    pub samples: Samples,
    /// Their times widen with their events.
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    host: Host,
    thread_ids: FxHashMap<(ProcessId, u32), ThreadId>,
    staging: Staging,
    /// How many there are of each thing that is not imported.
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
            .is_some_and(|it| it.eq_ignore_ascii_case(start))
    };
    let own = Category::ALL.into_iter().find(|it| it.as_str() == word);
    own.or_else(|| KINDS.iter().find(|it| begins(it.0)).map(|it| it.1))
        .unwrap_or(Category::Host)
}

fn shape_of(category: Category) -> Shape {
    use Category::*;
    match category {
        CudaApi | HipApi | HsaApi | Rccl | RocDecode | RocJpeg | HipFile | RocShmem => {
            Shape::Work(Work::Call)
        }
        Nvtx | Roctx | Nccl => Shape::Marker,
        _ => Shape::Region,
    }
}

fn widen((start, end): (&mut u64, &mut Option<Nanos>), [from, to]: [u64; 2]) {
    (*start, *end) = (from.min(*start), Some(Nanos(to)).max(*end));
}

impl Capture {
    pub fn new(destination: &Destination, host: Host, launch: u64) -> Result<Self> {
        let mut part = PartWriter::create(destination, host.clone(), Anchor::default(), u64::MAX)?;
        part.launch(Launch {
            id: launch,
            chosen: None,
        });
        let (gpus, samples, processes, threads, thread_ids, left_out, events) = Default::default();
        let staging = Staging::new()?;
        Ok(Self {
            part,
            gpus,
            samples,
            processes,
            threads,
            host,
            thread_ids,
            staging,
            left_out,
            events,
        })
    }

    /// One whose times are not known yet.
    pub fn add_process(&mut self, pid: u32, arguments: Vec<String>) -> ProcessId {
        let name = arguments
            .first()
            .map_or(format!("process {pid}"), |it| file_name(it).into());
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
        let it = &mut self.processes[process.index()];
        for time in times
            .into_iter()
            .flatten()
            .filter(|it| (1..MAX_TIME).contains(it))
        {
            widen((&mut it.start.0, &mut it.end), [time; 2]);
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

    /// A call, a marker or a region, as its category has it.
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
        let (process, shape) = (self.threads[thread.index()].process, shape_of(category));
        let correlation = if shape == Shape::Work(Work::Call) {
            correlation
        } else {
            0
        };
        Event {
            thread: Some(thread),
            correlation,
            ..Event::new(process, self.part.name(category, name), times, shape)
        }
    }

    pub fn dispatch(
        &mut self,
        process: ProcessId,
        name: &str,
        times: [u64; 2],
        it: Dispatch,
    ) -> Event {
        let (id, order) = (
            self.part
                .name(Category::KERNELS[self.gpus.vendor(it.device)], name),
            it.packet.map_or(0, |it| it.id),
        );
        self.samples.note_dispatch((process, order), name);
        Event {
            order,
            ..Event::new(process, id, times, Shape::Work(Work::Dispatch(it)))
        }
    }

    /// `ends` has its source and its destination, of which `None` is the host.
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
        let it = Transfer {
            device,
            stream,
            source,
            destination,
            bytes,
            is_pageable: false,
        };
        let name = self
            .part
            .name(Category::COPIES[self.gpus.vendor(device)], it.name());
        Event::new(process, name, times, Shape::Work(Work::Copy(it)))
    }

    pub fn allocation(
        &mut self,
        process: ProcessId,
        times: [u64; 2],
        category: Category,
        it: Allocation,
    ) -> Event {
        Event::new(
            process,
            self.part.name(category, &it.name(category)),
            times,
            Shape::Work(Work::Allocation(it)),
        )
    }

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
        let shape = Shape::Reading(id, owner, value);
        self.add(Event::new(process, NameId(0), [time; 2], shape))
    }

    pub fn add(&mut self, event: Event) -> Result<()> {
        let times = [event.start, event.end];
        if event.end < event.start {
            self.leave_out("event(s) that end before they start");
            return Ok(());
        }
        for (count, most, what) in [
            (self.processes.len(), MAX_PROCESSES, "processes"),
            (self.threads.len(), MAX_THREADS, "threads"),
            (event.name.index(), MAX_NAMES, "names"),
            (self.part.name_bytes(), MAX_NAME_BYTES, "bytes of names"),
        ] {
            if count > most {
                return Err(ImportError::past_limit(format_args!(
                    "it has over {most} {what}"
                )));
            }
        }
        self.count(event.process, times)?;
        if let Some(it) = event.thread.map(|id| &mut self.threads[id.index()]) {
            widen((&mut it.start.0, &mut it.end), times);
        }
        self.staging.add(&event)
    }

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

    fn count(&mut self, process: ProcessId, times: [u64; 2]) -> Result<()> {
        if times[1] >= MAX_TIME {
            return Err(ImportError::damaged(format_args!(
                "{} ns is too late to be a time",
                times[1]
            )));
        }
        let it = &mut self.processes[process.index()];
        widen((&mut it.start.0, &mut it.end), times);
        self.events += 1;
        Ok(())
    }

    /// Counts one more of something that runs have no place for.
    pub fn leave_out(&mut self, what: &str) {
        let key = if self.left_out.len() < 20 || self.left_out.contains_key(what) {
            what
        } else {
            "other record(s)"
        };
        *self.left_out.entry(key.into()).or_default() += 1;
    }

    /// Returns how many records it has taken.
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
            part.gap(format!(
                "The import left out {count} {what}. The original file still has them"
            ));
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
        part.close(anchor(end)).map_err(|it| unwritable(&it))?;
        Ok(self.events)
    }

    /// Gives the processes and threads their final times, and returns the span of all.
    fn define_owners(&mut self) -> [u64; 2] {
        let end = self
            .processes
            .iter()
            .filter_map(|it| it.end.map(u64::from))
            .max()
            .unwrap_or(0);
        let start = self
            .processes
            .iter()
            .map(|it| it.start.0)
            .fold(end, u64::min);
        let mut has_thread = vec![false; self.processes.len()];
        self.threads
            .iter()
            .for_each(|it| has_thread[it.process.index()] = true);
        for (id, has_thread) in (0..).zip(has_thread) {
            let it = &mut self.processes[id as usize];
            let life = it.end.map(u64::from).map_or((start, Some(start)), |_| {
                (it.start.0, it.end.map(u64::from))
            });
            (it.start, it.end) = (Nanos(life.0), life.1.map(Nanos));
            if it.arguments.is_empty() {
                it.arguments.push(it.name.clone());
            }
            self.part.update_process(ProcessId(id), it);
            let pid = it.pid;
            if !has_thread {
                self.thread(ProcessId(id), pid);
            }
        }
        for (id, it) in (0..).zip(&mut self.threads) {
            let process = &self.processes[it.process.index()];
            let life = it
                .end
                .map(u64::from)
                .map_or((process.start.0, process.end.map(u64::from)), |_| {
                    (it.start.0, it.end.map(u64::from))
                });
            (it.start, it.end) = (Nanos(life.0), life.1.map(Nanos));
            if it.name.is_empty() {
                it.name.clone_from(&process.name);
            }
            self.part.update_thread(ThreadId(id), it);
        }
        [start, end]
    }
}
