//! Follows the program's processes and threads through their records, and tells what they did.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use kymo_abi::python::Activation;
use kymo_store::{Sample, State};
use rustc_hash::FxHashMap;

use super::modules::Modules;
use super::space::{AddressSpace, Trampolines};
use super::states::States;
use super::unwinder::{Earlier, Taken, Unwinder};
use super::{Plan, ThreadChoice, blocked};
use crate::clock;
use crate::counters::ThreadCounters;
use crate::news::News;
use crate::perf::{Event, Record, RecordKind};
use crate::proc::{self, Task};

/// The most waits whose stacks are read in one round.
const READS_A_ROUND: usize = 48;
/// How long a process's mappings are trusted, when the kernel does not report changes.
const MAPS_LIFETIME_NS: u64 = 50_000_000;

/// How long those of an ended image are kept.
const PAST_SPACE_NS: u64 = 2_000_000_000;

#[derive(Default)]
struct Process {
    space: AddressSpace,
    live_threads: u32,
    created_threads: u32,
    /// Set when records of its mappings may be missing: the time at which to read them.
    reload_at: Option<u64>,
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

struct Thread {
    task: Task,
    number: u32,
    name: String,
    is_chosen: bool,
    states: States,
    earlier: Earlier,
    counters: Option<ThreadCounters>,
}

/// What could not be done, for the gaps.
#[derive(Default)]
pub struct Shortfalls {
    pub throttles: u64,

    pub uncounted_threads: u64,
    pub is_choice_unmatched: bool,
}

pub struct Observer {
    choice: Option<ThreadChoice>,
    counted: Vec<Event>,
    /// Whether `/proc` is the only source of mappings.
    pub is_polled: bool,
    /// If not, threads are followed only for their counters, and have no states.
    pub is_sampling: bool,
    modules: Modules,
    processes: FxHashMap<u32, Process>,
    /// With the pid and the time of their end. The stacks of launches come later than that.
    past_spaces: VecDeque<(u32, u64, AddressSpace)>,
    /// By tid.
    threads: FxHashMap<u32, Thread>,
    /// Waits whose stacks have not been read, by thread and start, oldest first.
    unread_waits: VecDeque<(u32, u64)>,
    pub unwinder: Unwinder,
    pub shortfalls: Shortfalls,
}

impl Observer {
    pub fn new(plan: &Plan, choice: Option<ThreadChoice>, agent: Option<PathBuf>) -> Self {
        Self {
            shortfalls: Shortfalls { is_choice_unmatched: choice.is_some(), ..Default::default() },
            choice,
            counted: plan.counted.clone(),
            is_polled: plan.session.is_none(),
            is_sampling: plan.sampling.is_some(),
            modules: Modules::new(agent, plan.shows_python),
            processes: Default::default(),
            past_spaces: Default::default(),
            threads: Default::default(),
            unread_waits: Default::default(),
            unwinder: Default::default(),
        }
    }

    fn tell(&mut self, news: impl IntoIterator<Item = News>) {
        self.unwinder.paths.news.extend(news);
    }

    pub fn knows(&self, task: Task) -> bool {
        self.threads.contains_key(&task.tid)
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
            RecordKind::Name { name, is_exec: true } => self.exec(task, name, time),
            RecordKind::Name { name, .. } => self.rename(task, name, time),
            RecordKind::Map(mapped) => {
                let process = self.processes.entry(task.pid).or_default();
                process.space.map(task.pid, &mapped, &mut self.modules);
            }
            RecordKind::Switch(state) => {
                self.adopt(task, time);
                self.switch(task.tid, Some(state), time);
            }
            RecordKind::Sample { registers, stack, weight, is_in_kernel } => {
                self.adopt(task, time);
                self.sample(Taken { tid: task.tid, time, registers, stack, is_in_kernel }, weight);
            }
        }
    }

    pub fn add_trampolines(&mut self, pid: u32, trampolines: Trampolines) {
        let process = self.processes.entry(pid).or_default();
        process.space.add_trampolines(trampolines, &mut self.modules);
    }

    /// Starts to follow a thread whose start was not seen.
    pub fn adopt(&mut self, task: Task, time: u64) {
        if !self.knows(task) {
            if let Entry::Vacant(entry) = self.processes.entry(task.pid) {
                entry.insert(Process { reload_at: Some(0), ..Process::default() });
                self.tell([News::ProcessStart { pid: task.pid, parent_pid: 0, time }]);
            }
            self.add_thread(task, task.name(), time);
        }
    }

