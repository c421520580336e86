//! [`Controller`] opens and closes the *windows* of a recording, which are the times in which events are
//! kept, and answers `kymo control`.
//!
//! Windows follow a schedule, a command, or a *trigger*: a function or a marked range that the user has
//! chosen. Between them the sources are *paused*, so that the program runs at full speed.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kymo_config::{Schedule, ScheduleClock};
use kymo_linux::{clock, host};
use kymo_store::{Gap, Nanos, PartWriter, ProcessId};
use rustc_hash::FxHashMap;

use super::schedule::{Moment, Windows};
use crate::ipc::control::{ControlCommand, PendingCommand};
use crate::process::table::Processes;
use crate::recording::Recording;
use crate::rings::trigger_search::TriggerQuery;
use crate::sources::list::Sources;

/// How long a command waits for the sampler to start or to catch up.
const SAMPLER_DELAY: Duration = Duration::from_millis(10);
/// How long a command waits for a program to switch its GPU's profiling library on, or to flush that.
const GPU_DELAY: Duration = Duration::from_millis(250);
/// The longest that an answer waits for the names of samples.
const NAMING_TIMEOUT: Duration = Duration::from_secs(20);

/// What is being recorded, by which sources, and into what.
pub struct Recorded {
    pub recording: Recording,
    pub processes: Processes,
    pub sources: Sources,
}

/// A command of `kymo control` that takes a moment to carry out.
struct Waiting {
    pending: PendingCommand,
    due: Instant,
    /// The number of the sync that the sampler must have answered.
    sync: u64,
}

impl Waiting {
    fn is_start(&self) -> bool {
        self.pending.command == ControlCommand::Start
    }
}

/// The state of a recording's windows.
pub struct Controller {
    windows: Windows,
    /// The time of the last [`Self::settle`].
    now: Moment,
    is_paused: bool,
    /// The last CPU time of each running process, if the schedule counts in CPU time.
    cpu_times: FxHashMap<ProcessId, u64>,
    waiting: Vec<Waiting>,
    /// How many syncs the sampler has been asked for.
    syncs: u64,
    /// The files that name the recorder's socket: in the run, and then in any spool.
    control_files: Vec<PathBuf>,
}

impl Controller {
    /// Starts the schedule at `time`. If Kymo's library is still being loaded into the process, it starts as
    /// soon as that is done.
    pub fn start(
        schedule: Schedule,
        control_files: Vec<PathBuf>,
        time: u64,
        recorded: &mut Recorded,
    ) -> Self {
        let mut controller = Self {
            windows: Windows::new(schedule, host::usable_cpus().len()),
            now: Moment {
                time: 0,
                reading: 0,
            },
            is_paused: false,
            cpu_times: FxHashMap::default(),
            waiting: Vec::new(),
            syncs: 0,
            control_files,
        };
        controller.begin_schedule(time, recorded);
        controller
    }

    fn begin_schedule(&mut self, time: u64, recorded: &mut Recorded) {
        self.read_clock(time, &recorded.processes);
        if recorded.sources.functions.is_injecting() {
            recorded.recording.part.set_open(false, Nanos::ZERO);
        } else {
            self.windows.begin(self.now, &mut recorded.recording.part);
        }
        self.update_pause(recorded);
    }

    fn counts_wall_time(&self) -> bool {
        self.windows.schedule.clock == ScheduleClock::Wall
    }

    /// Sets [`Self::now`] to `time`, with the reading of the schedule's clock.
    fn read_clock(&mut self, time: u64, processes: &Processes) {
        self.now.time = time;
        if self.counts_wall_time() {
            self.now.reading = time;
            return;
        }
        let before = std::mem::take(&mut self.cpu_times);
        for process in processes.running() {
            let last = before.get(&process.id).copied().unwrap_or(0);
            let cpu_time = clock::cpu_time(process.record.pid).unwrap_or(0).max(last);
            self.now.reading += cpu_time - last;
            self.cpu_times.insert(process.id, cpu_time);
        }
    }

    /// Opens and closes every window that is due, so that the events until now can be taken. Returns the
    /// present time.
    pub fn settle(&mut self, recorded: &mut Recorded) -> u64 {
        let ticks = kymo_abi::ticks();
        self.read_clock(recorded.recording.clock.time(ticks), &recorded.processes);
        if self.windows.watches_trigger() {
            self.follow_trigger(ticks, recorded);
        }
        self.windows.advance(self.now, &mut recorded.recording.part);
        recorded.recording.settled_until = self.windows.settled_until(self.now.time);
        self.now.time
    }

    /// Looks ahead in all ring buffers, up to the ticks `horizon`, for where the trigger is entered and left.
    fn follow_trigger(&mut self, horizon: u64, recorded: &mut Recorded) {
        let Some(trigger) = &self.windows.schedule.trigger else {
            return;
        };
        let Recorded {
            recording,
            processes,
            sources,
        } = recorded;
        let query = TriggerQuery {
            trigger,
            probe_ids: &sources.functions.trigger_ids(),
            horizon,
        };
        let mut crossings = Vec::new();
        let mut open_at_horizon = 0;
        for image in processes.images_mut() {
            open_at_horizon += image.find_crossings(&query, &mut crossings);
        }
        crossings.sort_by_key(|crossing| crossing.ticks);
        for crossing in crossings {
            let time = recording.clock.time(crossing.ticks);
            let reading = if self.counts_wall_time() {
                time
            } else {
                self.now.reading
            };
            let open = self
                .windows
                .open_triggers()
                .saturating_add_signed(crossing.change);
            self.windows
                .set_open_triggers(open, Moment { time, reading }, &mut recording.part);
        }
        // A process may have ended inside the trigger.
        self.windows
            .set_open_triggers(open_at_horizon, self.now, &mut recording.part);
    }

