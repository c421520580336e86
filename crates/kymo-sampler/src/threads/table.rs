//! The table of the profiled program's threads, which ties together all that is tracked for each.
//!
//! It takes in each switch and each sample. Switches become *spans*, the times in which a thread
//! ran or waited. Samples are kept or dropped so that each stands for one period of CPU time, and
//! time that no sample has seen gets marker samples. When switches come too fast, the scheduler's
//! totals are polled instead, which is called *summarising*.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use kymo_store::ThreadState;
use rustc_hash::FxHashMap;

use crate::events::SamplerEvent;
use crate::plan::Plan;
use crate::python::FallbackFrames;
use crate::stacks::deep_stack::DeepStack;
use crate::stacks::paths::{Marker, Paths};
use crate::threads::child_clocks::{ChildClocks, EndedThread, Parent};
use crate::threads::counters::ThreadCounters;
use crate::threads::cpu_time::{CpuTime, Kept, ThreadTime};
use crate::threads::lock_step::LockStepTest;
use crate::threads::marker_samples::MarkerSamples;
use crate::threads::schedstat::SchedStat;
use crate::threads::states::{PresentState, States};
use crate::threads::switch_rate::Activity;
use crate::threads::wait_stacks::WaitStacks;
use crate::threads::wake_balance::{Burst, WakeBalance, WakeSample};
use crate::threads::young_threads::{YOUNG_PERIODS, YoungThread};
use kymo_linux::clock;
use kymo_linux::perf::{self, RawSample, Session};
use kymo_linux::proc::Task;

/// The most threads whose scheduler totals are read in one round, and how often one thread's are.
const TOTALS_READ_A_ROUND: usize = 24;
const TOTALS_PERIOD_NS: u64 = 4_000_000;

/// One live thread of the program.
pub struct Thread {
    pub task: Task,
    /// The thread's place in its process, by order of creation.
    pub number: u32,
    pub name: String,
    /// Whether its samples and states are stored.
    pub is_chosen: bool,
    pub states: States,
    pub deep_stack: DeepStack,
    pub fallback_frames: Rc<RefCell<FallbackFrames>>,
    /// Whether `fallback_frames` are those of its siblings. A young thread has too few samples to
    /// fill its own.
    shares_fallback_frames: bool,
    /// The test of its timer samples, which it gets only without perf.
    pub lock_step: LockStepTest,
    pub counters: Option<ThreadCounters>,
    started: u64,
    /// The thread that started it, which may be in another process.
    parent: Option<u32>,
    /// What the threads that it starts share with each other.
    for_children: Option<SiblingStacks>,
    /// How its samples compare with its CPU time, if it is time that is sampled.
    time: Option<ThreadTime>,
    /// Its running time, as far as [`Threads::activity`] has it.
    running_ns: u64,
    /// The state of its second, faster clock, if it has inherited one.
    young: Option<YoungThread>,
    burst: Burst,
    /// Whether the kernel has been made to stop swapping its clocks with those of other threads.
    has_own_clocks: bool,
    totals_read_at: u64,
    /// Whether it is in [`Threads::active`].
    is_active: bool,
}

/// The stacks that stand in for unread ones, in all threads that one parent has started.
#[derive(Clone, Default)]
struct SiblingStacks {
    waits: Rc<RefCell<WaitStacks>>,
    python: Rc<RefCell<FallbackFrames>>,
}

/// What is known of a thread when it is first seen. The fields are as in [`Thread`].
pub struct NewThread {
    pub task: Task,
    pub number: u32,
    pub name: String,
    pub is_chosen: bool,
    pub counters: Option<ThreadCounters>,
    /// `None` if its start was not seen.
    pub parent: Option<u32>,
    pub time: u64,
}

/// How a sample is to be stored.
pub struct Weighed {
    pub weight: u64,
    pub kept: Kept,
}

/// A wait whose stack has not been read yet.
pub struct UnreadWait {
    pub tid: u32,
    pub since: u64,
}

/// All live threads.
pub struct Threads {
    /// The threads, by their ids.
    pub all: FxHashMap<u32, Thread>,
    /// The threads that have run since the last round, or that hold spans. The one that has waited
    /// longest for its turn is first.
    active: VecDeque<u32>,
    /// The oldest wait is first.
    pub unread_waits: VecDeque<UnreadWait>,
    pub activity: Activity,
    /// Whether the scheduler's totals stand in for records of switches.
    pub is_summarising: bool,
    /// Whether the kernel reports switches at all. If not, states come from `/proc`.
    pub has_exact_states: bool,
    /// This and `child_clocks` are there if perf samples CPU time.
    cpu_time: Option<CpuTime>,
    child_clocks: Option<ChildClocks>,
    wake_balance: WakeBalance,
    /// Whether time in the kernel gives no samples.
    misses_kernel: bool,
    /// The time in waits whose estimated stacks more readings would improve.
    contested_ns: u64,
}

