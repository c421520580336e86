//! The processes of a recording, as the agent and the observers each report them.
//!
//! The two are not in step, so a process that has ended stays until the observers are past its end.

use std::collections::BTreeMap;

use kymo_store::{
    Category, Frame, FrameKind, LocationId, Nanos, Observation, ObservationStream, Owner, Process,
    Reading, Sample, Span, ThreadId, file_name,
};
use kymo_symbols::SourceFrame;

use crate::ipc::listener::Hello;
use crate::ipc::listener::Memory;
use crate::news::News;
use crate::news::Subject;
use crate::process::tracked::Tracked;
use crate::rings::Image;
use crate::rings::Sink;
use crate::sources::counters::Past;
use crate::sources::counters::Poller;
use crate::sources::functions::Modules;
use crate::sources::mpi::static_search::StaticMpiSearch;
use kymo_linux::namespaces::{self, InnerIds, Preloaded};
use kymo_linux::proc::{self, Task};
use kymo_linux::ptrace;
use kymo_sampler::Hint;

/// How long after its end a process may still be read or polled.
const LINGER_NS: u64 = 1_000_000_000;

pub struct Processes {
    /// By pid.
    pub all: BTreeMap<u32, Tracked>,
    /// The one whose end ends the recording.
    root: u32,
    pub count: usize,
    pub poller: Option<Poller>,
    observations: ObservationStream,
    /// How far the sampler has come, if there is one.
    pub horizon: Option<u64>,
    /// The last of [`Hints::sync`](kymo_sampler::Hints::sync) that it has answered.
    pub synced: u64,
    /// The agent that each new program is told to load, until one turns out to be cut off from it.
    preloaded: Option<Preloaded>,
    pub static_mpi: StaticMpiSearch,
}

impl Processes {
    pub fn new(
        root: Process,
        past: Past,
        poller: Option<Poller>,
        preloaded: Option<Preloaded>,
        sink: &mut Sink,
    ) -> Self {
        let (all, observations, horizon, synced) = Default::default();
        let mut processes = Self {
            all,
            root: root.pid,
            count: 0,
            poller,
            observations,
            horizon,
            synced,
            preloaded,
            static_mpi: StaticMpiSearch::default(),
        };
        processes.add(root, past, sink);
        processes
    }

    /// The process that had this id at its start, which is added if it is new.
    fn add(&mut self, mut record: Process, past: Past, sink: &mut Sink) -> &mut Tracked {
        if self
            .all
            .get(&record.pid)
            .is_some_and(|it| it.ended_at.is_some_and(|end| end < record.start.0))
        {
            self.all.remove(&record.pid);
        }
        let inherited = self
            .all
            .get(&record.parent_pid)
            .or(self.all.get(&self.root))
            .map(|it| (it.record.rank, it.record.ranks));
        (record.rank, record.ranks) = inherited
            .filter(|_| record.rank.is_none())
            .unwrap_or((record.rank, record.ranks));
        self.all.entry(record.pid).or_insert_with(|| {
            self.count += 1;
            self.poller
                .as_ref()
                .inspect(|poller| poller.watch(record.pid, past));
            Tracked::new(record, sink)
        })
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.all
            .values()
            .filter_map(|process| process.image.as_ref())
    }

    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut Image> {
        self.all
            .values_mut()
            .filter_map(|process| process.image.as_mut())
    }

    /// Whether a process cannot ring the doorbell, as our pid means nothing to it.
    pub fn has_nested(&self) -> bool {
        self.all
            .values()
            .any(|it| it.image.is_some() && it.threads.inner.is_some())
    }

