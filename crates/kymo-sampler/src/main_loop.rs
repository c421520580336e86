//! The loop of the sampler's thread.
//!
//! Every few milliseconds it does a *round*: it takes the kernel's perf records and the commands of
//! other threads in order of time, reads the stacks of blocked threads, and queues the resulting events.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use kymo_linux::perf::{RecordKind, Session};
use kymo_linux::proc::{self, Task};
use kymo_linux::{clock, random};
use kymo_store::ThreadState;

use crate::alarms::Alarms;
use crate::commands::{SamplerCommand, TimedCommand};
use crate::dispatch::Dispatcher;
use crate::events::{SamplerEvent, SamplerQueue};
use crate::observer::Observer;
use crate::plan::Plan;
use crate::polling::{self, Polling};
use crate::stacks::symbolizer::Symbolizer;
use crate::threads::schedstat::SchedStat;
use crate::threads::switch_rate::SwitchRate;

/// The mean time between two rounds.
const ROUND_NS: u64 = 5_000_000;
/// The shortest mean time between rounds, used while the stacks of short waits are in doubt.
const FAST_ROUND_NS: u64 = 1_250_000;
/// Short waits are in doubt if those with contested stacks fill this share of the time.
const CONTESTED_PERCENT: u64 = 5;
/// Faster rounds, and polls of all threads, take at most one part in this many of a CPU.
const PAUSE_FACTOR: u64 = 12;
/// The time between two rounds while sampling is paused.
const PAUSED_ROUND: Duration = Duration::from_millis(50);
/// How often the states of threads that run on are reported, so that a live reader sees them.
const PROGRESS_NS: u64 = 100_000_000;
/// How often ended threads are looked for while sampling is paused.
const SWEEP_NS: u64 = 2_000_000_000;

/// The state of the sampler's thread.
pub struct MainLoop {
    /// The perf events, unless perf is refused.
    session: Option<Session>,
    /// The process that was launched or attached to.
    root_pid: u32,
    /// The CPU time that a sample stands for, if it is time that is sampled.
    clock_period: Option<u64>,
    alarms: Alarms,
    switch_rate: SwitchRate,
    /// When the scheduler's totals are to be polled next, while switches are summarised.
    summary_due: u64,
    last_round: u64,
    has_contested_waits: bool,
    /// While sampling is paused, the time at which to look for ended threads next.
    next_paused_sweep: Option<u64>,
    dispatcher: Dispatcher,
    commands: Receiver<TimedCommand>,
    /// The commands that have been received, and whose time the records have not reached yet.
    pending: VecDeque<TimedCommand>,
}

/// What the commands that came since the last round ask of the next one.
#[derive(Default)]
struct Requests {
    is_stopping: bool,
    /// The CPU time of the whole command, if it has ended and that is known.
    total_cpu_time: Option<u64>,
    /// The number of a sync to answer.
    sync: Option<u64>,
}

impl MainLoop {
    pub fn new(
        plan: Plan,
        observer: Observer,
        root_pid: u32,
        commands: Receiver<TimedCommand>,
        alarms: Alarms,
    ) -> Self {
        let mut polling = None;
        if plan.session.is_none() && observer.is_sampling {
            polling.insert(Polling::default()).watch(root_pid);
        }
        let mut main_loop = Self {
            session: plan.session,
            root_pid,
            clock_period: plan.clock_period,
            alarms,
            switch_rate: SwitchRate::default(),
            summary_due: 0,
            last_round: 0,
            has_contested_waits: false,
            next_paused_sweep: None,
            dispatcher: Dispatcher { observer, polling },
            commands,
            pending: VecDeque::new(),
        };
        main_loop.adopt_running_threads(plan.joined);
        main_loop
    }

    /// Does rounds until the recording ends.
    pub fn run(mut self, symbolizer: Symbolizer, queue: &SamplerQueue) {
        // With slack, a pause would tend to end together with a sleep of the program's.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        let mut progress_due = 0;
        loop {
            // Commands up to this time have been sent, so none is missed in this round.
            let mut now = clock::now();
            let requests = self.receive_commands(queue);
            let is_urgent = requests.is_stopping || requests.sync.is_some();
            if is_urgent {
                now = clock::now();
            }
            // When storage is behind, rounds are skipped, and the kernel counts what is lost.
            if is_urgent || !queue.is_full() {
                self.round(now);
                if requests.is_stopping {
                    self.finish(requests.total_cpu_time, now);
                } else if is_urgent || now >= progress_due {
                    self.report_progress(now, &symbolizer);
                    progress_due = now + PROGRESS_NS;
                }
                let paths = &mut self.dispatcher.observer.unwinder.paths;
                paths.events.push(SamplerEvent::Horizon(now));
                queue.append(&mut paths.events);
                symbolizer.request(std::mem::take(&mut paths.unnamed), requests.sync);
            }
            if requests.is_stopping {
                break;
            }
            self.alarms.pause(self.pause_after(clock::now() - now));
        }

        let observer = &mut self.dispatcher.observer;
        observer.readers.stop();
        observer.shortfalls.is_memory_refused = observer.unwinder.live.is_refused;
        for gap in observer
            .shortfalls
            .gaps(self.session.as_ref(), &observer.readers.budget)
        {
            queue.push(SamplerEvent::Gap(gap));
        }
        self.session = None;
        symbolizer.finish(queue);
    }

