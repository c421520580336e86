//! Follows the profiled program through the kernel's perf records: its processes and threads as they
//! start, switch and end, and its samples. The results are events for the thread that stores them.

mod samples;
mod spot_checks;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kymo_linux::perf::{DEFAULT_FREQUENCY, EventParts, Record, RecordKind};
use kymo_linux::proc::{self, Task};
use kymo_store::ThreadState;

use crate::choice::ThreadChoice;
use crate::events::SamplerEvent;
use crate::gaps::Shortfalls;
use crate::plan::Plan;
use crate::processes::{Process, Processes};
use crate::python::Readers;
use crate::stacks::address_space::Trampolines;
use crate::stacks::jit::JitRuntime;
use crate::stacks::modules::Modules;
use crate::stacks::paths::Marker;
use crate::stacks::unwinder::Unwinder;
use crate::threads::counters::ThreadCounters;
use crate::threads::handovers::Handovers;
use crate::threads::marker_samples::MarkerSamples;
use crate::threads::table::{NewThread, Threads};

/// Python's readers stay for this long after an interpreter was loaded, even if none runs.
const PYTHON_GRACE_NS: u64 = 500_000_000;

/// All that the sampler knows of the program.
pub struct Observer {
    /// The threads to sample, if not all.
    choice: Option<ThreadChoice>,
    /// The hardware events to count in each thread.
    counted: Vec<EventParts>,
    /// Whether stacks are sampled. If not, threads are followed only for their counters.
    pub is_sampling: bool,
    pub processes: Processes,
    pub threads: Threads,
    /// The threads that read Python's frames.
    pub readers: Readers,
    /// When an interpreter was last loaded or forked.
    python_loaded_at: u64,
    /// The number of samples that have stacks, and the time that they stand for.
    sample_count: u64,
    sampled_ns: u64,
    handovers: Handovers,
    /// The threads whose last timer sample waits for a spot check, in the order of their turns.
    unchecked_threads: VecDeque<u32>,
    /// Whether records have been lost since the threads' states were last checked.
    pub has_lost_records: bool,
    pub unwinder: Unwinder,
    pub shortfalls: Shortfalls,
}

impl Observer {
    /// `agent` is the path of Kymo's preloaded library, and `bell` an `eventfd` that wakes the sampler.
    pub fn new(
        plan: &Plan,
        choice: Option<ThreadChoice>,
        agent: Option<PathBuf>,
        bell: Arc<OwnedFd>,
    ) -> Self {
        // Python's frames may be read for only some samples, unless the user has chosen the rate.
        let default_period = 1_000_000_000 / u64::from(DEFAULT_FREQUENCY);
        let thinnable_period = plan.clock_period.filter(|period| *period == default_period);
        Self {
            shortfalls: Shortfalls {
                is_choice_unmatched: choice.is_some(),
                ..Shortfalls::default()
            },
            choice,
            counted: plan.counted.clone(),
            is_sampling: plan.sampling.is_some(),
            processes: Processes::new(
                Modules::new(agent, plan.shows_python),
                plan.session.is_none(),
            ),
            threads: Threads::new(plan),
            readers: Readers::new(bell, thinnable_period),
            python_loaded_at: 0,
            sample_count: 0,
            sampled_ns: 0,
            handovers: Handovers::default(),
            unchecked_threads: VecDeque::new(),
            has_lost_records: false,
            unwinder: Unwinder::default(),
        }
    }

    fn emit(&mut self, event: SamplerEvent) {
        self.unwinder.paths.events.push(event);
    }

    /// Whether a thread is being followed.
    pub fn knows(&self, task: Task) -> bool {
        self.threads.all.contains_key(&task.tid)
    }

    /// The present state of a thread, if that is known.
    pub fn state_of(&self, tid: u32) -> Option<ThreadState> {
        Some(self.threads.all.get(&tid)?.states.present()?.state)
    }