    fn start(&mut self, task: Task, parent: Task, time: u64) {
        self.end(task.tid, time);
        if task.pid != parent.pid {
            let inherited =
                self.processes.get(&parent.pid).map(|it| (it.space.copy(), it.reload_at));
            let (space, reload_at) = inherited.unwrap_or_default();
            self.processes.insert(task.pid, Process { space, reload_at, ..Process::default() });
            self.tell([News::ProcessStart { pid: task.pid, parent_pid: parent.pid, time }]);
        }
        let name = self.threads.get(&parent.tid).map(|it| it.name.clone());
        self.add_thread(task, name.unwrap_or_default(), time);
        self.switch(task.tid, Some(State::Preempted), time);
    }

    fn add_thread(&mut self, task: Task, name: String, time: u64) {
        let process = self.processes.entry(task.pid).or_default();
        let number = process.created_threads;
        process.created_threads += 1;
        process.live_threads += 1;
        let counters = match ThreadCounters::open(&self.counted, task) {
            Ok(counters) => counters,
            Err(_) => {
                self.shortfalls.uncounted_threads += 1;
                None
            }
        };
        let (is_chosen, (states, earlier)) = (self.is_chosen(number, &name), Default::default());
        self.tell([News::ThreadStart { task, name: name.clone(), time }]);
        let thread = Thread { task, number, name, is_chosen, states, earlier, counters };
        self.threads.insert(task.tid, thread);
    }

    fn is_chosen(&mut self, number: u32, name: &str) -> bool {
        let is_chosen = name != kymo_store::Thread::OWN
            && self.choice.as_ref().is_none_or(|it| it.includes(number, name));
        self.shortfalls.is_choice_unmatched &= !is_chosen;
        is_chosen
    }

    pub fn rename(&mut self, task: Task, name: String, time: u64) {
        self.adopt(task, time);
        let Some(known) = self.threads.get(&task.tid).filter(|it| it.name != name) else { return };
        let is_chosen = self.is_chosen(known.number, &name);
        self.tell([News::ThreadName { task, name: name.clone() }]);
        if let Some(thread) = self.threads.get_mut(&task.tid) {
            (thread.name, thread.is_chosen) = (name, is_chosen);
        }
    }

    fn exec(&mut self, task: Task, name: String, time: u64) {
        self.processes.entry(task.pid).or_default();
        self.rename(task, name.clone(), time);
        self.switch(task.tid, Some(State::Running), time);
        // The thread that called it has taken the main thread's id. A poll may know later ones already.
        if !self.is_polled && self.processes.get(&task.pid).is_some_and(|it| it.live_threads > 1) {
            self.end_threads(time, |it| it.pid == task.pid && it.tid != task.tid);
        }
        self.retire_space(task.pid, time);
        self.processes.entry(task.pid).or_default().reload_at = self.is_polled.then_some(0);
        let (name, arguments) = proc::command(task.pid).unwrap_or((name, Vec::new()));
        self.tell([News::Exec { pid: task.pid, name, arguments, time }]);
    }

    fn end(&mut self, tid: u32, time: u64) {
        self.switch(tid, None, time);
        let Some(Thread { task, name, counters, .. }) = self.threads.remove(&tid) else { return };
        counters.into_iter().for_each(|mut it| it.read(time, &mut self.unwinder.paths.news));
        self.tell([News::ThreadEnd { task, name, time }]);
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        process.live_threads = process.live_threads.saturating_sub(1);
        if process.live_threads == 0 {
            self.retire_space(task.pid, time);
            self.processes.remove(&task.pid);
            self.tell([News::ProcessEnd { pid: task.pid, time }]);
        }
    }

    pub fn end_threads(&mut self, time: u64, has_ended: impl Fn(Task) -> bool) {
        let ended: Vec<_> =
            self.threads.values().map(|it| it.task).filter(|it| has_ended(*it)).collect();
        ended.into_iter().for_each(|task| self.end(task.tid, time));
    }

    fn lose(&mut self, count: u64, time: u64) {
        self.tell([News::LostSamples(count)]);
        self.distrust(time);
    }

    /// Any kind of record may have been missed, so what they would have changed is found anew.
    pub fn distrust(&mut self, time: u64) {
        self.processes.values_mut().for_each(|process| process.reload_at = Some(0));
        self.end_threads(time, |task| !std::path::Path::new(&task.path("")).exists());
    }

