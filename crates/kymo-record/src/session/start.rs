//! Sets a recording up: for a program that Kymo launches, or for a process that it attaches to.
//!
//! An earlier run of the same name is replaced only once the program is known to be running.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::mpsc;
use std::thread;

use kymo_abi::config::AgentConfig;
use kymo_config::Options;
use kymo_linux::clock::{self, TscClock};
use kymo_linux::host;
use kymo_linux::namespaces::{self, Preloaded};
use kymo_store::{Destination, Gap, Launch, Nanos, PartWriter, Process, file_name};

use super::await_recorders::Notice;
use super::controller::{Controller, Recorded};
use super::placement::Placement;
use super::recorder::Recorder;
use crate::error::Error;
use crate::ipc::listener::Listener;
use crate::process::launch::agent_file::unpack_agent;
use crate::process::launch::own_signals::allow_interrupts;
use crate::process::launch::proxy::Proxy;
use crate::process::launch::signals::Signals;
use crate::process::launch::spawn;
use crate::process::table::Processes;
use crate::process::target::{self, Target};
use crate::recording::Recording;
use crate::sources::list::Sources;
use crate::sources::source::Start;

/// How a recording went.
pub struct Outcome {
    /// The run, and this recorder's part of it.
    pub destination: Destination,
    /// How the program ended, if Kymo launched it.
    pub status: Option<ExitStatus>,
    /// Problems that could not be written into the run itself.
    pub warnings: Vec<String>,
}

/// Runs a program to its end, and records it. Call this once, before starting any thread.
pub fn record(
    options: &Options,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Outcome, Error> {
    namespaces::check_proc()?;
    let is_launched_rank = options.job.is_some_and(|job| job.is_launched);
    let proxy = Proxy::start(is_launched_rank && options.outlives_launcher);
    let signals = Signals::take_over_as_parent(proxy).map_err(Error::Setup)?;

    // The program inherits its perf events from this thread, which is sampled too whenever they are switched
    // on again. So this thread only waits, and one that was started before the events does the recording.
    thread::scope(|scope| {
        let (sender, launched) = mpsc::channel::<(Setup, Process, Target)>();
        let record = move || {
            launched
                .recv()
                .ok()
                .map(|(setup, root, target)| setup.run(root, target))
        };
        let builder = thread::Builder::new().name("kymo-recorder".into());
        let recorder = builder.spawn_scoped(scope, record).map_err(Error::Setup)?;
        let _ = sender.send(launch(options, signals, program, arguments)?);
        if let Some(proxy) = proxy {
            // If this fails, the recorder merely dies with its rank, and the run says that it is cut.
            let _ = proxy.leave_group();
        }
        let outcome = recorder
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        allow_interrupts();
        outcome.expect("the thread was sent its work")
    })
}

fn launch<'a>(
    options: &'a Options,
    signals: Signals,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<(Setup<'a>, Process, Target), Error> {
    let agent = unpack_agent()?;
    let name = file_name(&program.to_string_lossy()).to_owned();
    let mut setup = Setup::new(options, signals, Some(agent.clone()), &name, None)?;
    for gap in spawn::other_tools() {
        setup.recording.part.add_gap(gap);
    }
    let config = setup.agent_config(&agent);
    let settings = spawn::AgentSettings {
        agent: &agent,
        config: &config,
        old_kokkos: options.old_kokkos,
    };
    let started = match spawn::spawn(program, arguments, &settings) {
        Ok(started) => started,
        Err(error) => {
            setup.placement.abandon();
            return Err(error);
        }
    };
    tracing::debug!(pid = started.child.id(), %config, "the program is launched");

    let words = [program]
        .into_iter()
        .chain(arguments.iter().map(OsString::as_os_str));
    let root = Process {
        pid: started.child.id(),
        parent_pid: std::process::id(),
        start: Nanos(setup.recording.clock.time(started.ticks)),
        rank: options.job.map(|job| job.rank),
        ranks: options.job.and_then(|job| job.size),
        name,
        arguments: words.map(|word| word.to_string_lossy().into()).collect(),
        ..Process::default()
    };
    Ok((
        setup,
        root,
        Target::Launched {
            child: started.child,
            program: program.into(),
        },
    ))
}

/// Records a running process until its last window closes, it ends or a signal comes. The process runs on.
/// `on_start` is called when the recording begins. Call this once, before starting any thread.
pub fn attach(
    options: &Options,
    pid: u32,
    on_start: impl FnOnce(&Process),
) -> Result<Outcome, Error> {
    namespaces::check_proc()?;
    let root = target::examine(pid)?;
    let signals = Signals::take_over().map_err(Error::Setup)?;
    // Only the tracing of functions needs Kymo's library inside the process.
    let agent = options.selection.is_some().then(unpack_agent).transpose()?;
    let mut setup = Setup::new(options, signals, agent, &root.name, Some(pid))?;
    setup.listener.guest_user = target::owner_of(pid);
    on_start(&root);
    setup.run(
        Process {
            start: Nanos(clock::now()),
            ..root
        },
        Target::Attached { pid },
    )
}

/// All that is made ready before the program starts, so that a failure leaves nothing half done.
struct Setup<'a> {
    options: &'a Options,
    signals: Signals,
    listener: Listener,
    /// The path of the *agent*, which is Kymo's library for profiled processes, if that is used.
    agent: Option<PathBuf>,
    placement: Placement,
    recording: Recording,
    sources: Sources,
}

