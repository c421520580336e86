//! The sampler's loop: every few milliseconds, take the records and look at blocked threads.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use kymo_abi::python::Activation;
use kymo_store::State;
use kymo_symbols::Registers;

use crate::alarms::Alarms;
use crate::events::{SamplerEvent, SamplerQueue};
use crate::observer::Observer;
use crate::polling::{self, Polling};
use crate::python::Chain;
use crate::stacks::symbolizer::Naming;
use crate::stacks::unwinder::Taken;
use crate::threads::schedstat::SchedStat;
use crate::threads::switch_rate::SwitchRate;
use crate::{Hint, Launch, Plan, ThreadChoice};
use kymo_linux::arch;
use kymo_linux::clock;
use kymo_linux::perf::{RawSample, Record, RecordKind, Session};
use kymo_linux::proc::{self, Task};
use kymo_linux::random;

/// The mean pause between rounds.
const ROUND_NS: u64 = 5_000_000;
/// The same while the stacks of short waits are in doubt.
const FAST_ROUND_NS: u64 = 1_250_000;
/// Short waits are in doubt if those with contested stacks fill this share of the time.
const CONTESTED_PERCENT: u64 = 5;
/// Faster rounds, and polls of all threads, take at most one part in this many of a CPU.
const PAUSE_FACTOR: u64 = 12;
const RESTING_ROUND: Duration = Duration::from_millis(50);
const PROGRESS_NS: u64 = 100_000_000;
/// While it rests, ended threads are looked for this often.
const SWEEP_NS: u64 = 2_000_000_000;

pub struct Rounds {
    session: Option<Session>,
    root: u32,
    clock_period: Option<u64>,
    alarms: Alarms,
    switch_rate: SwitchRate,
    /// When the scheduler's totals are to be polled next, while switches are summarised.
    summary_due: u64,
    /// For how long switches have been summarised, as of the round at `last_round`.
    summarised_ns: u64,
    last_round: u64,
    has_contested_waits: bool,
    follower: Follower,
    hints: Receiver<(u64, Hint)>,
    /// Those that are not due yet.
    waiting: VecDeque<(u64, Hint)>,
}

/// What takes in records and hints. It is apart from the session so that it can do so during a drain.
struct Follower {
    observer: Observer,
    /// Present if there is no session to sample with.
    polling: Option<Polling>,
    /// When to look for ended threads next, while the kernel's records are switched off.
    resting: Option<u64>,
}

impl Rounds {
    pub fn new(
        plan: Plan,
        choice: Option<ThreadChoice>,
        (pid, agent): (u32, Option<PathBuf>),
        hints: Receiver<(u64, Hint)>,
        alarms: Alarms,
    ) -> Self {
        let observer = Observer::new(&plan, choice, agent, alarms.bell.clone());
        let Plan {
            session,
            joined,
            clock_period,
            ..
        } = plan;
        let mut polling = (session.is_none() && observer.is_sampling).then(Polling::default);
        polling.iter_mut().for_each(|polling| polling.watch(pid));
        let follower = Follower {
            observer,
            polling,
            resting: None,
        };
        let mut rounds = Self {
            session,
            root: pid,
            clock_period,
            alarms,
            switch_rate: SwitchRate::default(),
            summary_due: 0,
            summarised_ns: 0,
            last_round: 0,
            has_contested_waits: false,
            follower,
            hints,
            waiting: VecDeque::new(),
        };
        if !joined.is_empty() {
            rounds.catch_up(pid, joined);
        }
        rounds
    }

    /// Takes on the threads of a running process, also those that began while others were joined.
    fn catch_up(&mut self, pid: u32, mut joined: Vec<Task>) {
        while !joined.is_empty() {
            for task in joined.drain(..) {
                self.follower.look_at(task);
            }
            self.follower
                .observer
                .load_mappings(Task::main(pid), clock::now());
            self.start_python_readers();
            // A thread shows in `/proc` just before the record that says it inherited our events.
            let listed = proc::tasks(pid);
            std::thread::sleep(Duration::from_millis(2));
            self.drain(clock::now());
            let Some(session) = &mut self.session else {
                return;
            };
            let unknown = listed
                .into_iter()
                .filter(|task| !self.follower.observer.knows(*task));
            joined.extend(unknown.filter(|task| session.join(task.tid).is_ok()));
        }
    }

