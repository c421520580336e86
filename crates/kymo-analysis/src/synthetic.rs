//! Writes small runs (stored recordings) by hand, for tests that need exact times.
//!
//! The tests of `kymo-report` include this file too. All times are milliseconds from the start.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.
#![allow(dead_code, reason = "each crate's tests use a part of it")]

use std::collections::BTreeMap;
use std::path::PathBuf;

use kymo_store::*;

/// The instant that lies `millis` after the start. Zero would mean that a time is not known.
pub fn at(millis: u64) -> Nanos {
    Nanos::from_millis(1000 + millis)
}

/// A run under construction, with one part for each process.
pub struct Recording {
    folder: tempfile::TempDir,
    parts: Vec<PathBuf>,
}

impl Recording {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            parts: Vec::new(),
        }
    }

    /// Begins a process that lives from the start until `end`, with its main thread.
    pub fn process(&mut self, pid: u32, rank: Option<u32>, end: u64) -> ProcessWriter {
        let path = self.folder.path().join(pid.to_string());
        let destination = Destination::at(&path, false).unwrap();
        self.parts.push(path);
        let anchor = Anchor {
            time: at(0),
            ..Anchor::default()
        };
        let mut part = PartWriter::create(&destination, Host::default(), anchor, u64::MAX).unwrap();
        let id = part.add_process(&Process {
            pid,
            name: "app".into(),
            arguments: vec!["./app".into()],
            start: at(0),
            end: Some(at(end)),
            exit_code: Some(0),
            rank,
            cpus: Some(4),
            ..Process::default()
        });
        let mut process = ProcessWriter {
            part,
            id,
            observations: ObservationStream::default(),
            regions: BTreeMap::new(),
            gpu: GpuStream::new(id),
            locations: 0,
            paths: 0,
        };
        process.thread(pid, 0, end);
        process
    }

    pub fn open(&self) -> Run {
        Run::open(&self.parts).unwrap()
    }

    /// Opens the run as a report does that adds up the summaries of the parts.
    pub fn outline(&self) -> Run {
        Run::open_for(&self.parts, Purpose::Outline).unwrap()
    }
}

/// The main thread of a process, in the ids of its part.
pub const MAIN: ThreadId = ThreadId(0);

/// Writes the events of one process. Those of one thread must come in order.
pub struct ProcessWriter {
    pub part: PartWriter,
    id: ProcessId,
    observations: ObservationStream,
    regions: BTreeMap<ThreadId, RegionStream>,
    gpu: GpuStream,
    locations: u32,
    paths: u32,
}

impl ProcessWriter {
    pub fn thread(&mut self, tid: u32, start: u64, end: u64) -> ThreadId {
        self.part.add_thread(&Thread {
            process: self.id,
            tid,
            name: "app".into(),
            start: at(start),
            end: Some(at(end)),
        })
    }

    /// Defines a stack of `functions`, the outermost first. All lie at line 7 of `app.c`.
    pub fn stack(&mut self, functions: &[&str]) -> Stack {
        let file = Some(self.part.name(Category::Symbol, "/src/app.c"));
        let mut stack: Option<Stack> = None;
        for function in functions {
            let callers = stack.map(|outer| {
                self.part.add_path(outer);
                self.paths += 1;
                PathId(self.paths - 1)
            });
            let leaf = LocationId(self.locations);
            self.locations += 1;
            self.part.add_location("/bin/app", self.locations.into());
            let function = self.part.name(Category::Symbol, function);
            self.part.describe_location(
                leaf,
                vec![Frame {
                    kind: FrameKind::Native,
                    function,
                    file,
                    line: 7,
                }],
            );
            stack = Some(Stack { callers, leaf });
        }
        stack.unwrap()
    }

    /// The thread runs in a stack of `functions`, and is sampled every millisecond.
    pub fn work(&mut self, thread: ThreadId, functions: &[&str], start: u64, end: u64) {
        let stack = self.stack(functions);
        for millis in start..end {
            let sample = Sample {
                thread,
                time: at(millis),
                stack,
                weight: 1_000_000,
                is_truncated: false,
            };
            self.observations
                .push(Observation::Sample(sample), &mut self.part);
        }
        self.span(thread, ThreadState::Running, None, start, end);
    }

    /// The thread is blocked in a stack of `functions`.
    pub fn sleep(&mut self, thread: ThreadId, functions: &[&str], start: u64, end: u64) {
        let stack = self.stack(functions);
        self.span(thread, ThreadState::Blocked, Some(stack), start, end);
    }

    pub fn span(
        &mut self,
        thread: ThreadId,
        state: ThreadState,
        stack: Option<Stack>,
        start: u64,
        end: u64,
    ) {
        let span = StateSpan {
            thread,
            start: at(start),
            end: at(end),
            state,
            stack,
            is_estimated: false,
            goes_on: false,
        };
        self.observations
            .push(Observation::Span(span), &mut self.part);
    }