impl<'a> Setup<'a> {
    fn new(
        options: &'a Options,
        signals: Signals,
        agent: Option<PathBuf>,
        program: &str,
        attached: Option<u32>,
    ) -> Result<Self, Error> {
        spawn::raise_file_limit();
        let listener = Listener::open().map_err(Error::Setup)?;
        let clock = TscClock::start();
        let placement = Placement::create(options, program)?;
        let (sources, part) = match open_sources_and_part(options, &placement, attached) {
            Ok(both) => both,
            Err(error) => {
                placement.abandon();
                return Err(error);
            }
        };
        for file in placement.control_files() {
            // Without the file, `kymo control` finds no recorder, and says so.
            let _ = fs::write(file, listener.name());
        }
        let mut recording = Recording::new(part, clock);
        recording.reports_ended_regions = options.budget.is_some();
        Ok(Self {
            options,
            signals,
            listener,
            agent,
            placement,
            recording,
            sources,
        })
    }

    /// The settings for the agent of a launched program, with the ways by which it reaches the recorder.
    fn agent_config(&mut self, agent: &Path) -> AgentConfig<String> {
        self.listener.listen_beside(agent);
        let mut config = AgentConfig::EMPTY;
        for source in self.sources.all() {
            source.configure_agent(&mut config);
        }
        // A process can stay unconnected unless the agent is to trace or sample from its start. The stacks
        // of graphs matter only once it uses a GPU, and then it connects anyway. An untimed exit is less work.
        let has_work_at_start = config
            != AgentConfig {
                graph_stacks: config.graph_stacks,
                untimed_exit: config.untimed_exit,
                ..AgentConfig::EMPTY
            };
        if !has_work_at_start {
            config.process_table = self.listener.open_table();
        }
        config.socket = Some(self.listener.name().into());
        config
    }

    /// Records the target. From here on the program is running, so what fails becomes a gap.
    fn run(self, root: Process, target: Target) -> Result<Outcome, Error> {
        let Self {
            options,
            signals,
            listener,
            agent,
            placement,
            mut recording,
            mut sources,
        } = self;
        let start = Start {
            pid: root.pid,
            time: root.start.0,
            is_attached: target.is_attached(),
            agent: agent.as_deref(),
            socket: listener.name(),
        };
        let may_outlive_launcher = options.outlives_launcher && options.job.is_some();
        let _notice = may_outlive_launcher.then(|| Notice::post(placement.home.part(), root.pid));
        apply_options(options, start.time, &mut recording.part);
        for source in sources.all() {
            source.start(&start, &mut recording);
        }
        let mut warnings = Vec::new();
        if let Err(error) = placement.home.commit() {
            warnings.push(format!(
                "the replaced run could not be removed ({error}), so it is still part of this one"
            ));
        }

        let preloaded = start
            .agent
            .filter(|_| !start.is_attached)
            .map(|agent| Preloaded {
                socket: agent.with_file_name(listener.name()),
                agent: agent.into(),
            });
        let mut processes = Processes::new(root, preloaded, &mut recording.part);
        sources.announce_changes(&mut processes, &mut recording);
        let mut recorded = Recorded {
            recording,
            processes,
            sources,
        };
        let controller = Controller::start(
            options.schedule.clone(),
            placement.control_files(),
            start.time,
            &mut recorded,
        );
        let finished = Recorder::new(recorded, controller, listener, signals, target)
            .run()
            .map_err(Error::Setup)?;

        if let Err(error) = finished.closed {
            warnings.push(format!(
                "the run could not be closed ({error}), so it ends early. Free some space, or \
                 choose another place with -o"
            ));
        }
        warnings.extend(placement.bring_home());
        Ok(Outcome {
            destination: placement.home,
            status: finished.status,
            warnings,
        })
    }
}

fn open_sources_and_part(
    options: &Options,
    placement: &Placement,
    attached: Option<u32>,
) -> Result<(Sources, PartWriter), Error> {
    // The first perf event takes the kernel milliseconds to open. Those are no part of a launched program's
    // run, but an attached process is sampled from within them.
    let before = clock::anchor();
    let sources = Sources::new(options, attached).map_err(Error::Setup)?;
    let start = if attached.is_some() {
        before
    } else {
        clock::anchor()
    };
    let part = PartWriter::create(
        placement.current(),
        host::describe(),
        start,
        options.max_bytes,
    )?;
    Ok((sources, part))
}

/// Applies the options that belong to no source. Call it on the thread that records.
fn apply_options(options: &Options, start_time: u64, part: &mut PartWriter) {
    if let Some(Err(error)) = options.recorder_cpus.as_deref().map(host::move_to) {
        let text = format!(
            "The recorder stays on the program's CPUs: {error}. Choose --recorder-cpus that the \
             job may use"
        );
        part.add_gap(Gap::new("recorder_cpus_refused", text));
    }
    if let Some(text) = &options.known_gap {
        part.add_gap(Gap::new("launcher_inside_kymo", text));
    }
    if options.job.is_some() || options.ranks.is_some() {
        let id = options.job.map_or(start_time, |job| job.id);
        part.launch(Launch {
            id,
            chosen: options.ranks.clone(),
        });
    }
    if let Some(span) = options.last {
        part.keep_last(Nanos(span));
    }
}
