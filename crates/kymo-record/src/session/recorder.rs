//! The loop that stores a recording, until its target ends.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use kymo_abi::handshake::KernelAnswer;
use kymo_store::{Nanos, Totals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::ClockId;

use crate::gaps;
use crate::ipc::listener::Arrival;
use crate::ipc::listener::Door;
use crate::news::Mailbox;
use crate::process::launch::Signals;
use crate::process::left_out;
use crate::process::table::Processes;
use crate::process::target;
use crate::process::target::End;
use crate::process::target::Target;
use crate::rings::Image;
use crate::rings::Sink;
use crate::session::controller::Steering;
use crate::sources::causal::Experimenter;
use crate::sources::sampling::short_threads::ShortThreads;
use kymo_linux::clock;
use kymo_sampler::Sampler;

/// A killed recorder loses at most what came since the last flush.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// For processes that cannot wake the recorder. A large ring holds a few such periods of calls.
const LOOK_PERIOD: Duration = Duration::from_millis(1);
/// For how long after Ctrl-C agents give up long waits. A thread may begin one before it sees that
/// it should end, but a program that runs on must be recorded in full again.
const INTERRUPT_SPAN: Duration = Duration::from_secs(5);

pub struct Recorder {
    pub sink: Sink,
    /// `None` once nothing more may join.
    pub door: Option<Door>,
    pub steering: Steering,
    pub signals: Signals,
    pub target: Target,
    pub processes: Processes,
    pub mailbox: Mailbox,
    pub sampler: Option<Sampler>,
    pub experimenter: Option<Experimenter>,
    /// Whether time in the kernel gives no samples.
    pub misses_kernel: bool,
    pub progress: Progress,
}

pub struct Progress {
    began: Instant,
    totals: Totals,
    has_stopped: bool,
    flushed_until: u64,
    short_threads: ShortThreads,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            began: Instant::now(),
            totals: Totals::default(),
            has_stopped: false,
            flushed_until: 0,
            short_threads: ShortThreads::default(),
        }
    }
}

impl Recorder {
    /// Returns the status of a command that was launched.
    pub fn run(mut self, warnings: &mut Vec<String>) -> io::Result<Option<ExitStatus>> {
        let mut next_flush = Instant::now() + FLUSH_PERIOD;
        let mut ended = Vec::new();
        let end = loop {
            let is_flush_due = Instant::now() >= next_flush;
            if is_flush_due || self.steering.is_asked() {
                self.take_news();
            }
            if is_flush_due {
                let all = self.processes.all.iter();
                let unwatched =
                    all.filter(|(_, it)| it.descriptor().is_none() && it.ended_at.is_none());
                ended.extend(
                    unwatched
                        .map(|(pid, _)| *pid)
                        .filter(|pid| target::is_gone(*pid)),
                );
            }
            let (has_ended, has_windows_left) = (
                ended.contains(&self.target.pid()),
                !self.steering.windows.is_over(),
            );
            if let Some(end) = self
                .target
                .check(&mut self.signals, has_ended, has_windows_left)?
            {
                break end;
            }
            if let Some(elapsed) = self.signals.since_interrupt() {
                let is_recent = elapsed < INTERRUPT_SPAN;
                self.processes
                    .images()
                    .for_each(|image| image.set_interrupted(is_recent));
            }
            // All that a process said before it ended is taken first.
            self.admit();
            let ripe = self.steering.take_ripe(self.processes.synced);
            let now = self.settle();
            ended
                .drain(..)
                .for_each(|pid| self.processes.end(pid, now, &mut self.sink));
            let is_busy = self.drain();
            self.steering.act(&mut self.processes, &mut self.sink);
            if is_flush_due || !ripe.is_empty() {
                self.flush(now, !ripe.is_empty());
                self.steering.answer(ripe, &self.sink);
                next_flush = Instant::now() + FLUSH_PERIOD;
            }
            if self.progress.has_stopped && self.target.is_attached() {
                break End::Left;
            }
            let next_look = self
                .processes
                .has_nested()
                .then(|| Instant::now() + LOOK_PERIOD);
            let deadlines = [self.signals.deadline(), self.steering.deadline(), next_look]
                .into_iter()
                .flatten();
            ended = self.wait(Some(deadlines.fold(next_flush, Instant::min)).filter(|_| !is_busy));
        };
        Ok(self.finish(end, warnings))
    }

    /// Returns the time.
    fn settle(&mut self) -> u64 {
        self.steering.settle(&mut self.processes, &mut self.sink)
    }

