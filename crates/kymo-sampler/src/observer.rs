//! Follows the program's processes and threads through their records, and tells what they did.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use kymo_abi::python::Activation;
use kymo_store::{Nanos, Sample, State, ThreadId};
use rustc_hash::FxHashMap;

use crate::blocked;
use crate::choice::ThreadChoice;
use crate::events::SamplerEvent;
use crate::plan::Plan;
use crate::python::{self, Chain, Readers, Snapshot};
use crate::stacks::address_space::{AddressSpace, Trampolines};
use crate::stacks::jit::JitRuntime;
use crate::stacks::modules::Modules;
use crate::stacks::unwinder::{DeepStack, Taken, Unwinder, Unwound};
use crate::threads::counters::ThreadCounters;
use crate::threads::handovers::Handovers;
use crate::threads::states::WaitReading;
use crate::threads::table::{self as threads, NewThread, Threads};
use kymo_linux::clock;
use kymo_linux::perf::DEFAULT_FREQUENCY;
use kymo_linux::perf::{EventParts, RawSample, Record, RecordKind};
use kymo_linux::proc::{self, Task};

/// The most waits whose stacks are read in one round.
const READS_A_ROUND: usize = 48;
/// How long a process's mappings are trusted, when the kernel does not report changes.
const MAPS_LIFETIME_NS: u64 = 50_000_000;
/// How long those of an ended image are kept.
const PAST_SPACE_NS: u64 = 2_000_000_000;
/// Python's readers stay for this long after an interpreter was loaded, even if none runs.
const PYTHON_GRACE_NS: u64 = 500_000_000;

#[derive(Default)]
struct Process {
    space: AddressSpace,
    live_threads: u32,
    created_threads: u32,
    /// Set when records of its mappings may be missing: the time at which to read them.
    reload_at: Option<u64>,
    /// The interpreter that Python's readers have been told of.
    shared_python: Weak<python::Process>,
    samples: u64,
    truncated_samples: u64,
}

impl Process {
    fn space_at(
        &mut self,
        time: u64,
        task: Task,
        is_polled: bool,
        modules: &mut Modules,
    ) -> &mut AddressSpace {
        if self.reload_at.is_some_and(|due| due <= time) {
            self.space.reload(task, modules);
            self.reload_at = is_polled.then_some(time + MAPS_LIFETIME_NS);
        }
        &mut self.space
    }
}

/// The samples that have stacks.
#[derive(Clone, Copy, Default)]
struct Sampled {
    count: u64,
    weight: u64,
}

/// What could not be done, for the gaps.
#[derive(Default)]
pub struct Shortfalls {
    pub throttles: u64,
    pub uncounted_threads: u64,
    pub is_choice_unmatched: bool,
    /// The runtimes whose generated code lacked names or callers.
    pub jit_runtimes: Vec<JitRuntime>,
}

pub struct Observer {
    choice: Option<ThreadChoice>,
    counted: Vec<EventParts>,
    /// Whether `/proc` is the only source of mappings.
    pub is_polled: bool,
    /// If not, threads are followed only for their counters, and have no states.
    pub is_sampling: bool,
    modules: Modules,
    processes: FxHashMap<u32, Process>,
    /// With the pid and the time of their end. The stacks of launches come later than that.
    past_spaces: VecDeque<(u32, u64, AddressSpace)>,
    pub threads: Threads,
    pub readers: Readers,
    /// When an interpreter was last loaded or forked.
    python_loaded_at: u64,
    sampled: Sampled,
    handovers: Handovers,
    /// Whether records have been lost since states were last checked.
    pub has_lost_records: bool,
    pub unwinder: Unwinder,
    pub shortfalls: Shortfalls,
}

impl Observer {
    /// `bell` wakes the sampler.
    pub fn new(
        plan: &Plan,
        choice: Option<ThreadChoice>,
        agent: Option<PathBuf>,
        bell: Arc<OwnedFd>,
    ) -> Self {
        // A user who has chosen the rate gets all of it.
        let default_period = 1_000_000_000 / u64::from(DEFAULT_FREQUENCY);
        Self {
            shortfalls: Shortfalls {
                is_choice_unmatched: choice.is_some(),
                ..Default::default()
            },
            choice,
            counted: plan.counted.clone(),
            is_polled: plan.session.is_none(),
            is_sampling: plan.sampling.is_some(),
            modules: Modules::new(agent, plan.shows_python),
            processes: Default::default(),
            past_spaces: Default::default(),
            threads: Threads::new(plan),
            readers: Readers::new(
                bell,
                plan.clock_period.filter(|period| *period == default_period),
            ),
            python_loaded_at: 0,
            sampled: Sampled::default(),
            handovers: Handovers::default(),
            has_lost_records: false,
            unwinder: Default::default(),
        }
    }

