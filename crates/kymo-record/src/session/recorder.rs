//! [`Recorder`]: the loop that stores a recording, until its *target* (the process that Kymo has launched or
//! attached to) ends.
//!
//! Each round accepts new processes, works out which times lie in a recording window, drains the processes'
//! ring buffers and sleeps. Ten times a second it also collects what other threads have seen, and writes.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use kymo_linux::clock;
use kymo_store::{Gap, Nanos, Stop, Totals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::ClockId;

use super::controller::{Controller, Recorded};
use crate::ipc::listener::{Arrival, Listener};
use crate::process::launch::signals::Signals;
use crate::process::left_out;
use crate::process::target::{CommandExit, Target, is_gone, tend_command};
use crate::recording::counted_gap::add_counted_gap;
use crate::sources::source::Flush;

/// A killed recorder loses at most what came since the last flush.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// The longest sleep while some process cannot wake the recorder. A large ring buffer holds the calls of a
/// few such periods.
const POLL_PERIOD: Duration = Duration::from_millis(1);
/// For how long after Ctrl-C the program's threads give up long waits for the recorder. A thread may begin
/// one before it sees that it should end, but a program that runs on must be recorded in full again.
const INTERRUPT_SPAN: Duration = Duration::from_secs(5);

/// A recording that is under way.
pub struct Recorder {
    recorded: Recorded,
    controller: Controller,
    /// There is no listener once nothing more may connect.
    listener: Option<Listener>,
    signals: Signals,
    target: Target,
    began: Instant,
    /// Whether the run has taken its last event, as it is too large or cannot be written.
    is_full: bool,
    flushed_until: u64,
    stored_totals: Totals,
}

/// How a recording has ended.
pub struct Finished {
    /// How the program ended, if Kymo launched it.
    pub status: Option<ExitStatus>,
    /// Whether the run could be closed.
    pub closed: io::Result<()>,
}

impl Recorder {
    /// A recorder whose sources have started, and whose schedule has begun.
    pub fn new(
        recorded: Recorded,
        controller: Controller,
        listener: Listener,
        signals: Signals,
        target: Target,
    ) -> Self {
        Self {
            recorded,
            controller,
            listener: Some(listener),
            signals,
            target,
            began: Instant::now(),
            is_full: false,
            flushed_until: 0,
            stored_totals: Totals::default(),
        }
    }

    /// Records until the target ends, or until the recorder leaves one that it has attached to.
    pub fn run(mut self) -> io::Result<Finished> {
        let mut next_flush = Instant::now() + FLUSH_PERIOD;
        let mut ended = Vec::new();
        let exit = loop {
            let is_flush_due = Instant::now() >= next_flush;
            if is_flush_due || self.controller.has_pending_commands() {
                self.collect_events();
            }
            if is_flush_due {
                ended.extend(self.ended_without_notice());
            }
            if let Target::Attached { pid } = self.target {
                if ended.contains(&pid) || self.signals.has_any() || self.controller.is_over() {
                    break None;
                }
            } else if let Some(exit) = tend_command(self.target.pid(), &mut self.signals)? {
                break Some(exit);
            }
            self.pass_interrupt_on();

            // All that a process said before it ended is taken first.
            self.accept();
            let due_commands = self.controller.take_due_commands(&self.recorded);
            let now = self.controller.settle(&mut self.recorded);
            let Recorded {
                recording,
                processes,
                sources,
            } = &mut self.recorded;
            for pid in ended.drain(..) {
                processes.end(pid, now, recording, sources);
            }
            let is_busy = self.drain();
            self.controller.act(&mut self.recorded);

            if is_flush_due || !due_commands.is_empty() {
                self.flush(
                    now,
                    if due_commands.is_empty() {
                        Flush::Periodic
                    } else {
                        Flush::Complete
                    },
                );
                self.controller.answer(due_commands, &self.recorded);
                next_flush = Instant::now() + FLUSH_PERIOD;
            }
            if self.is_full && self.target.is_attached() {
                break None;
            }
            ended = self.wait((!is_busy).then(|| self.next_deadline(next_flush)));
        };
        Ok(self.finish(exit))
    }

    /// The processes that have ended, among those whose end cannot wake the recorder.
    fn ended_without_notice(&self) -> impl Iterator<Item = u32> {
        let unwatched = self
            .recorded
            .processes
            .running()
            .filter(|process| process.pidfd().is_none());
        unwatched
            .map(|process| process.record.pid)
            .filter(|pid| is_gone(*pid))
    }

    fn pass_interrupt_on(&self) {
        if let Some(elapsed) = self.signals.since_interrupt() {
            for image in self.recorded.processes.images() {
                image.set_interrupted(elapsed < INTERRUPT_SPAN);
            }
        }
    }

    fn next_deadline(&self, next_flush: Instant) -> Instant {
        let next_poll = self
            .recorded
            .processes
            .has_nested()
            .then(|| Instant::now() + POLL_PERIOD);
        let others = [
            self.signals.deadline(),
            self.controller.deadline(&self.recorded),
            next_poll,
        ];
        others.into_iter().flatten().fold(next_flush, Instant::min)
    }

    /// Sleeps until there is work or until `deadline`, and not at all without one. Returns the system ids of
    /// the processes that have ended.
    fn wait(&self, deadline: Option<Instant>) -> Vec<u32> {
        let processes = &self.recorded.processes;
        let deadline = deadline.filter(|_| self.listener.as_ref().is_none_or(Listener::may_sleep));
        let (mut pids, mut descriptors) = (Vec::new(), Vec::new());
        for process in processes.running() {
            if let Some(pidfd) = process.pidfd() {
                pids.push(process.record.pid);
                descriptors.push(pidfd);
            }
        }
        descriptors.extend(self.listener.iter().flat_map(Listener::descriptors));
        descriptors.push(self.signals.descriptor());
        let mut polled = Vec::from_iter(
            descriptors
                .into_iter()
                .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)),
        );

        let timeout = deadline.map_or(Duration::ZERO, |deadline| {
            deadline.saturating_duration_since(Instant::now())
        });
        for image in processes.images() {
            image.set_asleep(deadline.is_some());
        }
        // After an interruption, the next round simply comes sooner.
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        for image in processes.images() {
            image.set_asleep(false);
        }
        let ready = pids
            .into_iter()
            .zip(polled)
            .filter(|(_, pidfd)| !pidfd.revents().is_empty());
        ready.map(|(pid, _)| pid).collect()
    }

    /// Takes new processes, their requests, and the commands of `kymo control`.
    fn accept(&mut self) {
        for arrival in self.listener.iter_mut().flat_map(Listener::accept) {
            let Recorded {
                recording,
                processes,
                sources,
            } = &mut self.recorded;
            match arrival {
                Arrival::Image(hello) if self.is_full => hello.turn_away(),
                Arrival::Image(hello) => {
                    processes.accept(hello, recording, sources);
                    sources.announce_changes(processes, recording);
                }
                Arrival::Request(request) => sources.take_request(request, recording),
                Arrival::Control(command) => {
                    self.controller.take_command(command, &mut self.recorded)
                }
                Arrival::Refusal(error) => {
                    recording.part.add_gap(Gap::new(
                        "process_refused",
                        format!("A process is not recorded: {error}"),
                    ));
                }
            }
        }
    }

    /// Stores what the sources' own threads have seen.
    fn collect_events(&mut self) {
        for source in self.recorded.sources.all() {
            source.fetch_events();
        }
        self.controller.settle(&mut self.recorded);
        let Recorded {
            recording,
            processes,
            sources,
        } = &mut self.recorded;
        processes.drain(recording, sources);
        sources.store_events(processes, recording);
    }

    /// Takes what the processes have written, and returns whether more is likely to be waiting already.
    fn drain(&mut self) -> bool {
        let Recorded {
            recording,
            processes,
            sources,
        } = &mut self.recorded;
        let is_busy = processes.drain(recording, sources);
        self.stop_if_full();
        is_busy
    }

    /// Stops all recording once the run takes no more events. The program runs on.
    fn stop_if_full(&mut self) {
        let part = &mut self.recorded.recording.part;
        let Some(stop) = part.stop().filter(|_| !self.is_full) else {
            return;
        };
        let gap = stopped_early(stop, self.began.elapsed());
        part.add_gap(gap);
        self.is_full = true;
        for image in self.recorded.processes.images() {
            image.close();
        }
        self.stop_sources(None);
    }

    fn stop_sources(&mut self, exit: Option<CommandExit>) {
        // Sampling stops last, as naming its last samples can take long.
        for source in self.recorded.sources.all().rev() {
            source.stop(exit, &mut self.recorded.recording);
        }
        self.collect_events();
    }

    /// Writes all that has been drained, which is everything from before `now`.
    fn flush(&mut self, now: u64, flush: Flush) {
        let Recorded {
            recording,
            processes,
            sources,
        } = &mut self.recorded;
        let since = std::mem::replace(&mut self.flushed_until, now);
        // Time between windows does not age the events that `--last` keeps.
        let has_recorded = recording.part.gate().first_open(since..now).is_some();
        if has_recorded {
            recording.part.forget_old(Nanos(now));
        }
        recording.clock.check();
        for source in sources.all() {
            source.flush(flush, processes, recording);
        }
        processes.flush(now, &mut recording.part);
        recording.flush();

        let (totals, stored) = (self.current_totals(), self.stored_totals);
        let part = &mut self.recorded.recording.part;
        if totals.lost_events != stored.lost_events || totals.lost_samples != stored.lost_samples {
            part.totals(totals);
            self.stored_totals = totals;
        }
        if has_recorded {
            part.progress(Nanos(now));
        }
        part.flush();
        if self.controller.is_paused() {
            part.close_for_now(totals, clock::anchor());
        }
    }

    fn current_totals(&mut self) -> Totals {
        let Recorded {
            recording,
            processes,
            sources,
        } = &mut self.recorded;
        let losses = sources.losses();
        let mut lost_events = losses
            .events
            .saturating_add(recording.ring_losses.lost_events);
        let mut wait_ticks = recording.ring_losses.wait_ticks;
        for image in processes.images() {
            lost_events = lost_events.saturating_add(image.lost_events());
            wait_ticks = wait_ticks.saturating_add(image.wait_ticks());
        }
        Totals {
            lost_events,
            lost_samples: losses.samples,
            wait_ns: Nanos(recording.clock.duration(wait_ticks)),
            recorder_cpu_ns: Nanos(clock::read(ClockId::ProcessCPUTime)),
        }
    }

    fn finish(mut self, exit: Option<CommandExit>) -> Finished {
        tracing::debug!(status = ?exit.map(|exit| exit.status), "the recording ends");
        self.accept();
        if self.target.is_attached() {
            self.listener = None;
            self.recorded
                .sources
                .functions
                .restore_code(&self.recorded.processes);
        }
        let now = self.controller.settle(&mut self.recorded);
        self.drain();
        self.stop_sources(exit);
        self.accept();
        let status = exit.map(|exit| exit.status);
        self.end_processes(status, now);
        self.flush(now, Flush::Complete);

        let Recorded {
            recording, sources, ..
        } = &mut self.recorded;
        for source in sources.all() {
            source.finish(recording);
        }
        recording.finish();
        self.stop_if_full();
        self.controller.finish(&mut self.recorded.recording.part);
        let totals = self.current_totals();
        let mut part = self.recorded.recording.part;
        part.totals(totals);
        let closed = part.close(clock::anchor());
        self.target.release();
        Finished { status, closed }
    }

    fn end_processes(&mut self, status: Option<ExitStatus>, now: u64) {
        let Recorded {
            recording,
            processes,
            sources,
        } = &mut self.recorded;
        if let Target::Launched { program, .. } = &self.target {
            processes.end_launched(program, status, now, recording, sources);
        }
        let outliving = processes.end_all(now, recording, sources);
        sources.announce_changes(processes, recording);
        if status.is_some() {
            add_counted_gap(
                &mut recording.part,
                "outliving_processes",
                outliving,
                "process(es) were still running when the command ended, and are recorded only \
                 until then. Make the command wait for them",
            );
        }
        left_out::store_gaps(
            self.listener.as_ref().map_or(0, Listener::left_out),
            &mut recording.part,
        );
    }
}

/// The gap for a recording that stopped `elapsed` after its start, while the program ran on.
fn stopped_early(stop: &Stop, elapsed: Duration) -> Gap {
    let (code, cause) = match stop {
        Stop::Limit => (
            "size_limit_reached",
            "the run reached --max-size. Raise that, or trace fewer functions".into(),
        ),
        Stop::Failed(error) => (
            "write_failed",
            format!(
                "the run could not be written: {error}. Free some space, or choose another place \
                 with -o"
            ),
        ),
    };
    let seconds = elapsed.as_secs_f64();
    Gap::new(
        code,
        format!("Recording stopped after {seconds:.3} s, while the program ran on: {cause}"),
    )
}