    fn drain(&mut self, until: u64) {
        let Self {
            session,
            follower,
            waiting,
            ..
        } = self;
        follower.observer.unwinder.paths.outdate_jit_maps();
        let mut hint_until = |time, follower: &mut Follower| {
            while let Some((time, hint)) = waiting.pop_front_if(|(due, _)| *due <= time) {
                follower.hint(time, hint);
            }
        };
        if let Some(session) = session {
            let (own, mut has_records, mut has_switches) = (std::process::id(), false, false);
            session.drain(until, |record| {
                hint_until(record.time, follower);
                has_records = true;
                has_switches |= matches!(record.kind, RecordKind::Switch { .. });
                if record.task.pid != own {
                    follower.observer.take(record);
                }
            });
            // An `exec` has turned them on again.
            if has_records && follower.resting.is_some() {
                session.set_recording(false);
            } else if has_switches && follower.observer.threads.is_summarising {
                session.set_switch_records(false);
            }
            follower.observer.readers.discard_until(until);
        }
        hint_until(until, follower);
    }

    fn rest(&mut self, is_resting: bool) {
        self.follower.resting = is_resting.then_some(0);
        let Some(session) = &self.session else { return };
        session.set_recording(!is_resting);
        self.follower.observer.threads.close_child_clocks();
        let now = clock::now();
        self.drain(now);
        self.follower.observer.forget_states(now);
        self.follower.observer.threads.end_summaries();
        self.follower.observer.is_polled = is_resting;
        if !is_resting {
            self.follower.observer.distrust(now);
            let mut pids = self.follower.observer.pids();
            pids.extend((!pids.contains(&self.root)).then_some(self.root));
            pids.into_iter()
                .flat_map(proc::tasks)
                .for_each(|task| self.follower.look_at(task));
            // A thread that was being created may have copied its events while they were still off.
            self.session
                .iter()
                .for_each(|session| session.set_recording(true));
            self.follower
                .observer
                .load_mappings(Task::main(self.root), now);
        }
    }

    pub fn run(mut self, naming: Naming, mailbox: &SamplerQueue) {
        // With slack, a pause would tend to end together with a sleep of the program's.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        let (mut stop, mut progress_due) = (None, 0);
        while stop.is_none() {
            let (mut now, mut sync) = (clock::now(), None);
            while let Ok((time, hint)) = self.hints.try_recv() {
                match hint {
                    Hint::Stop(cpu_time) => (stop, now) = (Some(cpu_time), clock::now()),
                    Hint::Sync(number) => (sync, now) = (Some(number), clock::now()),
                    Hint::Rest(is_resting) => self.rest(is_resting),
                    // When storage is behind, these would pile up.
                    Hint::TimerSample { .. } if mailbox.is_full() => {
                        mailbox.append(&mut vec![SamplerEvent::LostSamples(1)])
                    }
                    hint => self.waiting.push_back((time, hint)),
                }
            }
            if stop.is_some() || sync.is_some() || !mailbox.is_full() {
                self.round(now);
                if let Some(cpu_time) = stop {
                    self.finish(cpu_time, now);
                } else if sync.is_some() || now >= progress_due {
                    self.report_progress(now, &naming);
                    progress_due = now + PROGRESS_NS;
                }
                let paths = &mut self.follower.observer.unwinder.paths;
                paths.news.push(SamplerEvent::Horizon(now));
                mailbox.append(&mut paths.news);
                naming.request(std::mem::take(&mut paths.unnamed), sync);
            }
            if stop.is_none() {
                self.alarms.pause(self.pause(clock::now() - now));
            }
        }
        self.follower.observer.readers.stop();
        self.gaps()
            .into_iter()
            .for_each(|gap| mailbox.push(SamplerEvent::Gap(gap)));
        self.session = None;
        naming.finish(mailbox);
    }

