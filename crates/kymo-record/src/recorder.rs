//! The loop that stores a recording, until the command ends.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use kymo_store::{PartWriter, Process, Totals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::ClockId;

use crate::Options;
use crate::clock::{self, Clock};
use crate::drain::{Image, Sink};
use crate::functions::{Functions, file_name};
use crate::gaps::{self, Losses};
use crate::joining::{Door, Hello};
use crate::launch::Signals;
use crate::process::Tracked;

/// A killed recorder loses at most what came since the last flush.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

pub struct Recorder<'a> {
    options: &'a Options,
    sink: Sink,
    door: Door,
    signals: Signals,
    child: Child,
    /// The live ones, by pid.
    processes: BTreeMap<u32, Tracked>,
    began: Instant,
    totals: Totals,
    has_stopped: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(
        options: &'a Options,
        part: PartWriter,
        mut clock: Clock,
        door: Door,
        signals: Signals,
        (child, start_ticks): (Child, u64),
    ) -> Self {
        let words = [&options.program].into_iter().chain(&options.arguments);
        let command = Process {
            pid: child.id(),
            parent_pid: std::process::id(),
            name: file_name(&options.program.to_string_lossy()).into(),
            arguments: words.map(|word| word.to_string_lossy().into()).collect(),
            start: clock.time(start_ticks),
            ..Process::default()
        };
        let functions = Functions::new(options.selection.clone());
        let mut sink = Sink { part, clock, functions, losses: Losses::default() };
        let processes = BTreeMap::from([(child.id(), Tracked::new(command, &mut sink))]);
        let (began, totals) = (Instant::now(), Totals::default());
        Self { options, sink, door, signals, child, processes, began, totals, has_stopped: false }
    }

    pub fn run(mut self, warnings: &mut Vec<String>) -> io::Result<ExitStatus> {
        let mut next_flush = Instant::now() + FLUSH_PERIOD;
        let mut ended = Vec::new();
        let status = loop {
            self.signals.forward(self.child.id());
            if let Some(status) = self.child.try_wait()? {
                break status;
            }
            let now = self.now();
            let is_flush_due = Instant::now() >= next_flush;
            if is_flush_due {
                let unwatched = self.processes.iter().filter(|(_, it)| it.descriptor().is_none());
                ended.extend(unwatched.filter(|(_, it)| it.is_gone()).map(|(pid, _)| *pid));
            }
            // All that a process said before it ended is taken first.
            self.admit();
            for pid in ended.drain(..).filter(|pid| *pid != self.child.id()) {
                self.processes
                    .remove(&pid)
                    .into_iter()
                    .for_each(|it| it.end(None, now, &mut self.sink));
            }
            let is_busy = self.drain();
            if is_flush_due {
                self.flush(now);
                next_flush = Instant::now() + FLUSH_PERIOD;
            }
            let deadline = self.signals.deadline().map_or(next_flush, |due| due.min(next_flush));
            ended = self.wait(Some(deadline).filter(|_| !is_busy));
        };
        self.finish(status, warnings);
        Ok(status)
    }

    fn now(&mut self) -> u64 {
        self.sink.clock.time(kymo_abi::ticks())
    }

    fn images(&self) -> impl Iterator<Item = &Image> {
        self.processes.values().filter_map(|process| process.image.as_ref())
    }

    /// Sleeps until there is work or until `deadline`, if one is given. Returns the ended pids.
    fn wait(&self, deadline: Option<Instant>) -> Vec<u32> {
        let watched =
            || self.processes.iter().filter_map(|(pid, it)| Some((*pid, it.descriptor()?)));
        let others = self.door.descriptors().chain([self.signals.descriptor()]);
        let all = watched().map(|(_, descriptor)| descriptor).chain(others);
        let mut polled: Vec<_> =
            all.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        let timeout =
            deadline.map_or(Duration::ZERO, |it| it.saturating_duration_since(Instant::now()));
        self.images().for_each(|image| image.set_asleep(deadline.is_some()));
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        self.images().for_each(|image| image.set_asleep(false));
        watched()
            .zip(polled)
            .filter(|(_, it)| !it.revents().is_empty())
            .map(|(it, _)| it.0)
            .collect()
    }

    fn admit(&mut self) {
        for arrival in self.door.admit() {
            match arrival {
                Ok(hello) => self.join(hello),
                Err(error) => self.sink.part.gap(format!("A process is not recorded: {error}")),
            }
        }
    }

    fn join(&mut self, hello: Hello) {
        if self.has_stopped {
            return hello.shared.header().closed.store(1, std::sync::atomic::Ordering::Relaxed);
        }
        let record = Process {
            pid: hello.pid,
            parent_pid: hello.parent_pid,
            name: file_name(&hello.executable).into(),
            arguments: hello.arguments,
            start: self.sink.clock.time(hello.ticks),
            ..Process::default()
        };
        let process = self
            .processes
            .entry(hello.pid)
            .or_insert_with(|| Tracked::new(record.clone(), &mut self.sink));
        process.start_image(record, hello.shared, hello.is_fork, &mut self.sink);
        if !hello.is_fork {
            self.sink.functions.patch(hello.socket, hello.pid);
        }
    }

    /// Says whether more is likely to be waiting already.
    fn drain(&mut self) -> bool {
        let is_busy =
            self.processes.values_mut().fold(false, |any, it| it.drain(&mut self.sink) | any);
        self.notice_stop();
        is_busy
    }

    fn notice_stop(&mut self) {
        if let Some(stop) = self.sink.part.stop().filter(|_| !self.has_stopped) {
            let gap = gaps::stopped(stop, self.began.elapsed().as_secs_f64());
            self.sink.part.gap(gap);
            self.has_stopped = true;
            self.images().for_each(Image::close);
        }
    }

    /// Writes all that has been drained, which is everything from before `now`.
    fn flush(&mut self, now: u64) {
        self.sink.functions.store_news(&mut self.sink.part);
        let images = self.processes.values_mut().filter_map(|process| process.image.as_mut());
        images.for_each(|image| image.flush(&mut self.sink));
        let totals = self.current_totals();
        if totals.lost_events != self.totals.lost_events {
            self.sink.part.totals(totals);
            self.totals = totals;
        }
        self.sink.part.progress(now);
        self.sink.part.flush();
    }

    fn current_totals(&mut self) -> Totals {
        let losses = &self.sink.losses;
        let finished =
            (losses.lost_events.saturating_add(losses.dropped_by_cupti), losses.wait_ticks);
        let add = |a: (u64, u64), b: (u64, u64)| (a.0.saturating_add(b.0), a.1.saturating_add(b.1));
        let (lost_events, wait_ticks) = self.images().map(Image::losses).fold(finished, add);
        let recorder_cpu_ns = clock::read(ClockId::ProcessCPUTime);
        Totals { lost_events, wait_ns: self.sink.clock.duration(wait_ticks), recorder_cpu_ns }
    }

    fn finish(mut self, status: ExitStatus, warnings: &mut Vec<String>) {
        let now = self.now();
        self.admit();
        for (pid, process) in std::mem::take(&mut self.processes) {
            if pid == self.child.id() {
                if process.image.is_none() {
                    self.sink.part.gap(gaps::never_joined(Path::new(&self.options.program)));
                }
                process.end(Some(status), now, &mut self.sink);
            } else if process.is_gone() || process.image.as_ref().and_then(Image::exit).is_some() {
                process.end(None, now, &mut self.sink);
            } else {
                self.sink.losses.outliving_processes += 1;
                process.abandon(now, &mut self.sink);
            }
        }
        self.notice_stop();
        self.sink.functions.finish(&mut self.sink.part);
        self.sink.losses.store(&mut self.sink.part);
        let totals = self.current_totals();
        self.sink.part.totals(totals);
        if let Err(error) = self.sink.part.close(clock::anchor()) {
            warnings.push(format!(
                "the run could not be closed ({error}), so it ends early. Free some space, or choose another place with -o"
            ));
        }
    }
}