    fn receive_commands(&mut self, queue: &SamplerQueue) -> Requests {
        let mut requests = Requests::default();
        while let Ok(timed) = self.commands.try_recv() {
            match timed.command {
                SamplerCommand::Stop(cpu_time) => {
                    requests.is_stopping = true;
                    requests.total_cpu_time = cpu_time;
                }
                SamplerCommand::Sync(number) => requests.sync = Some(number),
                SamplerCommand::Pause(is_paused) => self.set_paused(is_paused),
                // When storage is behind, these would pile up.
                SamplerCommand::TimerSample(_) if queue.is_full() => {
                    queue.push(SamplerEvent::LostSamples(1))
                }
                _ => self.pending.push_back(timed),
            }
        }
        requests
    }

    fn is_paused(&self) -> bool {
        self.next_paused_sweep.is_some()
    }

    /// Takes on the threads of a process that was attached to. `joined` are those that have perf events.
    /// Threads that began while those were being opened get theirs here.
    fn adopt_running_threads(&mut self, mut joined: Vec<Task>) {
        while !joined.is_empty() {
            for task in joined.drain(..) {
                self.dispatcher.read_thread(task);
            }
            self.dispatcher
                .observer
                .load_mappings(self.root_pid, clock::now());
            self.start_python_readers();
            // A thread shows in `/proc` just before the record that says it inherited our events.
            let listed = proc::tasks(self.root_pid);
            std::thread::sleep(Duration::from_millis(2));
            self.drain(clock::now());
            let Some(session) = &mut self.session else {
                return;
            };
            for task in listed {
                if !self.dispatcher.observer.knows(task) && session.join(task.tid).is_ok() {
                    joined.push(task);
                }
            }
        }
    }

    /// Takes the kernel's records and the pending commands up to `until`, merged in order of time.
    fn drain(&mut self, until: u64) {
        let is_paused = self.is_paused();
        let Self {
            session,
            dispatcher,
            pending,
            ..
        } = self;
        dispatcher.observer.unwinder.paths.outdate_jit_maps();
        let mut apply_commands_until = |time, dispatcher: &mut Dispatcher| {
            while let Some(command) = pending.pop_front_if(|command| command.time <= time) {
                dispatcher.apply(command);
            }
        };
        if let Some(session) = session {
            let own_pid = std::process::id();
            let mut has_records = false;
            let mut has_switches = false;
            session.drain(until, |record| {
                apply_commands_until(record.time, dispatcher);
                has_records = true;
                has_switches |= matches!(record.kind, RecordKind::Switch { .. });
                if record.task.pid != own_pid {
                    dispatcher.observer.take(record);
                }
            });
            // Records that were switched off have come, so an `exec` has switched them on again.
            if has_records && is_paused {
                session.set_recording(false);
            } else if has_switches && dispatcher.observer.threads.is_summarising {
                session.set_switch_records(false);
            }
            dispatcher.observer.readers.discard_until(until);
        }
        apply_commands_until(until, dispatcher);
    }

    /// Switches the kernel's records off or on. What happened without them is then read from `/proc`.
    fn set_paused(&mut self, is_paused: bool) {
        tracing::debug!(is_paused, "sampling is switched");
        self.next_paused_sweep = is_paused.then_some(0);
        let Some(session) = &self.session else { return };
        session.set_recording(!is_paused);
        self.dispatcher.observer.threads.close_child_clocks();
        let now = clock::now();
        self.drain(now);
        let observer = &mut self.dispatcher.observer;
        observer.forget_states(now);
        observer.threads.end_summaries();
        observer.processes.are_polled = is_paused;
        if is_paused {
            return;
        }

        observer.recover_from_missed_records(now);
        let mut pids = observer.processes.pids();
        if !pids.contains(&self.root_pid) {
            pids.push(self.root_pid);
        }
        for task in pids.into_iter().flat_map(proc::tasks) {
            self.dispatcher.read_thread(task);
        }
        // A thread that was being created may have copied its events while they were still off.
        if let Some(session) = &self.session {
            session.set_recording(true);
        }
        self.dispatcher.observer.load_mappings(self.root_pid, now);
    }