    /// Makes the processes follow the windows and the budget. Call it once all that is settled is drained.
    pub fn act(&mut self, recorded: &mut Recorded) {
        let was_injected = recorded.sources.functions.take_ended_injection();
        recorded.sources.keep_budget(
            self.now.time,
            &mut recorded.processes,
            &mut recorded.recording,
        );
        self.update_pause(recorded);
        for image in recorded.processes.images() {
            image.set_paused(self.is_paused);
        }
        recorded.sources.functions.update_code(&recorded.processes);
        if was_injected {
            self.begin_schedule(recorded.recording.clock.time(kymo_abi::ticks()), recorded);
        }

        let is_due = |waiting: &mut Waiting| waiting.is_start() && waiting.due <= Instant::now();
        for start in Vec::from_iter(self.waiting.extract_if(.., is_due)) {
            self.settle(recorded);
            self.windows.start(self.now, &mut recorded.recording.part);
            start.pending.answer(true, &self.control_files);
        }
        recorded.recording.settled_until = self.windows.settled_until(self.now.time);
    }

    fn update_pause(&mut self, recorded: &mut Recorded) {
        let is_starting = self.waiting.iter().any(Waiting::is_start);
        let is_paused = !is_starting && self.windows.may_pause(self.now.reading, self.is_paused);
        if is_paused != self.is_paused {
            tracing::debug!(is_paused, "the sources are switched");
            self.is_paused = is_paused;
            for source in recorded.sources.all() {
                source.set_paused(is_paused, &mut recorded.recording);
            }
        }
    }

    /// Whether no window is open or near.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether the schedule's last window has closed.
    pub fn is_over(&self) -> bool {
        self.windows.is_over()
    }

    /// Whether some `kymo control` is waiting for its answer.
    pub fn has_pending_commands(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Begins to carry out a command of `kymo control`.
    pub fn take_command(&mut self, pending: PendingCommand, recorded: &mut Recorded) {
        tracing::debug!(?pending.command, "a command has come");
        let delay = if recorded.sources.gpu.is_in_use() {
            GPU_DELAY
        } else {
            SAMPLER_DELAY
        };
        let due = Instant::now() + delay;
        let now = self.settle(recorded);
        match pending.command {
            ControlCommand::Status => return self.answer(vec![pending], recorded),
            ControlCommand::Start => {}
            ControlCommand::Stop => {
                self.windows.stop(now, &mut recorded.recording.part);
                self.update_pause(recorded);
                self.sync_sampler(recorded);
            }
            ControlCommand::Flush => self.sync_sampler(recorded),
        }
        self.waiting.push(Waiting {
            pending,
            due,
            sync: self.syncs,
        });
    }

    fn sync_sampler(&mut self, recorded: &Recorded) {
        if recorded.recording.sampler.sync(self.syncs + 1) {
            self.syncs += 1;
        }
    }

    /// Takes the commands that the next flush fulfils.
    pub fn take_due_commands(&mut self, recorded: &Recorded) -> Vec<PendingCommand> {
        let is_due = |waiting: &mut Waiting| {
            let is_synced = waiting.sync <= recorded.sources.sampling.synced;
            let due = if is_synced {
                waiting.due
            } else {
                waiting.due + NAMING_TIMEOUT
            };
            !waiting.is_start() && due <= Instant::now()
        };
        self.waiting
            .extract_if(.., is_due)
            .map(|waiting| waiting.pending)
            .collect()
    }

    /// Tells the senders of these commands that they are done.
    pub fn answer(&self, commands: Vec<PendingCommand>, recorded: &Recorded) {
        for command in commands {
            command.answer(
                recorded.recording.part.gate().is_open(),
                &self.control_files,
            );
        }
    }

    /// When there is next something to do.
    pub fn deadline(&self, recorded: &Recorded) -> Option<Instant> {
        let next_edge = self
            .windows
            .time_to_next_change(self.now.reading, self.is_paused)
            .map(Duration::from_nanos);
        let is_waiting = self.has_pending_commands() || recorded.sources.functions.is_injecting();
        let wait = next_edge
            .into_iter()
            .chain(is_waiting.then_some(SAMPLER_DELAY))
            .min()?;
        Instant::now().checked_add(wait)
    }

    /// Ends the answering of commands, and says so if no window has ever opened.
    pub fn finish(&self, part: &mut PartWriter) {
        for file in &self.control_files {
            let _ = fs::remove_file(file);
        }
        if !self.windows.has_opened {
            let cause = why_never_opened(&self.windows.schedule);
            part.add_gap(Gap::new(
                "no_window_opened",
                format!("Nothing was recorded, as no window opened: {cause}"),
            ));
        }
    }
}

fn why_never_opened(schedule: &Schedule) -> String {
    if schedule.starts_paused {
        return "`kymo control start` never came".into();
    }
    match schedule.trigger.as_ref().map(|trigger| trigger.region()) {
        Some(Some(pattern)) => format!(
            "no traced function or marked range that matches '{pattern}' was entered in time"
        ),
        Some(None) => {
            "the program did not call cudaProfilerStart, roctxProfilerResume or kymo.start".into()
        }
        None => "the run ended within the delay. Shorten that".into(),
    }
}