    /// Takes in the next record.
    pub fn take(&mut self, Record { task, time, kind }: Record) {
        // A thread that has been reaped has no id, and a lost record's thread is not its own.
        let is_identified = (1..u32::MAX).contains(&task.tid) && (1..u32::MAX).contains(&task.pid);
        match kind {
            RecordKind::Lost(count) => {
                self.emit(SamplerEvent::LostSamples(count));
                self.has_lost_records = true;
                self.recover_from_missed_records(time);
            }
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
                let process = self.processes.live.entry(task.pid).or_default();
                process
                    .space
                    .map(task.pid, &mapped, &mut self.processes.modules);
                self.share_python(task.pid, time);
            }
            RecordKind::Switch { state, cpu } => {
                self.adopt(task, time);
                let taken_cpu = (state == ThreadState::Running).then_some(cpu);
                self.threads.switch(task.tid, Some(state), taken_cpu, time);
                if let Some(sampled_tid) = self.handovers.switch(cpu, task.tid, state, time)
                    && self.handovers.judge(self.threads.activity.running_ns)
                {
                    self.threads.stop_swapping_clocks(sampled_tid);
                }
            }
            RecordKind::Sample(sample) => self.sample(task, time, &sample, None),
        }
    }

    /// Takes in a change of state that no record of a switch has told. `None` is an unknown state.
    pub fn switch(&mut self, tid: u32, state: Option<ThreadState>, time: u64) {
        if self.is_sampling {
            self.threads.switch(tid, state, None, time);
        }
    }

    /// Tells the readers of Python's frames of a process's interpreter, if that is new.
    fn share_python(&mut self, pid: u32, time: u64) {
        if self.is_sampling
            && let Some(process) = self.processes.live.get_mut(&pid)
            && let Some(python) = &process.space.python
            && process.shared_python.as_ptr() != Arc::as_ptr(python)
        {
            process.shared_python = Arc::downgrade(python);
            self.readers.set_process(pid, Some(python.clone()));
            self.readers.want_all();
            self.python_loaded_at = time;
        }
    }

    /// Whether any process may be sampled in Python.
    pub fn needs_python_readers(&self, now: u64) -> bool {
        let mut processes = self.processes.live.values();
        now < self.python_loaded_at + PYTHON_GRACE_NS
            || processes.any(|process| process.space.runs_python)
    }

    /// Takes in the code that a process is about to load for tracing its functions.
    pub fn add_trampolines(&mut self, pid: u32, trampolines: Trampolines) {
        let process = self.processes.live.entry(pid).or_default();
        process
            .space
            .add_trampolines(trampolines, &mut self.processes.modules);
    }

    /// Reads the mappings of a process that was attached to, before its first sample needs them.
    pub fn load_mappings(&mut self, pid: u32, time: u64) {
        if self.processes.live.contains_key(&pid) {
            self.processes.current(pid, time);
            self.share_python(pid, time);
        }
    }

    /// Starts to follow a thread whose start was not seen, unless it is followed already.
    fn adopt(&mut self, task: Task, time: u64) {
        if self.knows(task) {
            return;
        }
        if let Entry::Vacant(entry) = self.processes.live.entry(task.pid) {
            entry.insert(Process {
                reload_at: Some(0),
                ..Process::default()
            });
            self.readers.set_process(task.pid, None);
            self.emit(SamplerEvent::ProcessStart {
                pid: task.pid,
                parent_pid: 0,
                time,
            });
        }
        self.add_thread(task, task.name(), None, time);
    }

    fn start(&mut self, task: Task, parent: Task, time: u64) {
        // An earlier thread with this id has ended, even if its record was lost.
        self.end(task.tid, time);
        if task.pid != parent.pid {
            self.fork(task.pid, parent.pid, time);
        }
        let parent_thread = self.threads.all.get(&parent.tid);
        let name = parent_thread
            .map(|thread| thread.name.clone())
            .unwrap_or_default();
        self.add_thread(task, name, Some(parent.tid), time);
        self.switch(task.tid, Some(ThreadState::Preempted), time);
    }

    fn fork(&mut self, pid: u32, parent_pid: u32, time: u64) {
        let mut child = Process::default();
        if let Some(parent) = self.processes.live.get(&parent_pid) {
            child.space = parent.space.forked();
            child.reload_at = parent.reload_at;
        }
        if child.space.python.is_none() {
            self.readers.set_process(pid, None);
        }
        self.processes.live.insert(pid, child);
        self.share_python(pid, time);
        self.emit(SamplerEvent::ProcessStart {
            pid,
            parent_pid,
            time,
        });
    }

    fn add_thread(&mut self, task: Task, name: String, parent: Option<u32>, time: u64) {
        let process = self.processes.live.entry(task.pid).or_default();
        let number = process.created_threads;
        process.created_threads += 1;
        process.live_threads += 1;
        let counters = ThreadCounters::open(&self.counted, task).unwrap_or_else(|_| {
            self.shortfalls.uncounted_threads += 1;
            None
        });
        let is_chosen = self.is_chosen(number, &name);
        self.emit(SamplerEvent::ThreadStart {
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

    /// Whether a thread's samples are stored. Those of the thread that Kymo adds to a process never are.
    fn is_chosen(&mut self, number: u32, name: &str) -> bool {
        let is_chosen = name != kymo_store::Thread::OWN
            && self
                .choice
                .as_ref()
                .is_none_or(|choice| choice.includes(number, name));
        self.shortfalls.is_choice_unmatched &= !is_chosen;
        is_chosen
    }

    /// Takes in a thread's present name.
    pub fn rename(&mut self, task: Task, name: String, time: u64) {
        self.adopt(task, time);
        let number = match self.threads.all.get(&task.tid) {
            Some(thread) if thread.name != name => thread.number,
            _ => return,
        };
        let is_chosen = self.is_chosen(number, &name);
        self.emit(SamplerEvent::ThreadName {
            task,
            name: name.clone(),
        });
        if let Some(thread) = self.threads.all.get_mut(&task.tid) {
            thread.name = name;
            thread.is_chosen = is_chosen;
        }
    }

    fn exec(&mut self, task: Task, name: String, time: u64) {
        let Task { pid, tid } = task;
        self.processes.live.entry(pid).or_default();
        self.rename(task, name.clone(), time);
        if self.state_of(tid) != Some(ThreadState::Running) {
            self.switch(tid, Some(ThreadState::Running), time);
        }
        // `exec` ends all other threads, and its caller takes the main thread's id. A poll may already
        // know threads of the new program, so it finds the ended ones by itself.
        let are_polled = self.processes.are_polled;
        let has_others = self
            .processes
            .live
            .get(&pid)
            .is_some_and(|process| process.live_threads > 1);
        if has_others && !are_polled {
            self.end_threads(time, |other| other.pid == pid && other.tid != tid);
        }
        self.end_image(pid, time);
        self.threads.replace_program(tid);
        self.readers.set_process(pid, None);
        self.processes.live.entry(pid).or_default().reload_at = are_polled.then_some(0);
        let (name, arguments) = proc::command(pid).unwrap_or((name, Vec::new()));
        self.emit(SamplerEvent::Exec {
            pid,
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
            counters.read(time, &mut self.unwinder.paths.events);
        }
        self.emit(SamplerEvent::ThreadEnd {
            task,
            name: thread.name,
            time,
        });
        let Some(process) = self.processes.live.get_mut(&task.pid) else {
            return;
        };
        if let Some(python) = &process.space.python {
            python.forget_thread(tid);
        }
        process.live_threads = process.live_threads.saturating_sub(1);
        if process.live_threads == 0 {
            self.end_image(task.pid, time);
            self.processes.live.remove(&task.pid);
            self.readers.remove_process(task.pid);
            self.emit(SamplerEvent::ProcessEnd {
                pid: task.pid,
                time,
            });
        }
    }

    /// Ends the threads for which `has_ended` is true.
    pub fn end_threads(&mut self, time: u64, has_ended: impl Fn(Task) -> bool) {
        for task in self.threads.tasks() {
            if has_ended(task) {
                self.end(task.tid, time);
            }
        }
    }

    /// Closes the program that a process has run until its end or its `exec`.
    fn end_image(&mut self, pid: u32, time: u64) {
        self.end_generated_code(pid);
        self.processes.retire_space(pid, time);
    }

    /// Names a process's generated code for the last time, and notes if its runtime needs flags.
    fn end_generated_code(&mut self, pid: u32) {
        let lacks_names = self.unwinder.paths.end_generated_code(pid);
        let Some(process) = self.processes.live.get(&pid) else {
            return;
        };
        let Some(runtime) = process.space.jit_runtime else {
            return;
        };
        // Java's compiled code has no frame pointers unless it is asked for them.
        let lacks_callers =
            runtime == JitRuntime::Java && process.truncated_samples > process.samples / 10;
        if (lacks_names || lacks_callers) && !self.shortfalls.jit_runtimes.contains(&runtime) {
            self.shortfalls.jit_runtimes.push(runtime);
        }
    }

    /// Makes up for records that may have been missed: mappings are read again, and gone threads end.
    pub fn recover_from_missed_records(&mut self, time: u64) {
        self.processes.distrust_mappings();
        self.end_threads(time, |task| !Path::new(&task.path("")).exists());
    }

    /// Ends every thread's present state, as its changes will be missed.
    pub fn forget_states(&mut self, time: u64) {
        for task in self.threads.tasks() {
            self.switch(task.tid, None, time);
        }
    }

    /// Emits what has gathered in threads that run on.
    pub fn report_progress(&mut self, time: u64) {
        self.processes.modules.release_pages();
        self.threads.report_progress(time, &mut self.unwinder.paths);
        self.unwinder.paths.name_generated_code(false);
    }

    /// Emits all that is left when the recording ends.
    pub fn finish(&mut self, time: u64) {
        self.threads.finish(time, &mut self.unwinder.paths);
        for pid in self.processes.pids() {
            self.end_generated_code(pid);
        }
        self.unwinder.paths.name_generated_code(true);
    }

    /// Adds samples for the part of the command's CPU time that no thread was seen to use: that of
    /// set-uid programs, which the kernel hides, and that of tearing processes down.
    pub fn add_unseen_time(&mut self, root_pid: u32, cpu_time: u64, mut period: u64, time: u64) {
        if self.choice.is_some() {
            return;
        }
        let mut seen_ns = self.threads.activity.running_ns;
        if !self.threads.has_exact_states {
            // Timers tick more slowly than they are asked to, and running times are only estimated.
            seen_ns = self.sampled_ns;
            period = period.max(self.sampled_ns / self.sample_count.max(1));
        }
        let unseen = MarkerSamples {
            task: Task::main(root_pid),
            time,
            count: cpu_time.saturating_sub(seen_ns) / period + self.readers.budget.owed,
            weight: period,
            marker: Marker::NotSampled,
        };
        unseen.emit(&mut self.unwinder.paths);
    }
}