    /// Our ids for the parent and the origin of a process in another PID namespace.
    fn outer_relatives(&self, hello: &Hello) -> (u32, Option<u32>) {
        let live = self.all.get(&hello.pid).filter(|it| it.ended_at.is_none());
        let parent = live.map(|it| it.record.parent_pid);
        let parent = parent.or_else(|| Some(proc::stat(hello.pid)?.ppid as u32));
        // Namespaces side by side use the same ids.
        let outer = |inner: u32| {
            let has_id =
                |it: &&Tracked| it.threads.inner.as_ref().is_some_and(|it| it.pid == inner);
            let all = self.all.values().filter(has_id).map(|it| &it.record);
            all.max_by_key(|it| (Some(it.pid) == parent, it.start.0))
                .map(|it| it.pid)
        };
        // The first to join there is a copy of a process outside.
        let origin = hello.forked_from.map(|it| outer(it).unwrap_or(it));
        (
            parent
                .or_else(|| outer(hello.parent_pid))
                .unwrap_or(self.root),
            origin,
        )
    }

    pub fn join(&mut self, mut hello: Hello, sink: &mut Sink) {
        let reserved = hello.reserved_bytes;
        if hello.was_idle
            && let Some(process) = self.all.get_mut(&hello.pid).filter(|known| known.is_idle())
            && let Memory::Rings(shared) = hello.memory
        {
            process.continue_image(shared, sink);
            return;
        }
        if hello.inner_pid.is_some() {
            (hello.parent_pid, hello.forked_from) = self.outer_relatives(&hello);
        }
        let Hello {
            pid,
            inner_pid,
            parent_pid,
            forked_from,
            arguments,
            ..
        } = hello;
        let relatives = [Some(pid), forked_from]
            .into_iter()
            .filter_map(|pid| self.all.get(&pid?));
        let known = relatives.map(|process| &process.record.arguments);
        let arguments = crate::process::command_line::complete(arguments, pid, known);
        let (name, start) = (
            file_name(&hello.executable).into(),
            sink.clock.time(hello.ticks),
        );
        let (rank, ranks) = kymo_config::job::place_of(&hello.variables).unzip();
        self.static_mpi
            .check(hello.executable.as_ref(), rank.is_some(), &mut sink.part);
        let record = Process {
            pid,
            parent_pid,
            name,
            arguments,
            start: Nanos(start),
            rank,
            ranks: ranks.flatten(),
            ..Process::default()
        };
        let modules = &sink.functions.modules;
        self.take_installed(modules);
        // The parent of an idle image has no patches, and the table's word would not be enough.
        let inherited = forked_from
            .filter(|_| matches!(hello.memory, Memory::Rings(_)))
            .and_then(|pid| Some(self.all.get(&pid)?.code.copy(modules.wanted_version())));
        sink.hints.send(start, || Hint::Image { pid, forked_from });
        let process = self.add(record.clone(), Past::Counts, sink);
        inherited.into_iter().for_each(|code| process.code = code);
        if process.threads.inner.is_none() {
            process.threads.inner = inner_pid.map(|inner| InnerIds::new(pid, inner));
        }
        process.start_image(record, hello.memory, forked_from.is_some(), sink);
        process.table_bytes = reserved;
        let shared_bytes = process.shared_bytes();
        self.poller
            .as_ref()
            .inspect(|poller| poller.reserved(pid, shared_bytes));
    }

    /// Takes what the agents have written, and says whether more is likely to be waiting already.
    pub fn drain(&mut self, sink: &mut Sink) -> bool {
        self.all
            .values_mut()
            .fold(false, |is_busy, process| process.drain(sink) | is_busy)
    }

    pub fn take_installed(&mut self, modules: &Modules) {
        for (pid, installed) in modules.take_installed() {
            self.all
                .get_mut(&pid)
                .into_iter()
                .for_each(|process| process.code.add(installed.clone()));
        }
    }

    /// Patches and restores functions, as they are wanted now.
    pub fn update_code(&mut self, sink: &Sink) {
        let (modules, version) = (
            &sink.functions.modules,
            sink.functions.modules.wanted_version(),
        );
        self.take_installed(modules);
        for (pid, Tracked { image, code, .. }) in &mut self.all {
            image.as_ref().inspect(|image| {
                code.update(*pid, version, modules, || {
                    sink.functions.ids_of(&image.open_names())
                })
            });
        }
    }

