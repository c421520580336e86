//! Makes the sources follow the windows and the budget, and answers `kymo control`.

use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kymo_store::{Nanos, ProcessId};
use rustc_hash::FxHashMap;

use crate::ipc::control::Request;
use crate::ipc::control::Wish;
use crate::process::table::Processes;
use crate::rings::Image;
use crate::rings::Sink;
use crate::session::schedule::Moment;
use crate::session::schedule::Schedule;
use crate::session::schedule::ScheduleClock;
use crate::session::schedule::Windows;
use kymo_linux::clock;
use kymo_linux::host;
use kymo_linux::ptrace;

/// Time for the sampler to start, and for the agent's thread to switch or flush CUPTI.
const SAMPLER_DELAY: Duration = Duration::from_millis(10);
const GPU_DELAY: Duration = Duration::from_millis(250);
/// The longest that an answer waits for the names of samples.
const NAMING_PATIENCE: Duration = Duration::from_secs(20);

/// The thread that loads the agent into a process that was attached to.
pub type Injection = JoinHandle<()>;

struct Pending {
    request: Request,
    due: Instant,
    /// The number of the sampler's last word on it.
    sync: u64,
}

pub struct Steering {
    pub windows: Windows,
    now: Moment,
    is_resting: bool,
    /// The last CPU time of each live process.
    cpu_times: FxHashMap<ProcessId, u64>,
    pub injection: Option<Injection>,
    pending: Vec<Pending>,
    syncs: u64,
    /// That in the run, and that in the spool if there is one.
    control_files: Vec<PathBuf>,
}

impl Steering {
    pub fn new(schedule: Schedule, control_files: Vec<PathBuf>) -> Self {
        let (is_resting, cpu_times, injection, pending, syncs) = Default::default();
        let (windows, now) = (
            Windows::new(schedule, host::usable_cpus().len()),
            Moment {
                time: 0,
                reading: 0,
            },
        );
        Self {
            windows,
            now,
            is_resting,
            cpu_times,
            injection,
            pending,
            syncs,
            control_files,
        }
    }

    /// Starts the schedule at `time`, or after an injection as soon as that is done.
    pub fn begin(&mut self, time: u64, processes: &Processes, sink: &mut Sink) {
        self.read_clock(time, processes);
        match self.injection {
            Some(_) => sink.part.set_open(false, Nanos::ZERO),
            None => self.windows.begin(self.now, &mut sink.part),
        }
        self.rest(sink);
    }

    fn read_clock(&mut self, time: u64, processes: &Processes) {
        self.now.time = time;
        if self.windows.schedule.clock == ScheduleClock::Wall {
            self.now.reading = time;
            return;
        }
        let before = std::mem::take(&mut self.cpu_times);
        for (pid, process) in processes.all.iter().filter(|(_, it)| it.ended_at.is_none()) {
            let last = before.get(&process.id).copied().unwrap_or(0);
            let cpu = clock::cpu_time(*pid).unwrap_or(0).max(last);
            self.now.reading += cpu - last;
            self.cpu_times.insert(process.id, cpu);
        }
    }

    /// Finds all edges of windows until now, and returns that time.
    pub fn settle(&mut self, processes: &mut Processes, sink: &mut Sink) -> u64 {
        let horizon = kymo_abi::ticks();
        self.read_clock(sink.clock.time(horizon), processes);
        if self.windows.watches_region() {
            self.follow_region(horizon, processes, sink);
        }
        self.windows.advance(self.now, &mut sink.part);
        sink.settled_until = self.windows.settled_until(self.now.time);
        self.now.time
    }

    fn follow_region(&mut self, horizon: u64, processes: &mut Processes, sink: &mut Sink) {
        let Some(trigger) = &self.windows.schedule.trigger else {
            return;
        };
        let (ids, mut crossings) = (sink.functions.modules.trigger_ids(), Vec::new());
        let inside = processes
            .images_mut()
            .map(|it| it.find_crossings((trigger, &ids), horizon, &mut crossings))
            .sum();
        crossings.sort_by_key(|(ticks, _)| *ticks);
        for (ticks, change) in crossings {
            let time = sink.clock.time(ticks);
            let reading = if self.windows.schedule.clock == ScheduleClock::Wall {
                time
            } else {
                self.now.reading
            };
            let inside = self.windows.threads_inside().saturating_add_signed(change);
            self.windows
                .set_threads_inside(inside, Moment { time, reading }, &mut sink.part);
        }
        // A process may have ended inside it.
        self.windows
            .set_threads_inside(inside, self.now, &mut sink.part);
    }