    /// Ends every thread's state, as its changes will be missed.
    pub fn forget_states(&mut self, time: u64) {
        Vec::from_iter(self.threads.keys().copied())
            .into_iter()
            .for_each(|tid| self.switch(tid, None, time));
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    pub fn state_of(&self, tid: u32) -> Option<State> {
        Some(self.threads.get(&tid)?.states.present()?.0)
    }

    pub fn switch(&mut self, tid: u32, state: Option<State>, time: u64) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|_| self.is_sampling) else { return };
        let span = thread.states.change(tid, state, time).filter(|_| thread.is_chosen);
        if let Some((State::Blocked, since)) = thread.states.present().filter(|_| thread.is_chosen)
        {
            self.unread_waits.push_back((tid, since));
        }
        self.unwinder.paths.news.extend(span.map(|span| News::Span(thread.task.pid, span)));
    }

    /// Lends what unwinding needs, with the mappings brought up to date.
    fn with_stack_of(
        &mut self,
        tid: u32,
        time: u64,
        work: impl FnOnce(&mut Thread, &mut AddressSpace, &mut Unwinder),
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let process = self.processes.entry(thread.task.pid).or_default();
        let space = process.space_at(time, thread.task, self.is_polled, &mut self.modules);
        work(thread, space, &mut self.unwinder);
    }

    fn sample(&mut self, taken: Taken, weight: u64) {
        // The registers are gone in a thread's last moments.
        let is_chosen = self.threads.get(&taken.tid).is_some_and(|it| it.is_chosen);
        if !is_chosen || taken.registers.pc() == 0 && taken.is_in_kernel {
            return;
        }
        self.with_stack_of(taken.tid, taken.time, |thread, space, unwinder| {
            let (stack, is_whole) = unwinder.sample(space, &taken, &mut thread.earlier);
            let sample = Sample {
                thread: taken.tid,
                time: taken.time,
                stack,
                weight,
                is_truncated: !is_whole,
            };
            unwinder.paths.news.push(News::Sample(thread.task.pid, sample));
        });
    }

    /// Always answers, as the launch's work is held back until then.
    pub fn launch(&mut self, task: Task, key: u64, taken: Option<Taken>, frames: &[Activation]) {
        let mut unwind = |taken: Taken| {
            let space = match self
                .past_spaces
                .iter_mut()
                .find(|(pid, until, _)| *pid == task.pid && *until >= taken.time)
            {
                Some((.., space)) => space,
                None => self.processes.get_mut(&task.pid)?.space_at(
                    taken.time,
                    task,
                    self.is_polled,
                    &mut self.modules,
                ),
            };
            let earlier = self.threads.get_mut(&task.tid).map(|it| &mut it.earlier);
            let sent = (task.pid, frames);
            Some(self.unwinder.launch(
                space,
                &taken,
                sent,
                earlier.unwrap_or(&mut Earlier::default()),
            ))
        };
        let stack = taken.and_then(&mut unwind);
        self.tell([News::LaunchStack { pid: task.pid, key, stack }]);
    }

    fn retire_space(&mut self, pid: u32, time: u64) {
        while self.past_spaces.pop_front_if(|(_, until, _)| *until + PAST_SPACE_NS < time).is_some()
        {
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            self.past_spaces.push_back((pid, time, std::mem::take(&mut process.space).copy()));
        }
    }

    /// Reads the stacks of threads that are blocked now.
    pub fn read_waits(&mut self) {
        let lasts = |(tid, since): &(u32, u64)| {
            self.threads
                .get(tid)
                .is_some_and(|it| it.states.present() == Some((State::Blocked, *since)))
        };
        self.unread_waits.retain(lasts);
        for _ in 0..READS_A_ROUND {
            let Some((tid, since)) = self.unread_waits.pop_front() else { break };
            self.with_stack_of(tid, since, |thread, space, unwinder| {
                match blocked::position(thread.task) {
                    Ok(Some(registers)) => {
                        let (stack, is_whole) =
                            unwinder.blocked(space, tid, registers, &mut thread.earlier);
                        thread.states.saw(stack, is_whole, clock::now());
                    }
                    Ok(None) => {}
                    Err(error) => {
                        unwinder.live.is_refused |= blocked::is_hidden(&error, thread.task)
                    }
                }
            });
        }
    }

    /// Tells what has gathered in threads that run on. `is_last` ends their spans.
    pub fn report_progress(&mut self, time: u64, is_last: bool) {
        self.modules.release_pages();
        let news = &mut self.unwinder.paths.news;
        for (tid, thread) in &mut self.threads {
            let states = &mut thread.states;
            let span =
                if is_last { states.change(*tid, None, time) } else { states.piece(*tid, time) };
            news.extend(
                span.filter(|_| thread.is_chosen).map(|it| News::Span(thread.task.pid, it)),
            );
            thread.counters.iter_mut().for_each(|counters| counters.read(time, news));
        }
    }
}