impl Threads {
    pub fn new(plan: &Plan) -> Self {
        let period = plan.clock_period.filter(|_| plan.session.is_some());
        Self {
            all: FxHashMap::default(),
            active: VecDeque::new(),
            unread_waits: VecDeque::new(),
            activity: Activity::default(),
            // Without perf there are no records of switches at all.
            is_summarising: plan.session.is_none() && SchedStat::are_kept(),
            has_exact_states: plan.session.is_some(),
            cpu_time: period.map(CpuTime::new),
            child_clocks: period.map(ChildClocks::new),
            wake_balance: WakeBalance::default(),
            misses_kernel: plan.misses_kernel,
            contested_ns: 0,
        }
    }

    /// The ids of all threads.
    pub fn tasks(&self) -> Vec<Task> {
        self.all.values().map(|thread| thread.task).collect()
    }

    /// Drops the unread waits that are over, as their stacks can no longer be read.
    pub fn forget_ended_waits(&mut self) {
        self.unread_waits.retain(|wait| {
            let present = self
                .all
                .get(&wait.tid)
                .and_then(|thread| thread.states.present());
            present
                == Some(PresentState {
                    state: ThreadState::Blocked,
                    since: wait.since,
                })
        });
    }

    /// Starts to follow a thread.
    pub fn add(&mut self, new: NewThread) {
        let NewThread {
            task,
            number,
            name,
            is_chosen,
            counters,
            parent,
            time,
        } = new;
        let (mut siblings, mut young) = (SiblingStacks::default(), None);
        if let Some(parent) = parent.and_then(|tid| self.all.get_mut(&tid)) {
            siblings = parent.for_children.get_or_insert_default().clone();
            let own = parent.young.as_ref().map(|young| &young.shared);
            let clocks = self.child_clocks.as_mut();
            young = clocks.and_then(|clocks| clocks.inherit(parent.task.tid, own, time));
        }
        let thread = Thread {
            task,
            number,
            name,
            is_chosen,
            states: States::new(task.tid, parent.is_some(), siblings.waits),
            deep_stack: DeepStack::default(),
            fallback_frames: if young.is_some() {
                siblings.python
            } else {
                Rc::default()
            },
            shares_fallback_frames: young.is_some(),
            lock_step: LockStepTest::default(),
            counters,
            started: time,
            parent,
            for_children: None,
            time: self.cpu_time.as_ref().map(CpuTime::add_thread),
            running_ns: 0,
            young,
            burst: Burst::default(),
            has_own_clocks: false,
            totals_read_at: 0,
            is_active: false,
        };
        self.activity.starts += 1;
        let thread = self.all.entry(task.tid).insert_entry(thread).into_mut();
        if self.is_summarising {
            let totals =
                parent.map_or_else(|| SchedStat::read(task), |_| Some(SchedStat::default()));
            thread
                .states
                .begin_summary(totals.unwrap_or_default(), time);
        }
    }

    /// Takes in a change of state. `None` stands for a state that will not be known. `cpu` is the
    /// one that the thread takes.
    pub fn switch(&mut self, tid: u32, state: Option<ThreadState>, cpu: Option<u32>, time: u64) {
        let Some(thread) = self.all.get_mut(&tid) else {
            return;
        };
        if let Some(young) = &mut thread.young {
            young.switch(cpu, time);
        }
        if self.is_summarising && state.is_some() {
            return;
        }
        if thread.is_chosen && thread.young.is_none() {
            self.wake_balance.switch(&mut thread.burst, state, time);
        }
        thread.states.change(state, time);
        self.activity.slices += u64::from(state == Some(ThreadState::Running));
        if let Some(PresentState {
            state: ThreadState::Blocked,
            since,
        }) = thread.states.present().filter(|_| thread.is_chosen)
        {
            self.unread_waits.push_back(UnreadWait { tid, since });
        }
        if !std::mem::replace(&mut thread.is_active, true) {
            self.active.push_back(tid);
        }
    }

    /// Makes a thread keep its own clocks, unless it does already.
    pub fn stop_swapping_clocks(&mut self, tid: u32) {
        let Some(thread) = self.all.get_mut(&tid) else {
            return;
        };
        if !std::mem::replace(&mut thread.has_own_clocks, true) {
            perf::stop_swapping_clocks(tid);
        }
    }