    /// Takes all records up to `now`.
    fn round(&mut self, now: u64) {
        self.drain(now);
        let Follower {
            observer,
            polling,
            resting,
        } = &mut self.follower;
        polling
            .iter_mut()
            .for_each(|polling| polling.look(observer, now));
        if resting.is_some_and(|due| due <= now) {
            *resting = Some(now + SWEEP_NS);
            observer.distrust(now);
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
        let Some(session) = self.session.as_ref().filter(|_| resting.is_none()) else {
            return;
        };
        observer.threads.update_child_clocks(session);
        observer.readers.plan_round(session);
        self.start_python_readers();
        self.adapt_to_switch_rate(now);
    }

    /// Uneven pauses keep the readings of waits out of step with the program's loops.
    fn pause(&self, round_ns: u64) -> Duration {
        if self.follower.resting.is_some() {
            return RESTING_ROUND;
        }
        let hurried = (round_ns * PAUSE_FACTOR).clamp(FAST_ROUND_NS, ROUND_NS);
        let mean = if self.has_contested_waits {
            hurried
        } else {
            ROUND_NS
        };
        Duration::from_nanos(mean).mul_f64(0.75 + random::fraction() / 2.0)
    }

    fn start_python_readers(&mut self) {
        if let Some(session) = &self.session {
            let cpus = self.follower.observer.readers.start_wanted(session);
            // Their signals would wake this thread too. They ring its bell when a ring fills.
            self.alarms.watch_rings(session, &cpus, false);
        }
    }

    /// Turns the records of switches off or on, as their rate demands.
    fn adapt_to_switch_rate(&mut self, now: u64) {
        let threads = &self.follower.observer.threads;
        let is_summarising = threads.is_summarising;
        let round_ns = now.saturating_sub(std::mem::replace(&mut self.last_round, now));
        self.summarised_ns += if is_summarising { round_ns } else { 0 };
        let is_wanted = self
            .switch_rate
            .wants_summaries(is_summarising, threads.activity, now);
        let Some(session) = &self.session else { return };
        if is_wanted && !is_summarising && SchedStat::are_kept() {
            session.set_switch_records(false);
            self.drain(clock::now());
            let observer = &mut self.follower.observer;
            observer
                .threads
                .begin_summaries(&mut observer.unwinder.paths);
        } else if is_summarising && !is_wanted {
            let observer = &mut self.follower.observer;
            observer.threads.summarise();
            observer.threads.end_summaries();
            let ended_at = clock::now();
            session.set_switch_records(true);
            // A thread that has run all along will have no record until it next waits.
            let tasks = Vec::from_iter(observer.threads.all.values().map(|thread| thread.task));
            for task in tasks {
                if let Some((State::Running, _)) = polling::look_at(task) {
                    observer.switch(task.tid, Some(State::Running), ended_at);
                }
            }
        }
    }

    fn report_progress(&mut self, now: u64, naming: &Naming) {
        let observer = &mut self.follower.observer;
        observer.report_progress(now);
        let contested_ns = observer.threads.take_contested_ns();
        self.has_contested_waits = contested_ns * 100 > PROGRESS_NS * CONTESTED_PERCENT;
        observer.readers.look_for_spare_cpu(now, naming.cpu_time());
        if let Some(session) = self
            .session
            .as_ref()
            .filter(|_| !observer.needs_python_readers(now))
        {
            self.alarms
                .watch_rings(session, &observer.readers.stop(), true);
        }
    }

    /// `cpu_time` is that of the whole command.
    fn finish(&mut self, cpu_time: Option<u64>, now: u64) {
        let observer = &mut self.follower.observer;
        observer.finish(now);
        if let Some((cpu_time, period)) = cpu_time.zip(self.clock_period) {
            observer.add_unseen_time(self.root, cpu_time, period, now);
        }
    }

    fn gaps(&self) -> Vec<String> {
        let (observer, mut gaps) = (&self.follower.observer, Vec::new());
        let shortfalls = &observer.shortfalls;
        if self
            .session
            .as_ref()
            .is_some_and(Session::has_untold_losses)
        {
            gaps.push("Some samples were lost without being counted, as a CPU's buffer was full when the \
                 program last ran there. Lower --frequency, or leave the recorder a free CPU".into());
        }
        if self.session.as_ref().is_some_and(Session::has_strayed) {
            gaps.push(
                "The program moved to CPUs that Kymo was not started on, where deep stacks are \
                 truncated and samples may be lost. Bind Kymo to all the CPUs that the program uses"
                    .into(),
            );
        }
        if shortfalls.throttles > 0 {
            gaps.push(format!(
                "The kernel paused sampling {} times, as it took too long, so samples are missing. Lower the rate",
                shortfalls.throttles
            ));
        }
        if observer.unwinder.live.is_refused {
            gaps.push("Some waits have no stacks, deep stacks are truncated, and any Python frames are missing: \
                 reading the program's memory is refused. It needs ptrace permission; `kymo doctor` says more".into());
        }
        if shortfalls.uncounted_threads > 0 {
            gaps.push(format!(
                "{} thread(s) have no CPU counters: they ended at once, or there are too many open files (ulimit -Hn)",
                shortfalls.uncounted_threads
            ));
        }
        if shortfalls.is_choice_unmatched {
            gaps.push("--sample-threads matches no thread. `kymo report` lists their names, and numbers start at 0".into());
        }
        if self.summarised_ns > 0 {
            gaps.push(format!(
                "For {:.2} s, threads switched too often for each switch to be recorded. Their running, \
                 pre-empted and blocked times are the scheduler's totals, and their order in the timeline is not known",
                self.summarised_ns as f64 / 1e9
            ));
        }
        let budget = &observer.readers.budget;
        if budget.skipped > 0 {
            gaps.push(format!(
                "Reading Python's frames is slow here, so {} of {} samples in Python were skipped at random, and \
                 the others count for them. The shares are fair, but less precise. At any other --frequency all are read",
                budget.skipped, budget.samples
            ));
        }
        gaps.extend(
            shortfalls
                .jit_runtimes
                .iter()
                .map(|runtime| runtime.gap().into()),
        );
        gaps
    }
}

impl Follower {
    fn look_at(&mut self, task: Task) {
        if let Some((state, _)) = polling::look_at(task) {
            let now = clock::now();
            self.observer.rename(task, task.name(), now);
            self.observer.switch(task.tid, Some(state), now);
        }
    }

