//! A stand-in for the recorder in unit tests. It writes a real run, and reads it back.

use kymo_abi::message::AgentMessage;
use kymo_store::{
    Anchor, Arguments, CollectiveEvent, Destination, Device, DeviceId, Dispatch, GpuEvent, Host,
    NameId, Nanos, Observer, Origin, PartWriter, PcSample, Process, ProcessId, Reading, Region,
    Run, Thread, ThreadId, Ticks, TimeRange, Visitor, Work,
};
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use crate::context::Context;

/// A vendor's record of `length` bytes. Each `(offset, value)` is written little-endian, without its high
/// zero bytes, and all else is zero.
pub fn record_with(length: usize, fields: &[(usize, u64)]) -> Vec<u8> {
    let mut record = vec![0; length];
    for &(offset, value) in fields {
        for (byte, part) in record[offset..].iter_mut().zip(value.to_le_bytes()) {
            *byte |= part;
        }
    }
    record
}

/// Feeds messages to the crate's decoder, as a profiled process does.
pub struct TestProcess {
    decoder: crate::Decoder,
    recorder: TestRecorder,
}

impl TestProcess {
    pub fn new() -> Self {
        let recorder = TestRecorder::new();
        Self {
            decoder: crate::Decoder::new(recorder.process),
            recorder,
        }
    }

    pub fn send<M: AgentMessage>(&mut self, message: M, tail: &[u8]) {
        self.decoder.message(
            M::ID,
            &[message.encode(), tail].concat(),
            &mut self.recorder,
        );
    }

    pub fn finish(mut self) -> Recorded {
        self.decoder.finish(Nanos(1000), &mut self.recorder.part);
        self.recorder.finish()
    }
}

/// Records one process, on a clock whose ticks are nanoseconds.
pub struct TestRecorder {
    pub part: PartWriter,
    pub process: ProcessId,
    threads: FxHashMap<u32, ThreadId>,
    folder: TempDir,
}

impl TestRecorder {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let destination = Destination::at(&folder.path().join("run.kymo"), true).unwrap();
        destination.commit().unwrap();
        let mut part =
            PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
        let process = part.add_process(&Process::default());
        Self {
            part,
            process,
            threads: FxHashMap::default(),
            folder,
        }
    }

    /// The id of a device without properties.
    pub fn device(&mut self) -> DeviceId {
        self.part.device(Device::default())
    }

    /// A kernel that has run on stream 0 of [`Self::device`], and knows nothing of its launch.
    pub fn kernel(&mut self, name: &str, correlation: u64, start: u64, end: u64) -> GpuEvent {
        let device = self.device();
        GpuEvent {
            name: self
                .part
                .name(kymo_store::Category::CudaKernelDispatch, name),
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            origin: Origin::default(),
            work: Work::Dispatch(Dispatch {
                device,
                ..Dispatch::default()
            }),
        }
    }

    /// Closes the run, and reads all that it holds.
    pub fn finish(self) -> Recorded {
        self.part.close(Anchor::default()).unwrap();
        let run = Run::open(&[self.folder.path().join("run.kymo")]).unwrap();
        let mut collector = Collector {
            run: &run,
            stored: StoredEvents::default(),
        };
        run.replay(TimeRange::ALL, &mut collector, &mut |_| ())
            .unwrap();
        let stored = collector.stored;
        Recorded { run, stored }
    }
}

impl Context for TestRecorder {
    fn part(&mut self) -> &mut PartWriter {
        &mut self.part
    }

    fn time(&mut self, ticks: Ticks) -> Nanos {
        Nanos(ticks.0)
    }

    fn thread(&mut self, tid: u32, _: Nanos) -> ThreadId {
        let thread = Thread {
            tid,
            ..Thread::default()
        };
        *self
            .threads
            .entry(tid)
            .or_insert_with(|| self.part.add_thread(&thread))
    }
}

/// The events of a run, in the order in which they were written.
#[derive(Default)]
pub struct StoredEvents {
    pub gpu: Vec<GpuEvent>,
    /// Each argument or counter of any event, as `name=value`.
    pub values: Vec<String>,
    pub collectives: Vec<CollectiveEvent>,
    pub readings: Vec<Reading>,
    pub pc_samples: Vec<PcSample>,
}

/// A finished run.
pub struct Recorded {
    pub run: Run,
    pub stored: StoredEvents,
}

impl Recorded {
    /// Each GPU event, as `name start..end`.
    pub fn timeline(&self) -> Vec<String> {
        let describe = |event: &GpuEvent| {
            format!(
                "{} {}..{}",
                self.run.text(event.name),
                event.start,
                event.end
            )
        };
        self.stored.gpu.iter().map(describe).collect()
    }

    /// The first GPU event with this name.
    pub fn event(&self, name: &str) -> &GpuEvent {
        let mut events = self.stored.gpu.iter();
        events
            .find(|event| self.run.text(event.name) == name)
            .expect(name)
    }

    /// The ranges around the first event with this name, as `outer/inner`.
    pub fn ranges_around(&self, name: &str) -> String {
        let inner_first = self.run.range_names(self.event(name).origin.range);
        let mut names = Vec::from_iter(inner_first.map(|name| self.run.text(name)));
        names.reverse();
        names.join("/")
    }

    /// Each gap, as `code count`.
    pub fn gaps(&self) -> Vec<String> {
        let gaps = self.run.gaps.iter();
        gaps.map(|gap| format!("{} {}", gap.code, gap.count))
            .collect()
    }
}

struct Collector<'a> {
    run: &'a Run,
    stored: StoredEvents,
}

impl Observer for Collector<'_> {
    fn reading(&mut self, reading: &Reading) {
        self.stored.readings.push(*reading);
    }
}

impl Visitor for Collector<'_> {
    type Thread = ();
    type Frame = ();

    fn thread(&mut self, _: ThreadId) {}

    fn enter(&mut self, _: &mut (), _: (), _: NameId, _: Nanos, _: bool) {}

    fn exit(&mut self, _: &mut (), _: (), _: (), _: Region) {}

    fn arguments(&mut self, arguments: Arguments) {
        for (parameter, value) in arguments.texts(self.run) {
            self.stored
                .values
                .push(format!("{}={value}", parameter.name));
        }
    }

    fn gpu(&mut self, _: ProcessId, event: &GpuEvent) {
        self.stored.gpu.push(*event);
    }

    fn pc_sample(&mut self, _: ProcessId, sample: &PcSample) {
        self.stored.pc_samples.push(*sample);
    }

    fn collective(&mut self, _: ProcessId, event: &CollectiveEvent) {
        self.stored.collectives.push(*event);
    }
}