    /// Gives up the functions that make a process overspend. All before `now` has been drained.
    pub fn keep_budget(&mut self, now: u64, sink: &mut Sink) {
        let Some(budget) = &sink.budget else { return };
        let check = |(pid, it): (&u32, &mut Tracked)| {
            Some((
                *pid,
                budget.check(&mut it.image.as_mut()?.account, *pid, now)?,
            ))
        };
        for (pid, overspent) in self.all.iter_mut().filter_map(check).collect::<Vec<_>>() {
            if sink.functions.has_patched()
                && !sink.functions.has_retired()
                && let Err(error) = ptrace::can_stop(pid)
            {
                sink.budget = None;
                return sink.part.gap(format!(
                    "--budget is not kept, as no function can be unpatched: {}",
                    ptrace::explain(&error)
                ));
            }
            let open = self.images().flat_map(|image| image.open_laps(now));
            let names = budget.retire(overspent, open, now, &mut sink.functions, &mut sink.part);
            self.images_mut()
                .for_each(|image| image.give_up(&names, now));
        }
    }

    /// Stores the end of a process other than the root.
    pub fn end(&mut self, pid: u32, now: u64, sink: &mut Sink) {
        if let Some(process) = self.all.get_mut(&pid).filter(|_| pid != self.root) {
            process.end(None, now, sink);
        }
    }

    pub fn flush(&mut self, now: u64, sink: &mut Sink) {
        self.all
            .values_mut()
            .for_each(|process| process.flush(sink));
        if let Some(poller) = &self.poller {
            // Rings grow as they are written.
            for (pid, process) in self
                .all
                .iter()
                .filter(|(_, process)| process.image.is_some())
            {
                poller.reserved(*pid, process.shared_bytes());
            }
        }
        let is_sampling = sink.hints.lead_somewhere();
        for (gpu, end) in sink
            .ended_gpus
            .extract_if(.., |(it, _)| it.awaited == 0 || !is_sampling)
        {
            gpu.finish(end, &mut sink.disassembly, &mut sink.part);
        }
        self.observations.flush(&mut sink.part);
        let horizon = self.horizon.unwrap_or(now);
        self.all
            .retain(|_, it| it.ended_at.is_none_or(|end| horizon < end + LINGER_NS));
    }

    fn thread(&self, task: Task) -> Option<ThreadId> {
        self.all.get(&task.pid)?.threads.latest(task.tid)
    }