    /// Takes all records up to `now`, and reads what they do not tell.
    fn round(&mut self, now: u64) {
        self.drain(now);
        let Dispatcher { observer, polling } = &mut self.dispatcher;
        if let Some(polling) = polling {
            observer.make_spot_checks();
            polling.look(observer, now);
        }
        if self.next_paused_sweep.is_some_and(|due| due <= now) {
            self.next_paused_sweep = Some(now + SWEEP_NS);
            observer.recover_from_missed_records(now);
        }
        if observer.threads.is_summarising && observer.is_sampling && now >= self.summary_due {
            let began = clock::now();
            observer.threads.summarise();
            self.summary_due = began + (clock::now() - began) * PAUSE_FACTOR;
        }
        if std::mem::take(&mut observer.has_lost_records) {
            find_lost_waits(observer);
        }
        observer.read_waits();
        observer
            .threads
            .end_round(now, &mut observer.unwinder.paths);

        if let Some(session) = &self.session
            && self.next_paused_sweep.is_none()
        {
            observer.threads.update_child_clocks(session);
            observer.readers.plan_round(session);
            self.start_python_readers();
            self.adapt_to_switch_rate(now);
        }
    }

    /// How long to pause after a round that took `round_ns`. Pauses vary by a quarter either way, which
    /// keeps the readings of waits out of step with the program's loops.
    fn pause_after(&self, round_ns: u64) -> Duration {
        if self.is_paused() {
            return PAUSED_ROUND;
        }
        let mean_ns = if self.has_contested_waits {
            (round_ns * PAUSE_FACTOR).clamp(FAST_ROUND_NS, ROUND_NS)
        } else {
            ROUND_NS
        };
        Duration::from_nanos(mean_ns).mul_f64(0.75 + random::fraction() / 2.0)
    }

    fn start_python_readers(&mut self) {
        if let Some(session) = &self.session {
            let cpus = self.dispatcher.observer.readers.start_wanted(session);
            // The readers' signals would wake this thread too. They ring its bell when a ring fills.
            self.alarms.ignore_rings(session, &cpus);
        }
    }

    /// Turns the records of switches off or on, as their rate demands.
    fn adapt_to_switch_rate(&mut self, now: u64) {
        let observer = &mut self.dispatcher.observer;
        let is_summarising = observer.threads.is_summarising;
        if is_summarising {
            observer.shortfalls.summarised_ns += now.saturating_sub(self.last_round);
        }
        self.last_round = now;
        let activity = observer.threads.activity;
        let wants_summaries = self
            .switch_rate
            .wants_summaries(is_summarising, activity, now);
        let Some(session) = &self.session else { return };

        if wants_summaries && !is_summarising && SchedStat::are_kept() {
            tracing::debug!("switches are too frequent, and are summarised");
            session.set_switch_records(false);
            self.drain(clock::now());
            let observer = &mut self.dispatcher.observer;
            observer
                .threads
                .begin_summaries(&mut observer.unwinder.paths);
        } else if is_summarising && !wants_summaries {
            tracing::debug!("each switch is recorded again");
            observer.threads.summarise();
            observer.threads.end_summaries();
            let ended_at = clock::now();
            session.set_switch_records(true);
            // A thread that has run all along will have no record until it next waits.
            for task in observer.threads.tasks() {
                if polling::is_in_state(task, ThreadState::Running) {
                    observer.switch(task.tid, Some(ThreadState::Running), ended_at);
                }
            }
        }
    }

    fn report_progress(&mut self, now: u64, symbolizer: &Symbolizer) {
        let observer = &mut self.dispatcher.observer;
        observer.report_progress(now);
        let contested_ns = observer.threads.take_contested_ns();
        self.has_contested_waits = contested_ns * 100 > PROGRESS_NS * CONTESTED_PERCENT;
        observer
            .readers
            .look_for_spare_cpu(now, symbolizer.cpu_time());
        if let Some(session) = &self.session
            && !observer.needs_python_readers(now)
        {
            let cpus = observer.readers.stop();
            self.alarms.watch_rings(session, &cpus);
        }
    }

    fn finish(&mut self, total_cpu_time: Option<u64>, now: u64) {
        let observer = &mut self.dispatcher.observer;
        observer.finish(now);
        if let Some((cpu_time, period)) = total_cpu_time.zip(self.clock_period) {
            observer.add_unseen_time(self.root_pid, cpu_time, period, now);
        }
    }
}

/// Corrects the threads whose last switch was lost, which would seem to run for as long as they wait.
fn find_lost_waits(observer: &mut Observer) {
    for task in observer.threads.tasks() {
        let seems_awake = observer
            .state_of(task.tid)
            .is_some_and(|state| state != ThreadState::Blocked);
        if seems_awake && polling::is_in_state(task, ThreadState::Blocked) {
            observer.switch(task.tid, Some(ThreadState::Blocked), clock::now());
        }
    }
}