    /// Sleeps until there is work or until `deadline`, if one is given. Returns the ended pids.
    fn wait(&self, deadline: Option<Instant>) -> Vec<u32> {
        let deadline = deadline.filter(|_| self.door.as_ref().is_none_or(Door::may_sleep));
        let watched = || {
            self.processes
                .all
                .iter()
                .filter_map(|(pid, it)| Some((*pid, it.descriptor()?)))
        };
        let others = self
            .door
            .iter()
            .flat_map(Door::descriptors)
            .chain([self.signals.descriptor()]);
        let all = watched().map(|(_, descriptor)| descriptor).chain(others);
        let mut polled: Vec<_> = all
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
            .collect();
        let timeout = deadline.map_or(Duration::ZERO, |it| {
            it.saturating_duration_since(Instant::now())
        });
        self.processes
            .images()
            .for_each(|image| image.set_asleep(deadline.is_some()));
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        self.processes
            .images()
            .for_each(|image| image.set_asleep(false));
        watched()
            .zip(polled)
            .filter(|(_, it)| !it.revents().is_empty())
            .map(|(it, _)| it.0)
            .collect()
    }

    fn admit(&mut self) {
        for arrival in self.door.iter_mut().flat_map(Door::admit) {
            match arrival {
                Ok(Arrival::Image(hello)) if self.progress.has_stopped => hello.turn_away(),
                Ok(Arrival::Image(hello)) => self.processes.join(hello, &mut self.sink),
                Ok(Arrival::Modules(..)) if self.progress.has_stopped => {}
                Ok(Arrival::Modules(socket, pid)) => {
                    self.sink
                        .functions
                        .patch(socket, pid, self.sink.hints.clone())
                }
                Ok(Arrival::Control(request)) => {
                    self.steering
                        .take(request, &mut self.processes, &mut self.sink)
                }
                Ok(Arrival::Kernel(socket, symbol)) => {
                    let kernels = self.sink.counting.as_ref().and_then(|it| it.kernels());
                    let answer = KernelAnswer {
                        is_counted: kernels.is_some_and(|it| it.includes(&symbol)).into(),
                    };
                    let _ = crate::ipc::listener::send(&socket, &answer, &[], None);
                }
                Err(error) => self
                    .sink
                    .part
                    .gap(format!("A process is not recorded: {error}")),
            }
        }
    }

    fn take_news(&mut self) {
        let fresh = self.mailbox.collect();
        self.settle();
        let drain = |processes: &mut Processes| _ = processes.drain(&mut self.sink);
        let all = self
            .progress
            .short_threads
            .screen(fresh, &mut self.processes, drain);
        for news in all {
            self.processes.take(news, &mut self.sink);
        }
    }

    /// Says whether more is likely to be waiting already.
    fn drain(&mut self) -> bool {
        let is_busy = self.processes.drain(&mut self.sink);
        self.notice_stop();
        is_busy
    }

    fn notice_stop(&mut self) {
        if let Some(stop) = self.sink.part.stop().filter(|_| !self.progress.has_stopped) {
            let gap = gaps::stopped(stop, self.progress.began.elapsed().as_secs_f64());
            self.sink.part.gap(gap);
            self.progress.has_stopped = true;
            self.processes.images().for_each(Image::close);
            self.stop_observing(None);
        }
    }

    fn stop_observing(&mut self, usage: Option<(u32, libc::rusage)>) {
        self.sink.hints = Default::default();
        self.experimenter
            .take()
            .into_iter()
            .for_each(|it| it.finish(&self.mailbox));
        self.sink.devices.finish();
        if let Some(sampler) = self.sampler.take() {
            // The total cannot be split between the times that were recorded and the rest.
            let is_all_kept = self.sink.part.keeps_everything();
            let cpu_time = usage
                .filter(|_| is_all_kept)
                .map(|(_, usage)| clock::used(&usage));
            sampler.finish(cpu_time, &self.mailbox.sampler);
        }
        self.take_news();
        let usage = usage.filter(|_| self.processes.count == 1);
        self.processes
            .poller
            .take()
            .into_iter()
            .for_each(|poller| poller.finish(usage));
        self.take_news();
        self.processes.horizon = None;
    }