    /// `None` if it concerns something that is no longer known.
    pub fn take(&mut self, news: News, sink: &mut Sink) -> Option<()> {
        let part = &mut sink.part;
        match news {
            News::Sample(pid, it) => {
                let thread = self.thread(Task {
                    pid,
                    tid: it.thread.0,
                })?;
                self.observations
                    .push(Observation::Sample(Sample { thread, ..it }), part);
            }
            News::Span(pid, it) => {
                let thread = self.thread(Task {
                    pid,
                    tid: it.thread.0,
                })?;
                self.observations
                    .push(Observation::Span(Span { thread, ..it }), part);
            }
            News::Reading {
                counter,
                subject,
                time,
                value,
            } => {
                let owner = match subject {
                    Subject::Host => Owner::Host(0),
                    Subject::Device(id) => Owner::Device(id),
                    Subject::Process(pid) => Owner::Process(self.all.get(&pid)?.id),
                    Subject::Thread(task) => Owner::Thread(self.thread(task)?),
                };
                let reading = Reading {
                    counter: part.counter(&counter),
                    owner,
                    time: Nanos(time),
                    value,
                };
                self.observations.push(Observation::Reading(reading), part);
            }
            // Once events have stopped, their definitions must not fill the disk either.
            News::Location(..)
            | News::Frames(..)
            | News::PythonFrame(..)
            | News::Path(_)
            | News::Trial(_)
            | News::ProcessStart { .. }
            | News::ThreadStart { .. }
                if part.stop().is_some() => {}
            News::Location(module, address) => part.add_location(&module, address),
            News::Frames(location, frames) => describe(location.0, frames, FrameKind::Native, part),
            News::PythonFrame(location, frame) => {
                describe(location.0, vec![frame], FrameKind::Python, part)
            }
            News::Path(path) => part.add_path(path),
            News::ProcessStart {
                pid,
                parent_pid,
                time,
            } => {
                let parent = self.all.get(&parent_pid).map(|it| &it.record);
                let (name, arguments) = parent
                    .map(|it| (it.name.clone(), it.arguments.clone()))
                    .or_else(|| kymo_linux::proc::command(pid))
                    .unwrap_or_default();
                let record = Process {
                    pid,
                    parent_pid,
                    name,
                    arguments,
                    start: Nanos(time),
                    ..Process::default()
                };
                self.add(record, Past::Counts, sink);
            }
            News::Exec {
                pid,
                name,
                arguments,
                time,
            } => {
                let process = self.all.get_mut(&pid)?;
                let has_joined = process.has_joined_since(time);
                // A program that is static as a whole never joins.
                if !has_joined
                    && let Ok(executable) = std::fs::read_link(format!("/proc/{pid}/exe"))
                {
                    self.static_mpi
                        .check(&executable, process.record.rank.is_some(), part);
                }
                let agent = self.preloaded.as_ref().filter(|_| !has_joined);
                process.exec(name, arguments, time, part);
                part.gap(namespaces::cut_off(&process.record, agent?)?);
                self.preloaded = None;
            }
            News::ProcessEnd { pid, time } => self.all.get_mut(&pid)?.last_seen = Some(time),
            News::ThreadStart { task, name, time } => {
                self.all
                    .get_mut(&task.pid)?
                    .threads
                    .start(task, &name, time, part);
            }
            News::ThreadName { task, name } => self
                .all
                .get_mut(&task.pid)?
                .threads
                .rename(task.tid, &name, part),
            News::ThreadEnd { task, name, time } => self
                .all
                .get_mut(&task.pid)?
                .threads
                .end(task.tid, name, time, part),
            News::LaunchStack { pid, key, stack } => {
                // Answers come in order, so those for an image that has ended come first.
                let ended = sink
                    .ended_gpus
                    .iter_mut()
                    .map(|(gpu, _)| gpu)
                    .find(|it| it.pid == pid && it.awaited > 0);
                ended
                    .or_else(|| self.all.get_mut(&pid)?.image.as_mut()?.gpu())?
                    .take_stack(key, stack);
            }
            News::BetterName {
                name,
                category,
                text,
            } => {
                let better = part.name(category, &text);
                part.alias(name, better);
            }
            News::Trial(step) => part.trial_step(step),
            News::LostSamples(count) => sink.losses.lost_samples += count,
            News::Gap(message) => part.gap(message),
            News::Synced(number) => self.synced = number,
            News::Horizon(time) => self.horizon = Some(time),
        }
        Some(())
    }
}

/// Stores the frames at a location, which come innermost first. `kind` is that of the outermost.
fn describe(
    location: u32,
    frames: Vec<SourceFrame>,
    kind: FrameKind,
    part: &mut kymo_store::PartWriter,
) {
    let Some(module) = part.module_of(LocationId(location)) else {
        return;
    };
    let count = frames.len();
    let mut stored = Vec::with_capacity(count);
    for (index, frame) in frames.into_iter().enumerate() {
        let file = frame.file.map(|file| part.name(Category::Symbol, &file));
        let declared_file = match kind {
            FrameKind::Python => file,
            _ => frame
                .declared_file
                .map(|file| part.name(Category::Symbol, &file)),
        };
        let declaration = kymo_store::Declaration {
            module,
            file: declared_file,
            line: frame.first_line,
            address: 0,
        };
        stored.push(Frame {
            kind: if index + 1 < count {
                FrameKind::Inlined
            } else {
                kind
            },
            function: part.function(Category::Symbol, &frame.function, declaration),
            file,
            line: frame.line,
        });
    }
    part.describe_location(LocationId(location), stored);
}