    /// Stands in for the kernel's record of a `fork` or an `exec`.
    fn start_image(&mut self, pid: u32, forked_from: Option<u32>, time: u64) {
        let task = Task::main(pid);
        let kind = match forked_from {
            Some(_) if self.observer.knows(task) => return,
            Some(parent) => RecordKind::Start {
                parent: Task::main(parent),
            },
            None => RecordKind::Name {
                name: task.name(),
                is_exec: true,
            },
        };
        self.observer.take(Record { task, time, kind });
    }

    fn hint(&mut self, time: u64, hint: Hint) {
        match (hint, &mut self.polling) {
            (Hint::Trampolines(pid, code), _) => self.observer.add_trampolines(pid, *code),
            (Hint::Image { pid, forked_from }, Some(polling)) => {
                polling.watch(pid);
                self.start_image(pid, forked_from, time);
            }
            (Hint::Image { pid, forked_from }, None) if self.observer.is_polled => {
                self.start_image(pid, forked_from, time);
            }
            (
                Hint::Launch(Launch {
                    task,
                    key,
                    state,
                    frames,
                    ..
                }),
                _,
            ) => {
                let taken = thread_state(&state).map(|(registers, stack)| Taken {
                    tid: task.tid,
                    time,
                    registers,
                    stack,
                    is_in_kernel: false,
                });
                self.observer.launch(task, key, taken, &frames);
            }
            (Hint::TimerSample { task, payload, .. }, Some(polling)) => {
                polling.watch(task.pid);
                if let Some((sample, frames)) = timer_sample(&payload) {
                    self.observer.sample(task, time, &sample, Some(&frames));
                }
            }
            _ => {}
        }
    }
}

/// A thread whose last switch was lost would seem to run for as long as it waits.
fn find_lost_waits(observer: &mut Observer) {
    for task in Vec::from_iter(observer.threads.all.values().map(|thread| thread.task)) {
        let seems_awake = observer
            .state_of(task.tid)
            .is_some_and(|state| state != State::Blocked);
        if seems_awake && matches!(polling::look_at(task), Some((State::Blocked, _))) {
            observer.switch(task.tid, Some(State::Blocked), clock::now());
        }
    }
}

/// The registers and the stack that the agent has copied.
fn thread_state(bytes: &[u8]) -> Option<(Registers, &[u8])> {
    let (registers, stack) = bytes.split_at_checked(8 * Registers::COUNT)?;
    Some((arch::registers(registers, arch::SIGNAL_ORDER)?, stack))
}

fn timer_sample(payload: &[u8]) -> Option<(RawSample<'_>, Chain)> {
    let (weight, rest) = payload.split_first_chunk()?;
    let (frame_count, rest) = rest.split_first_chunk()?;
    let (is_whole, rest) = rest.split_first_chunk()?;
    let (frames, rest) = rest.split_at_checked(u32::from_le_bytes(*frame_count) as usize * 16)?;
    let frames = frames.as_chunks().0.as_chunks().0.iter();
    let chain = Chain {
        frames: frames
            .map(|words| Activation::decode(words.map(u64::from_le_bytes)))
            .collect(),
        is_whole: u32::from_le_bytes(*is_whole) != 0,
    };
    let (registers, stack) = thread_state(rest)?;
    let period = u64::from_le_bytes(*weight);
    Some((
        RawSample {
            registers,
            stack,
            period,
            cpu: 0,
            is_in_kernel: false,
        },
        chain,
    ))
}