    fn tell(&mut self, news: SamplerEvent) {
        self.unwinder.paths.news.push(news);
    }

    pub fn knows(&self, task: Task) -> bool {
        self.threads.all.contains_key(&task.tid)
    }

    pub fn take(&mut self, Record { task, time, kind }: Record) {
        // A thread that has been reaped has no id, and a lost record's thread is not its own.
        let is_identified = (1..u32::MAX).contains(&task.tid) && (1..u32::MAX).contains(&task.pid);
        match kind {
            RecordKind::Lost(count) => self.lose(count, time),
            RecordKind::Throttled => self.shortfalls.throttles += 1,
            _ if !is_identified => {}
            RecordKind::Start { parent } => self.start(task, parent, time),
            RecordKind::End => self.end(task.tid, time),
            RecordKind::Name {
                name,
                is_exec: true,
            } => self.exec(task, name, time),
            RecordKind::Name { name, .. } => self.rename(task, name, time),
            RecordKind::Map(mapped) => {
                let process = self.processes.entry(task.pid).or_default();
                process.space.map(task.pid, &mapped, &mut self.modules);
                self.share_python(task.pid, time);
            }
            RecordKind::Switch { state, cpu } => {
                self.adopt(task, time);
                let taken = (state == State::Running).then_some(cpu);
                self.threads.switch(task.tid, Some(state), taken, time);
                if let Some(sampled_tid) = self.handovers.switch(cpu, task.tid, state, time)
                    && self.handovers.judge(self.threads.activity.running_ns)
                {
                    self.threads.stop_swapping_clocks(sampled_tid);
                }
            }
            RecordKind::Sample(sample) => self.sample(task, time, &sample, None),
        }
    }

    /// Tells Python's readers of a process's interpreter, if that is new.
    fn share_python(&mut self, pid: u32, time: u64) {
        let Some(process) = self.processes.get_mut(&pid).filter(|_| self.is_sampling) else {
            return;
        };
        let Some(python) = &process.space.python else {
            return;
        };
        if process.shared_python.as_ptr() != Arc::as_ptr(python) {
            process.shared_python = Arc::downgrade(python);
            self.readers.set_process(pid, Some(python.clone()));
            self.readers.want_all();
            self.python_loaded_at = time;
        }
    }

    /// Whether any process may be sampled in Python.
    pub fn needs_python_readers(&self, now: u64) -> bool {
        now < self.python_loaded_at + PYTHON_GRACE_NS
            || self
                .processes
                .values()
                .any(|process| process.space.runs_python)
    }

    pub fn add_trampolines(&mut self, pid: u32, trampolines: Trampolines) {
        let process = self.processes.entry(pid).or_default();
        process
            .space
            .add_trampolines(trampolines, &mut self.modules);
    }

    /// Starts to follow a thread whose start was not seen.
    pub fn adopt(&mut self, task: Task, time: u64) {
        if !self.knows(task) {
            if let Entry::Vacant(entry) = self.processes.entry(task.pid) {
                entry.insert(Process {
                    reload_at: Some(0),
                    ..Process::default()
                });
                self.readers.set_process(task.pid, None);
                self.tell(SamplerEvent::ProcessStart {
                    pid: task.pid,
                    parent_pid: 0,
                    time,
                });
            }
            self.add_thread(task, task.name(), None, time);
        }
    }