    fn regions_of(&mut self, thread: ThreadId) -> &mut RegionStream {
        self.regions
            .entry(thread)
            .or_insert_with(|| RegionStream::new(thread, at(0)))
    }

    /// The thread enters a traced function, whose name says which library it is from.
    pub fn enter(&mut self, thread: ThreadId, function: &str, time: u64) {
        let category = match function.split_once('_') {
            Some(("MPI", _)) => Category::Mpi,
            Some(("pthread", _)) => Category::Pthread,
            _ => Category::Host,
        };
        let name = self.part.name(category, function);
        self.regions_of(thread).enter(at(time), name, true, 0);
    }

    pub fn exit(&mut self, thread: ThreadId, time: u64, ending: Ending) {
        self.regions_of(thread).exit(at(time), ending);
    }

    /// The thread makes a traced call that has no callees.
    pub fn call(&mut self, thread: ThreadId, function: &str, start: u64, end: u64, notes: &[Note]) {
        self.enter(thread, function, start);
        for note in notes {
            self.regions_of(thread).note(*note);
        }
        self.exit(thread, end, Ending::Returned);
    }

    /// A kernel that the main thread has launched runs on stream 7.
    pub fn kernel(&mut self, name: &str, start: u64, end: u64) {
        let device = self.part.device(Device {
            uuid: "GPU-1".into(),
            name: "Test GPU".into(),
            ..Device::default()
        });
        let work = Work::Dispatch(Dispatch {
            device,
            stream: 7,
            ..Dispatch::default()
        });
        self.gpu_event(Category::CudaKernelDispatch, name, work, start, end);
    }

    /// The main thread calls CUDA.
    pub fn gpu_call(&mut self, name: &str, start: u64, end: u64) {
        self.gpu_event(Category::CudaApi, name, Work::Call, start, end);
    }

    fn gpu_event(&mut self, category: Category, name: &str, work: Work, start: u64, end: u64) {
        let event = GpuEvent {
            name: self.part.name(category, name),
            start: at(start),
            end: at(end),
            correlation: 0,
            origin: Origin {
                thread: Some(MAIN),
                ..Origin::default()
            },
            work,
        };
        self.gpu.push(&event, &mut self.part);
    }

    pub fn close(mut self) {
        self.observations.flush(&mut self.part);
        self.gpu.flush(&mut self.part);
        for regions in self.regions.values_mut() {
            regions.flush(&mut self.part);
        }
        self.part
            .close(Anchor {
                time: at(10_000),
                ..Anchor::default()
            })
            .unwrap();
    }
}

/// The main thread waits for two workers, of which one has four times the work of the other.
pub fn uneven_workers() -> Recording {
    let mut recording = Recording::new();
    let mut process = recording.process(100, None, 220);
    let slow = process.thread(101, 10, 210);
    let fast = process.thread(102, 10, 60);
    process.work(MAIN, &["main", "setup"], 0, 10);
    process.sleep(MAIN, &["main", "pthread_join"], 10, 210);
    process.work(MAIN, &["main", "finish"], 210, 220);
    process.work(slow, &["worker", "solve"], 10, 210);
    process.work(fast, &["worker", "solve"], 10, 60);
    process.close();
    recording
}

/// Two ranks take five traced steps. In each, rank 0 waits for a message from the slower rank 1.
pub fn late_rank() -> Recording {
    let mut recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.process(200 + rank, Some(rank), 200);
        for step in 0..5 {
            let start = 40 * step;
            let message = PeerMessage {
                peer: 1 - rank,
                tag: 0,
                communicator: 0,
                bytes: 4096,
                number: step + 1,
            };
            if rank == 0 {
                process.call(MAIN, "step", start, start + 10, &[]);
                process.call(
                    MAIN,
                    "MPI_Recv",
                    start + 10,
                    start + 40,
                    &[Note::Receive(message)],
                );
            } else {
                process.call(MAIN, "step", start, start + 39, &[]);
                process.call(
                    MAIN,
                    "MPI_Send",
                    start + 39,
                    start + 40,
                    &[Note::Send(message)],
                );
            }
        }
        process.close();
    }
    recording
}

/// The host loads a batch while the GPU is idle, and then waits for a kernel, three times over.
pub fn starved_gpu() -> Recording {
    let mut recording = Recording::new();
    let mut process = recording.process(300, None, 150);
    for start in [0, 50, 100] {
        process.work(MAIN, &["main", "load_batch"], start, start + 39);
        process.gpu_call("cudaLaunchKernel", start + 39, start + 40);
        process.kernel("gemm", start + 40, start + 50);
        process.gpu_call("cudaDeviceSynchronize", start + 40, start + 50);
    }
    process.close();
    recording
}
