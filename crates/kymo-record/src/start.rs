//! Sets a recording up. Nothing that exists is touched before the target is known to be there.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kymo_store::{Destination, PartWriter, Process, file_name};

use crate::clock::{self, Clock};
use crate::counters::{Past, Poller};
use crate::drain::Sink;
use crate::functions::Functions;
use crate::joining::Door;
use crate::launch::{self, Signals};
use crate::news::Mailbox;
use crate::processes::Processes;
use crate::recorder::{Progress, Recorder};
use crate::sampling::{Plan, Sampler};
use crate::target::{self, Target};
use crate::{Error, Options, Outcome, Output, host};

/// Runs a program to its end. Call it once, before starting any thread.
pub fn record(
    options: &Options,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Outcome, Error> {
    let signals = Signals::take_over().map_err(Error::Setup)?;
    let agent = launch::unpack_agent()?;
    let door = Door::open().map_err(Error::Setup)?;
    let words = [program].into_iter().chain(arguments.iter().map(|it| &**it));
    let mut root = Process {
        parent_pid: std::process::id(),
        name: file_name(&program.to_string_lossy()).into(),
        arguments: words.map(|word| word.to_string_lossy().into()).collect(),
        ..Process::default()
    };
    let mut setup = Setup::new(options, signals, &root.name, None)?;
    let contact = launch::Contact {
        agent: &agent,
        socket: door.name(),
        traces_functions: options.selection.is_some(),
        timer_period: setup.plan.as_ref().and_then(|plan| plan.timer_period),
    };
    match launch::spawn(program, arguments, &contact) {
        Ok((child, ticks)) => {
            (root.pid, root.start) = (child.id(), setup.clock.time(ticks));
            setup.run(
                root,
                Target::Launched { child, program: program.into() },
                Some((door, agent)),
            )
        }
        Err(error) => {
            setup.destination.abandon();
            Err(error)
        }
    }
}

/// Observes a running process for `duration`, or until it ends or a signal comes. It runs on.
/// `on_start` is called when recording begins. Call this once, before starting any thread.
pub fn attach(
    options: &Options,
    pid: u32,
    duration: Option<Duration>,
    on_start: impl FnOnce(&Process),
) -> Result<Outcome, Error> {
    let root = target::examine(pid)?;
    let signals = Signals::take_over().map_err(Error::Setup)?;
    let setup = Setup::new(options, signals, &root.name, Some(pid))?;
    on_start(&root);
    let until = duration.and_then(|duration| Instant::now().checked_add(duration));
    setup.run(Process { start: clock::now(), ..root }, Target::Attached { pid, until }, None)
}

struct Setup<'a> {
    options: &'a Options,
    signals: Signals,
    clock: Clock,
    destination: Destination,
    part: PartWriter,
    plan: Option<Plan>,
}

impl<'a> Setup<'a> {
    fn new(
        options: &'a Options,
        signals: Signals,
        program: &str,
        attached: Option<u32>,
    ) -> Result<Self, Error> {
        launch::raise_file_limit();
        let clock = Clock::start();
        let destination = match &options.output {
            Output::Named(run) => Destination::at(run, options.force)?,
            Output::AfterProgram => Destination::numbered(program)?,
            Output::Numbered(stem) => Destination::numbered(stem)?,
        };
        // The first event takes the kernel milliseconds to open, which are not the program's.
        let (before, plan) = (clock::anchor(), Plan::new(options, attached));
        let start = if attached.is_some() { before } else { clock::anchor() };
        match PartWriter::create(&destination, host::describe(), start, options.max_bytes) {
            Ok(part) => Ok(Self { options, signals, clock, destination, part, plan }),
            Err(error) => {
                destination.abandon();
                Err(error.into())
            }
        }
    }

    /// From here on the program runs, so what fails becomes a gap.
    fn run(
        self,
        root: Process,
        target: Target,
        agent: Option<(Door, PathBuf)>,
    ) -> Result<Outcome, Error> {
        let Self { options, signals, clock, destination, mut part, mut plan } = self;
        let ((door, agent), mailbox) = (agent.unzip(), Mailbox::default());
        let past = if agent.is_some() { Past::Counts } else { Past::IsLeftOut };
        let without = |what: &str, error: std::io::Error| {
            mailbox.gap(format!("{what} are not recorded: {error}. Check the limits (ulimit -a)"));
        };
        plan.iter_mut().for_each(|plan| plan.store(&mut part));
        let misses_kernel = plan.as_ref().is_some_and(|plan| plan.misses_kernel);
        let sampler = plan.and_then(|plan| {
            let sampler =
                Sampler::start(plan, options.threads.clone(), (root.pid, agent), mailbox.clone());
            sampler.map_err(|error| without("Samples", error)).ok()
        });
        let poller =
            Poller::start(mailbox.clone()).map_err(|error| without("Counters", error)).ok();

        let mut warnings = Vec::new();
        if let Err(error) = destination.commit() {
            warnings.push(format!(
                "the replaced run could not be removed ({error}), so it is still part of this one"
            ));
        }
        let hints = sampler.as_ref().map(|it| it.hints.clone()).unwrap_or_default();
        let functions = Functions::new(options.selection.clone());
        let mut sink = Sink { part, clock, functions, hints, losses: Default::default() };
        let (processes, progress) =
            (Processes::new(root, past, poller, &mut sink), Progress::start());
        let recorder = Recorder {
            sink,
            door,
            signals,
            target,
            processes,
            mailbox,
            sampler,
            misses_kernel,
            progress,
        };
        let status = recorder.run(&mut warnings).map_err(Error::Setup)?;
        Ok(Outcome { run: destination.run().into(), status, warnings })
    }
}