    /// Decides how a sample is stored. Returns `None` if it is to be dropped.
    pub fn weigh(&mut self, tid: u32, sample: &RawSample, time: u64) -> Option<Weighed> {
        let thread = self.all.get_mut(&tid).filter(|thread| thread.is_chosen)?;
        let Some((cpu_time, own_time)) = self.cpu_time.as_mut().zip(thread.time.as_mut()) else {
            return Some(Weighed {
                weight: sample.period,
                kept: Kept::plain(true),
            });
        };
        let usual = cpu_time.period();
        let RawSample { cpu, period, .. } = *sample;
        let is_young = thread
            .young
            .as_mut()
            .is_some_and(|young| young.is_young(cpu, time));
        let kept = match (perf::is_child_clock(period), &mut thread.young) {
            (false, _) => {
                let burst = (!self.is_summarising).then_some(&mut thread.burst);
                let sample = WakeSample {
                    time,
                    period: usual,
                    is_in_kernel: sample.is_in_kernel,
                };
                let is_kept = !is_young
                    && cpu_time.keeps_usual(own_time, period)
                    && burst.is_none_or(|burst| self.wake_balance.admits(burst, sample));
                Kept::plain(is_kept)
            }
            (true, Some(young)) if is_young => cpu_time.keep_second(young.weigh(cpu, time, period)),
            (true, Some(young)) => {
                young
                    .shared
                    .wasted_samples
                    .update(|count| count.saturating_add(1));
                // The thread has outlived its youth, and may run other code than its siblings.
                if std::mem::take(&mut thread.shares_fallback_frames) {
                    thread.fallback_frames = Rc::default();
                }
                Kept::default()
            }
            (true, None) => Kept::default(),
        };
        for _ in 0..kept.count() {
            cpu_time.count_sample(own_time);
        }
        (kept.count() > 0).then_some(Weighed {
            weight: usual,
            kept,
        })
    }

    /// Stores the last spans of a thread whose state has been ended, and forgets it.
    pub fn remove(&mut self, tid: u32, time: u64, paths: &mut Paths) -> Option<Thread> {
        self.account(tid, time, paths);
        let mut thread = self.all.remove(&tid)?;
        thread.post_spans(paths);
        if let Some(young) = &thread.young {
            young.settle(time);
        }
        let (Some(cpu_time), Some(own_time)) = (&mut self.cpu_time, &thread.time) else {
            return Some(thread);
        };
        let period = cpu_time.period();
        let is_short = thread.running_ns < YOUNG_PERIODS * period;
        if thread.is_chosen {
            let missing = cpu_time.end_thread(own_time, self.all.is_empty());
            // A short thread without a second clock has had no chance of a sample, even outside the kernel.
            let is_kernels = self.misses_kernel && (!is_short || thread.young.is_some());
            MarkerSamples {
                task: thread.task,
                time,
                count: missing,
                weight: period,
                marker: marker_of_unseen(is_kernels),
            }
            .emit(paths);
        }
        if let Some(clocks) = &mut self.child_clocks {
            let parent = thread.parent.and_then(|tid| {
                Some(Parent {
                    tid,
                    started: self.all.get(&tid)?.started,
                })
            });
            let short_running_ns = (is_short && thread.is_chosen).then_some(thread.running_ns);
            clocks.end_thread(
                EndedThread {
                    tid,
                    parent,
                    short_running_ns,
                },
                self.activity.running_ns,
            );
        }
        Some(thread)
    }

    /// Counts a thread's running time up to `now`, and adds samples for what its own do not cover.
    fn account(&mut self, tid: u32, now: u64, paths: &mut Paths) {
        let Some(thread) = self.all.get_mut(&tid) else {
            return;
        };
        let (running_ns, last_ran) = thread.states.running_time(now);
        self.activity.running_ns += running_ns.saturating_sub(thread.running_ns);
        thread.running_ns = thread.running_ns.max(running_ns);
        self.contested_ns += std::mem::take(&mut thread.states.contested_ns);
        if let Some((cpu_time, own_time)) = self.cpu_time.as_mut().zip(thread.time.as_mut()) {
            cpu_time.count(own_time, running_ns, thread.is_chosen);
            let missing = cpu_time.take_missing(own_time);
            MarkerSamples {
                task: thread.task,
                time: last_ran,
                count: missing,
                weight: cpu_time.period(),
                marker: marker_of_unseen(self.misses_kernel),
            }
            .emit(paths);
        }
    }