    /// Writes all that has been drained, which is everything from before `now`.
    fn flush(&mut self, now: u64, is_urgent: bool) {
        let since = std::mem::replace(&mut self.progress.flushed_until, now);
        // A pause is no progress: a flight recorder keeps what came before it.
        let has_recorded = self.sink.part.gate().first_open(since..now).is_some();
        if has_recorded {
            self.sink.part.forget_old(Nanos(now));
        }
        self.sink.clock.check();
        self.sink
            .functions
            .store_news(is_urgent, &mut self.sink.clock, &mut self.sink.part);
        self.processes.flush(now, &mut self.sink);
        let (totals, stored) = (self.current_totals(), self.progress.totals);
        if (totals.lost_events, totals.lost_samples) != (stored.lost_events, stored.lost_samples) {
            self.sink.part.totals(totals);
            self.progress.totals = totals;
        }
        if has_recorded {
            self.sink.part.progress(Nanos(now));
        }
        self.sink.part.flush();
        if self.steering.is_resting() {
            self.sink.part.close_for_now(totals, clock::anchor());
        }
    }

    fn current_totals(&mut self) -> Totals {
        let losses = &self.sink.losses;
        let finished = (
            losses.lost_events.saturating_add(losses.dropped_by_cupti),
            losses.wait_ticks,
        );
        let add = |a: (u64, u64), b: (u64, u64)| (a.0.saturating_add(b.0), a.1.saturating_add(b.1));
        let (lost_events, wait_ticks) = self
            .processes
            .images()
            .map(Image::losses)
            .fold(finished, add);
        Totals {
            lost_events,
            lost_samples: losses.lost_samples,
            wait_ns: Nanos(self.sink.clock.duration(wait_ticks)),
            recorder_cpu_ns: Nanos(clock::read(ClockId::ProcessCPUTime)),
        }
    }

    fn finish(mut self, end: End, warnings: &mut Vec<String>) -> Option<ExitStatus> {
        self.admit();
        if self.target.is_attached() {
            self.door = None;
            self.steering.leave(&mut self.processes, &mut self.sink);
        }
        let (now, root) = (self.settle(), self.target.pid());
        self.drain();
        let (status, usage) = match &end {
            End::Exited(status, usage) => (Some(*status), Some(**usage)),
            _ => (None, None),
        };
        self.stop_observing(usage.map(|usage| (root, usage)));
        self.admit();
        let unsampled = usage
            .filter(|_| self.misses_kernel)
            .and_then(gaps::unsampled_kernel);
        unsampled
            .into_iter()
            .for_each(|gap| self.sink.part.gap(gap));
        for (pid, process) in self
            .processes
            .all
            .iter_mut()
            .filter(|(_, it)| it.ended_at.is_none())
        {
            let has_exited = process.exit().is_some();
            if let Target::Launched { program, .. } = &self.target
                && *pid == root
            {
                if !process.has_image() {
                    self.sink.part.gap(gaps::never_joined(program));
                    let (path, is_rank) = (
                        crate::process::launch::locate(program),
                        process.record.rank.is_some(),
                    );
                    self.processes
                        .static_mpi
                        .check(&path, is_rank, &mut self.sink.part);
                }
                process.end(status, now, &mut self.sink);
            } else if has_exited || process.last_seen.is_some() || target::is_gone(*pid) {
                process.end(None, now, &mut self.sink);
            } else {
                self.sink.losses.outliving_processes += u64::from(status.is_some());
                process.abandon(now, &mut self.sink);
            }
        }
        left_out::store_gaps(
            self.door.as_ref().map_or(0, Door::left_out),
            &mut self.sink.part,
        );
        self.sink.names.finish();
        self.sink.functions.declarations.finish(&mut self.sink.part);
        self.take_news();
        self.sink.functions.modules.note_empty_selections();
        self.flush(now, true);
        std::mem::take(&mut self.sink.disassembly).store(None, &mut self.sink.part);
        self.notice_stop();
        self.steering.finish(&mut self.sink);
        self.sink
            .functions
            .python
            .gap()
            .inspect(|it| self.sink.part.gap((*it).into()));
        self.sink
            .clock
            .gap()
            .into_iter()
            .for_each(|gap| self.sink.part.gap(gap));
        self.sink.losses.store(
            &self.sink.names,
            self.sink.counting.as_ref(),
            &mut self.sink.part,
        );
        let totals = self.current_totals();
        self.sink.part.totals(totals);
        if let Err(error) = self.sink.part.close(clock::anchor()) {
            warnings.push(format!(
                "the run could not be closed ({error}), so it ends early. Free some space, or choose another place with -o"
            ));
        }
        self.target.release();
        status
    }
}