    /// Call it once all that is settled has been drained.
    pub fn act(&mut self, processes: &mut Processes, sink: &mut Sink) {
        let was_injected = self.injection.take_if(|it| it.is_finished()).is_some();
        processes.keep_budget(self.now.time, sink);
        self.rest(sink);
        processes
            .images()
            .for_each(|image| image.set_resting(self.is_resting));
        // A thread can have only one tracer.
        if self.injection.is_none() {
            processes.update_code(sink);
        }
        if was_injected {
            self.begin(sink.clock.time(kymo_abi::ticks()), processes, sink);
        }
        let is_due = |it: &mut Pending| it.request.wish == Wish::Start && it.due <= Instant::now();
        for Pending { request, .. } in self.pending.extract_if(.., is_due).collect::<Vec<_>>() {
            self.settle(processes, sink);
            self.windows.start(self.now, &mut sink.part);
            request.answer(true, &self.control_files);
        }
        sink.settled_until = self.windows.settled_until(self.now.time);
    }

    fn rest(&mut self, sink: &mut Sink) {
        let is_called = self.pending.iter().any(|it| it.request.wish == Wish::Start);
        let is_resting = !is_called && self.windows.may_rest(self.now.reading, self.is_resting);
        if std::mem::replace(&mut self.is_resting, is_resting) != is_resting {
            sink.functions
                .modules
                .want(|wanted| wanted.is_resting = is_resting);
            sink.hints.rest(is_resting);
        }
    }

    pub fn is_resting(&self) -> bool {
        self.is_resting
    }

    pub fn is_asked(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn take(&mut self, request: Request, processes: &mut Processes, sink: &mut Sink) {
        let has_gpu = processes.images().any(Image::has_gpu);
        let due = Instant::now() + if has_gpu { GPU_DELAY } else { SAMPLER_DELAY };
        let now = self.settle(processes, sink);
        if request.wish == Wish::Stop {
            self.windows.stop(now, &mut sink.part);
            self.rest(sink);
        }
        match request.wish {
            Wish::Status => return request.answer(sink.part.gate().is_open(), &self.control_files),
            Wish::Start => {}
            Wish::Stop | Wish::Flush => self.syncs += u64::from(sink.hints.sync(self.syncs + 1)),
        }
        self.pending.push(Pending {
            request,
            due,
            sync: self.syncs,
        });
    }

    /// The requests that the next flush fulfils. The sampler has come as far as `synced`.
    pub fn take_ripe(&mut self, synced: u64) -> Vec<Request> {
        let is_ripe = |it: &mut Pending| {
            let wait = if it.sync <= synced {
                Duration::ZERO
            } else {
                NAMING_PATIENCE
            };
            it.request.wish != Wish::Start && it.due + wait <= Instant::now()
        };
        self.pending
            .extract_if(.., is_ripe)
            .map(|it| it.request)
            .collect()
    }

    pub fn answer(&self, requests: Vec<Request>, sink: &Sink) {
        requests
            .into_iter()
            .for_each(|it| it.answer(sink.part.gate().is_open(), &self.control_files));
    }

    /// When there is next something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let edge = self
            .windows
            .patience(self.now.reading, self.is_resting)
            .map(Duration::from_nanos);
        let is_waiting = self.is_asked() || self.injection.is_some();
        Instant::now().checked_add(
            edge.into_iter()
                .chain(is_waiting.then_some(SAMPLER_DELAY))
                .min()?,
        )
    }

    /// Restores the code of processes that were attached to.
    pub fn leave(&mut self, processes: &mut Processes, sink: &mut Sink) {
        const ATTEMPTS: usize = 10;
        self.injection
            .take()
            .into_iter()
            .for_each(|thread| _ = thread.join());
        let modules = &sink.functions.modules;
        modules.want(|wanted| wanted.is_leaving = true);
        processes.take_installed(modules);
        for (pid, process) in processes
            .all
            .iter_mut()
            .filter(|(_, it)| it.ended_at.is_none())
        {
            let attempts =
                (0..ATTEMPTS).map(|_| process.code.switch(*pid, modules, Default::default).err());
            let failures: Option<Vec<_>> = attempts.collect();
            if let Some(error) = failures
                .and_then(|mut it| it.pop())
                .filter(|_| !crate::process::target::is_gone(*pid))
            {
                modules.gap(format!(
                    "Process {pid} stays patched, and runs a little slower: {}",
                    ptrace::explain(&error)
                ));
            }
        }
    }

    pub fn finish(&self, sink: &mut Sink) {
        self.control_files
            .iter()
            .for_each(|file| _ = std::fs::remove_file(file));
        if !self.windows.has_opened {
            let cause = match &self.windows.schedule {
                Schedule { starts_paused: true, .. } => "`kymo control start` never came".into(),
                Schedule { trigger: Some(it), .. } => it.region().map_or("the program did not call cudaProfilerStart, roctxProfilerResume or kymo.start".into(), |it| {
 format!("no traced function or marked range that matches '{it}' was entered in time")
}),
_ => "the run ended within the delay. Shorten that".into(),
            };
            sink.part.gap(format!(
                "Nothing was recorded, as no window opened: {cause}"
            ));
        }
    }
}