    /// Reads the mappings of a process that was attached to, before its first sample needs them.
    pub fn load_mappings(&mut self, task: Task, time: u64) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.space_at(time, task, self.is_polled, &mut self.modules);
            self.share_python(task.pid, time);
        }
    }

    fn start(&mut self, task: Task, parent: Task, time: u64) {
        self.end(task.tid, time);
        if task.pid != parent.pid {
            let inherited = self.processes.get(&parent.pid);
            let inherited = inherited.map(|process| (process.space.copy(), process.reload_at));
            let (space, reload_at) = inherited.unwrap_or_default();
            if space.python.is_none() {
                self.readers.set_process(task.pid, None);
            }
            self.processes.insert(
                task.pid,
                Process {
                    space,
                    reload_at,
                    ..Process::default()
                },
            );
            self.share_python(task.pid, time);
            self.tell(SamplerEvent::ProcessStart {
                pid: task.pid,
                parent_pid: parent.pid,
                time,
            });
        }
        let name = self
            .threads
            .all
            .get(&parent.tid)
            .map(|thread| thread.name.clone());
        self.add_thread(task, name.unwrap_or_default(), Some(parent.tid), time);
        self.switch(task.tid, Some(State::Preempted), time);
    }

    fn add_thread(&mut self, task: Task, name: String, parent: Option<u32>, time: u64) {
        let process = self.processes.entry(task.pid).or_default();
        let number = process.created_threads;
        process.created_threads += 1;
        process.live_threads += 1;
        let counters = ThreadCounters::open(&self.counted, task).unwrap_or_else(|_| {
            self.shortfalls.uncounted_threads += 1;
            None
        });
        let is_chosen = self.is_chosen(number, &name);
        self.tell(SamplerEvent::ThreadStart {
            task,
            name: name.clone(),
            time,
        });
        self.threads.add(NewThread {
            task,
            number,
            name,
            is_chosen,
            counters,
            parent,
            time,
        });
    }

    fn is_chosen(&mut self, number: u32, name: &str) -> bool {
        let is_chosen = name != kymo_store::Thread::OWN
            && self
                .choice
                .as_ref()
                .is_none_or(|choice| choice.includes(number, name));
        self.shortfalls.is_choice_unmatched &= !is_chosen;
        is_chosen
    }

    pub fn rename(&mut self, task: Task, name: String, time: u64) {
        self.adopt(task, time);
        let known = self.threads.all.get(&task.tid);
        let Some(known) = known.filter(|thread| thread.name != name) else {
            return;
        };
        let is_chosen = self.is_chosen(known.number, &name);
        self.tell(SamplerEvent::ThreadName {
            task,
            name: name.clone(),
        });
        if let Some(thread) = self.threads.all.get_mut(&task.tid) {
            (thread.name, thread.is_chosen) = (name, is_chosen);
        }
    }

    fn exec(&mut self, task: Task, name: String, time: u64) {
        self.processes.entry(task.pid).or_default();
        self.rename(task, name.clone(), time);
        if self.state_of(task.tid) != Some(State::Running) {
            self.switch(task.tid, Some(State::Running), time);
        }
        // The thread that called it has taken the main thread's id. A poll may know later ones already.
        let has_others = self
            .processes
            .get(&task.pid)
            .is_some_and(|process| process.live_threads > 1);
        if !self.is_polled && has_others {
            self.end_threads(time, |other| other.pid == task.pid && other.tid != task.tid);
        }
        self.retire_space(task.pid, time);
        self.readers.set_process(task.pid, None);
        self.processes.entry(task.pid).or_default().reload_at = self.is_polled.then_some(0);
        let (name, arguments) = proc::command(task.pid).unwrap_or((name, Vec::new()));
        self.tell(SamplerEvent::Exec {
            pid: task.pid,
            name,
            arguments,
            time,
        });
    }

    fn end(&mut self, tid: u32, time: u64) {
        self.switch(tid, None, time);
        let Some(thread) = self.threads.remove(tid, time, &mut self.unwinder.paths) else {
            return;
        };
        let task = thread.task;
        if let Some(mut counters) = thread.counters {
            counters.read(time, &mut self.unwinder.paths.news);
        }
        self.tell(SamplerEvent::ThreadEnd {
            task,
            name: thread.name,
            time,
        });
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return;
        };
        if let Some(python) = &process.space.python {
            python.forget_thread(tid);
        }
        process.live_threads = process.live_threads.saturating_sub(1);
        if process.live_threads == 0 {
            self.retire_space(task.pid, time);
            self.processes.remove(&task.pid);
            self.readers.remove_process(task.pid);
            self.tell(SamplerEvent::ProcessEnd {
                pid: task.pid,
                time,
            });
        }
    }

    pub fn end_threads(&mut self, time: u64, has_ended: impl Fn(Task) -> bool) {
        let all = self.threads.all.values().map(|thread| thread.task);
        for task in Vec::from_iter(all.filter(|task| has_ended(*task))) {
            self.end(task.tid, time);
        }
    }

    fn lose(&mut self, count: u64, time: u64) {
        self.tell(SamplerEvent::LostSamples(count));
        self.has_lost_records = true;
        self.distrust(time);
    }

    /// Records may have been missed, so mappings are to be read again, and threads that are gone end.
    pub fn distrust(&mut self, time: u64) {
        self.processes
            .values_mut()
            .for_each(|process| process.reload_at = Some(0));
        self.end_threads(time, |task| !std::path::Path::new(&task.path("")).exists());
    }

    /// Ends every thread's state, as its changes will be missed.
    pub fn forget_states(&mut self, time: u64) {
        for tid in Vec::from_iter(self.threads.all.keys().copied()) {
            self.switch(tid, None, time);
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    pub fn state_of(&self, tid: u32) -> Option<State> {
        Some(self.threads.all.get(&tid)?.states.present()?.0)
    }

    /// For a change of state that no record of a switch has told.
    pub fn switch(&mut self, tid: u32, state: Option<State>, time: u64) {
        if self.is_sampling {
            self.threads.switch(tid, state, None, time);
        }
    }

    /// `sent_frames` are the Python frames, if the agent took the sample.
    pub fn sample(&mut self, task: Task, time: u64, raw: &RawSample, sent_frames: Option<&Chain>) {
        self.adopt(task, time);
        let RawSample {
            registers,
            stack,
            is_in_kernel,
            cpu,
            ..
        } = *raw;
        // The record of its switch has been lost.
        if sent_frames.is_none()
            && self
                .state_of(task.tid)
                .is_some_and(|state| state != State::Running)
        {
            self.switch(task.tid, Some(State::Running), time);
        }
        if self
            .processes
            .get(&task.pid)
            .is_some_and(|process| process.space.runs_python)
        {
            self.handovers.sample(cpu, task.tid, time);
        }
        // The registers are gone in a thread's last moments.
        if registers.pc() == 0 && is_in_kernel {
            return;
        }
        let Some(weight) = self.threads.weigh(task.tid, raw, time) else {
            return;
        };
        let Some(thread) = self.threads.all.get_mut(&task.tid) else {
            return;
        };
        let process = self.processes.entry(task.pid).or_default();
        let space = process.space_at(time, task, self.is_polled, &mut self.modules);
        let is_paused = self.readers.budget.was_paused_at(time);
        let mut snapshot = space.python.as_ref().and_then(|python| match sent_frames {
            Some(chain) if chain.frames.is_empty() => None,
            Some(chain) => {
                let stack = python.resolve(task.pid, &chain.frames, chain.is_whole);
                Some(Snapshot { stack, delay: None })
            }
            None if is_paused => None,
            None => {
                let mut snapshot = self.readers.take(cpu, task.tid, time)?;
                python.check_old_code(task.tid, &mut snapshot.stack);
                Some(snapshot)
            }
        });
        let taken = Taken {
            tid: task.tid,
            time,
            registers,
            stack,
            is_in_kernel,
        };
        let reach = self
            .unwinder
            .walk_sample(space, &taken, &mut thread.deep_stack);
        let is_in_python = self.unwinder.is_in_python();
        if is_in_python && is_paused {
            return self.readers.budget.skip();
        }
        // A whole stack without an evaluator has no Python frames, so any are another thread's.
        if reach.is_whole && !is_in_python && snapshot.take().is_some() {
            space
                .python
                .iter()
                .for_each(|python| python.forget_thread(task.tid));
        }
        if space.runs_python && sent_frames.is_none() {
            self.readers.want(cpu);
        }
        self.unwinder.live.is_refused |= self.readers.is_refused();
        let Unwound { stack, is_whole } =
            self.unwinder
                .intern_sample(&reach, snapshot, &mut thread.stand_ins);
        process.samples += 1;
        process.truncated_samples += u64::from(!is_whole);
        self.share_python(task.pid, time);
        self.sampled.count += 1;
        self.sampled.weight += weight;
        let sample = Sample {
            thread: ThreadId(task.tid),
            time: Nanos(time),
            stack,
            weight,
            is_truncated: !is_whole,
        };
        for _ in 0..if is_in_python {
            self.readers.budget.copies()
        } else {
            1
        } {
            self.tell(SamplerEvent::Sample(task.pid, sample));
        }
    }

    /// Always answers, as the launch's work is held back until then.
    pub fn launch(&mut self, task: Task, key: u64, taken: Option<Taken>, frames: &[Activation]) {
        let mut unwind = |taken: Taken| {
            let mut past = self.past_spaces.iter_mut();
            let space = match past.find(|(pid, until, _)| *pid == task.pid && *until >= taken.time)
            {
                Some((.., space)) => space,
                None => {
                    let process = self.processes.get_mut(&task.pid)?;
                    process.space_at(taken.time, task, self.is_polled, &mut self.modules)
                }
            };
            let deep = self
                .threads
                .all
                .get_mut(&task.tid)
                .map(|thread| &mut thread.deep_stack);
            let sent = (task.pid, frames);
            Some(self.unwinder.launch(
                space,
                &taken,
                sent,
                deep.unwrap_or(&mut DeepStack::default()),
            ))
        };
        let stack = taken.and_then(&mut unwind);
        self.tell(SamplerEvent::LaunchStack {
            pid: task.pid,
            key,
            stack,
        });
    }

    fn retire_space(&mut self, pid: u32, time: u64) {
        let is_old = |(_, until, _): &mut (u32, u64, AddressSpace)| *until + PAST_SPACE_NS < time;
        while self.past_spaces.pop_front_if(is_old).is_some() {}
        self.end_generated_code(pid);
        if let Some(process) = self.processes.get_mut(&pid) {
            (process.samples, process.truncated_samples) = (0, 0);
            self.past_spaces.push_back((
                pid,
                time,
                std::mem::take(&mut process.space).without_sites(),
            ));
        }
    }

    fn end_generated_code(&mut self, pid: u32) {
        let lacks_map = self.unwinder.paths.end_generated_code(pid);
        let Some(process) = self.processes.get(&pid) else {
            return;
        };
        // Java's compiled code has no frame pointers unless it is asked for them.
        let lacks_callers = process.space.jit_runtime == Some(JitRuntime::Java)
            && process.truncated_samples > process.samples / 10;
        let runtime = process
            .space
            .jit_runtime
            .filter(|_| lacks_map || lacks_callers);
        let runtimes = &mut self.shortfalls.jit_runtimes;
        runtimes.extend(runtime.filter(|runtime| !runtimes.contains(runtime)));
    }

    /// Reads the stacks of threads that are blocked now.
    pub fn read_waits(&mut self) {
        let Threads {
            all, unread_waits, ..
        } = &mut self.threads;
        unread_waits.retain(|(tid, since)| {
            all.get(tid)
                .is_some_and(|thread| thread.states.present() == Some((State::Blocked, *since)))
        });
        for turn in 0..READS_A_ROUND {
            // The newest waits may be over soon, and the oldest must get their turn too.
            let is_newest = turn < READS_A_ROUND / 2;
            let next = if is_newest {
                unread_waits.pop_back()
            } else {
                unread_waits.pop_front()
            };
            let Some((tid, since)) = next else { break };
            let Some(thread) = all.get_mut(&tid) else {
                continue;
            };
            let process = self.processes.entry(thread.task.pid).or_default();
            let space = process.space_at(since, thread.task, self.is_polled, &mut self.modules);
            let began = clock::now();
            match blocked::position(thread.task) {
                Ok(Some(registers)) => {
                    let located = clock::now();
                    let Unwound { stack, is_whole } = self.unwinder.blocked(space, tid, registers);
                    let ended = clock::now();
                    thread.states.add_reading(WaitReading {
                        stack,
                        is_whole,
                        began,
                        located,
                        ended,
                    });
                }
                Ok(None) => {}
                Err(error) => {
                    self.unwinder.live.is_refused |= blocked::is_hidden(&error, thread.task)
                }
            }
        }
    }

    /// Tells what has gathered in threads that run on.
    pub fn report_progress(&mut self, time: u64) {
        self.modules.release_pages();
        self.threads.report_progress(time, &mut self.unwinder.paths);
        self.unwinder.paths.name_generated_code(false);
    }

    /// Tells all that is left when the recording ends.
    pub fn finish(&mut self, time: u64) {
        self.threads.finish(time, &mut self.unwinder.paths);
        self.pids()
            .into_iter()
            .for_each(|pid| self.end_generated_code(pid));
        self.unwinder.paths.name_generated_code(true);
    }

    /// Adds samples for the part of the command's CPU time that no thread was seen to use: that of
    /// set-uid programs, which the kernel hides, and that of tearing processes down.
    pub fn add_unseen_time(&mut self, root: u32, cpu_time: u64, period: u64, time: u64) {
        if self.choice.is_some() {
            return;
        }
        let Sampled { count, weight } = self.sampled;
        let (seen, period) = match self.threads.has_exact_states {
            true => (self.threads.activity.running_ns, period),
            // Timers tick more slowly than they are asked to, and running times are only estimated.
            false => (weight, period.max(weight / count.max(1))),
        };
        let (missing, paths) = (
            cpu_time.saturating_sub(seen) / period + self.readers.budget.owed,
            &mut self.unwinder.paths,
        );
        threads::add_marker_samples(Task::main(root), time, missing, period, false, paths);
    }
}