    /// Stores what the threads have done in the round that has been drained up to `now`.
    pub fn end_round(&mut self, now: u64, paths: &mut Paths) {
        let (mut reads_left, mut served) = (TOTALS_READ_A_ROUND, Vec::new());
        for tid in std::mem::take(&mut self.active) {
            self.account(tid, now, paths);
            let Some(thread) = self.all.get_mut(&tid) else {
                continue;
            };
            if self.has_exact_states && thread.is_chosen && thread.states.has_woken() {
                if reads_left == 0 || now < thread.totals_read_at + TOTALS_PERIOD_NS {
                    self.active.push_back(tid);
                    continue;
                }
                reads_left -= 1;
                thread.totals_read_at = now;
                if let Some(totals) = SchedStat::read(thread.task) {
                    thread.states.split_waits(totals);
                    thread.states.count_switching(totals, clock::now());
                }
            }
            thread.post_spans(paths);
            thread.is_active = thread.states.is_running();
            served.extend(thread.is_active.then_some(tid));
        }
        self.active.extend(served);
    }

    /// Stores all spans that are held or have grown long, and reads the threads' counters.
    pub fn report_progress(&mut self, now: u64, paths: &mut Paths) {
        for thread in self.all.values_mut() {
            thread.states.cut_piece(now);
            thread.post_spans(paths);
            if let Some(counters) = &mut thread.counters {
                counters.read(now, &mut paths.events);
            }
        }
    }

    /// Adds the samples that are still missing when the recording ends.
    pub fn finish(&mut self, now: u64, paths: &mut Paths) {
        let tids = Vec::from_iter(self.all.keys().copied());
        for &tid in &tids {
            self.switch(tid, None, None, now);
            self.account(tid, now, paths);
        }
        self.report_progress(now, paths);
        for tid in tids {
            self.remove(tid, now, paths);
        }
    }

    /// Returns the time in waits whose stacks were in doubt since the last call.
    pub fn take_contested_ns(&mut self) -> u64 {
        std::mem::take(&mut self.contested_ns)
    }

    /// Keeps the clocks of short threads going.
    pub fn update_child_clocks(&mut self, session: &Session) {
        let now = clock::now();
        let has_clock = |tid| {
            let young = self
                .all
                .get(&tid)
                .and_then(|thread: &Thread| thread.young.as_ref());
            young.is_some_and(|young| young.shared.is_open_at(now))
        };
        if let Some(clocks) = self.child_clocks.as_mut().filter(|_| !self.is_summarising) {
            clocks.update(session, self.activity.running_ns, has_clock);
        }
    }

    /// Takes in that a thread has called `exec`.
    pub fn replace_program(&mut self, tid: u32) {
        if let Some(clocks) = &mut self.child_clocks {
            clocks.replace_program(tid);
        }
    }

    /// Closes all second clocks, whose samples cannot be weighed without records of switches.
    pub fn close_child_clocks(&mut self) {
        if let Some(clocks) = &mut self.child_clocks {
            clocks.close_all();
        }
    }

    /// The scheduler's totals take the place of records of switches, which have been turned off.
    pub fn begin_summaries(&mut self, paths: &mut Paths) {
        self.close_child_clocks();
        self.is_summarising = true;
        for thread in self.all.values_mut() {
            thread.post_spans(paths);
            if let Some(totals) = SchedStat::read(thread.task) {
                thread.states.begin_summary(totals, clock::now());
            }
        }
    }

    /// Makes spans of what each thread has done since the last call.
    pub fn summarise(&mut self) {
        for (tid, thread) in &mut self.all {
            let Some(totals) = SchedStat::read(thread.task) else {
                continue;
            };
            let before = thread.states.present();
            self.activity.slices += thread.states.summarise(totals, clock::now());
            let present = thread.states.present();
            if let Some(PresentState {
                state: ThreadState::Blocked,
                since,
            }) = present.filter(|_| present != before)
            {
                if thread.is_chosen {
                    self.unread_waits.push_back(UnreadWait { tid: *tid, since });
                }
                if !std::mem::replace(&mut thread.is_active, true) {
                    self.active.push_back(*tid);
                }
            }
        }
    }

    /// Goes back to records of switches.
    pub fn end_summaries(&mut self) {
        self.is_summarising = false;
        for thread in self.all.values_mut() {
            thread.states.end_summary();
        }
    }
}

impl Thread {
    fn post_spans(&mut self, paths: &mut Paths) {
        let spans = self.states.take_spans().filter(|_| self.is_chosen);
        paths
            .events
            .extend(spans.map(|span| SamplerEvent::Span(self.task.pid, span)));
    }
}

fn marker_of_unseen(is_kernels: bool) -> Marker {
    if is_kernels {
        Marker::Kernel
    } else {
        Marker::NotSampled
    }
}
