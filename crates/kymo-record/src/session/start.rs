//! Sets a recording up. Nothing that exists is touched before the target is known to be there.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use kymo_abi::config::AgentConfig;
use kymo_store::{Launch, Nanos, PartWriter, Process, file_name};

use crate::Error;
use crate::Options;
use crate::Outcome;
use crate::gaps::Losses;
use crate::ipc::listener::Door;
use crate::news::Mailbox;
use crate::placement::Placement;
use crate::process::launch;
use crate::process::launch::Signals;
use crate::process::launch::proxy::Proxy;
use crate::process::table::Processes;
use crate::process::target;
use crate::process::target::Target;
use crate::rings::Sink;
use crate::rings::region_names::Names;
use crate::session::await_recorders::Notice;
use crate::session::controller::Injection;
use crate::session::controller::Steering;
use crate::session::recorder::Progress;
use crate::session::recorder::Recorder;
use crate::sources::causal::Experimenter;
use crate::sources::causal::SharedLab;
use crate::sources::counters::Past;
use crate::sources::counters::Poller;
use crate::sources::functions::Budget;
use crate::sources::functions::Functions;
use crate::sources::functions::Modules;
use crate::sources::functions::offline;
use crate::sources::functions::region_metrics as metrics;
use kymo_devices::metrics::Monitor;
use kymo_linux::clock::{self, Clock};
use kymo_linux::host;
use kymo_linux::namespaces;
use kymo_linux::proc;
use kymo_linux::ptrace;
use kymo_sampler::{Plan, Sampler};

/// Runs a program to its end. Call it once, before starting any thread.
pub fn record(
    options: &Options,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Outcome, Error> {
    namespaces::check_proc()?;
    let is_launched = options.job.is_some_and(|job| job.is_launched);
    let proxy = Proxy::start(is_launched && options.outlives_launcher);
    let signals = Signals::take_over_as_parent(proxy).map_err(Error::Setup)?;
    // The child inherits its perf events from this thread, which is sampled whenever they are
    // switched on again. So this one only waits, and one that was started before them records.
    std::thread::scope(|scope| {
        let (sender, launched) = mpsc::channel::<(Setup, Process, Target)>();
        let work = move || {
            launched
                .recv()
                .ok()
                .map(|(setup, root, target)| setup.run(root, target))
        };
        let recorder = std::thread::Builder::new()
            .name("kymo-recorder".into())
            .spawn_scoped(scope, work);
        let recorder = recorder.map_err(Error::Setup)?;
        let _ = sender.send(launch_program(options, signals, program, arguments)?);
        // If this fails, the recorder merely dies with its rank, and the run says that it is cut.
        let _ = proxy.map(Proxy::leave_group);
        let outcome = recorder
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        launch::allow_interrupts();
        outcome.expect("it was sent its work")
    })
}

fn launch_program<'a>(
    options: &'a Options,
    signals: Signals,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<(Setup<'a>, Process, Target), Error> {
    let agent = launch::unpack_agent()?;
    let words = [program]
        .into_iter()
        .chain(arguments.iter().map(|it| &**it));
    let mut root = Process {
        parent_pid: std::process::id(),
        rank: options.job.map(|it| it.rank),
        ranks: options.job.and_then(|it| it.size),
        name: file_name(&program.to_string_lossy()).into(),
        arguments: words.map(|word| word.to_string_lossy().into()).collect(),
        ..Process::default()
    };
    let mut setup = Setup::new(options, signals, Some(agent.clone()), &root.name, None)?;
    setup.door.listen_beside(&agent);
    launch::other_tools().for_each(|gap| setup.part.gap(gap));
    let python = options.python.as_ref();
    let mut config = AgentConfig {
        functions: options.selection.is_some(),
        all_gpu_calls: options.all_gpu_calls,
        launch_stacks: options.launch_stacks,
        linger: options.launch_stacks && setup.plan.as_ref().is_some_and(|it| it.session.is_none()),
        torch: options.torch,
        locks: options.locks,
        python: python.is_some(),
        python_builtins: python.is_some_and(|choice| choice.has_builtins),
        python_arguments: python.is_some_and(|choice| choice.has_arguments),
        timer_period_ns: setup.plan.as_ref().and_then(|plan| plan.timer_period),
        causal_file: setup.lab.as_ref().map(SharedLab::path),
        ..AgentConfig::EMPTY
    };
    if let Some(counting) = options
        .gpu_counting
        .as_ref()
        .filter(|_| setup.lab.is_none())
    {
        counting.configure(&mut config);
    }
    // Under any option that has the agent trace or sample, every process joins.
    if config == AgentConfig::EMPTY {
        config.process_table = setup.door.open_table();
    }
    config.graph_stacks = setup.plan.is_some();
    config.socket = Some(setup.door.name().into());
    let contact = launch::Contact {
        agent: &agent,
        config: &config,
        old_kokkos: options.old_kokkos,
    };
    match launch::spawn(program, arguments, &contact) {
        Ok((child, ticks)) => {
            (root.pid, root.start.0) = (child.id(), setup.clock.time(ticks));
            Ok((
                setup,
                root,
                Target::Launched {
                    child,
                    program: program.into(),
                },
            ))
        }
        Err(error) => {
            setup.placement.abandon();
            Err(error)
        }
    }
}

/// Observes a running process until its last window closes, it ends or a signal comes. It runs on.
/// `on_start` is called when recording begins. Call this once, before starting any thread.
pub fn attach(
    options: &Options,
    pid: u32,
    on_start: impl FnOnce(&Process),
) -> Result<Outcome, Error> {
    namespaces::check_proc()?;
    let root = target::examine(pid)?;
    let signals = Signals::take_over().map_err(Error::Setup)?;
    let agent = options
        .selection
        .as_ref()
        .map(|_| launch::unpack_agent())
        .transpose()?;
    let mut setup = Setup::new(options, signals, agent, &root.name, Some(pid))?;
    setup.door.guest = std::fs::metadata(format!("/proc/{pid}"))
        .ok()
        .map(|it| it.uid());
    // A context on either vendor's GPU maps its driver's device.
    let maps = kymo_linux::proc::text(format!("/proc/{pid}/maps")).unwrap_or_default();
    if ["/dev/nvidia-uvm", "/dev/kfd"]
        .iter()
        .any(|device| maps.contains(device))
    {
        let gap = "GPU work is not recorded: CUDA and ROCm load their tools only at their start. Use `kymo run`";
        setup.part.gap(gap.into());
    }
    on_start(&root);
    setup.run(
        Process {
            start: Nanos(clock::now()),
            ..root
        },
        Target::Attached { pid },
    )
}

/// Plans first, so that the borrowed thread is held up no longer than it must be.
fn inject(
    pid: u32,
    agent: PathBuf,
    socket: String,
    modules: Arc<Modules>,
) -> std::io::Result<Injection> {
    std::thread::Builder::new()
        .name("kymo-inject".into())
        .spawn(move || {
            for (subject, is_executable) in offline::loaded_by(pid) {
                let (file, kind) = (
                    subject.file.clone(),
                    [is_executable, subject.is_instrumented()],
                );
                let is_refused = is_executable && subject.binary().is_err();
                modules.plan(file.path(), kind, || Ok(subject));
                if is_refused {
                    return;
                }
            }
            if let Err(cause) = ptrace::inject(pid, &agent, launch::AGENT, &socket) {
                modules.gap(format!(
                    "The functions of process {pid} are not traced: {cause}"
                ));
            }
            launch::wake_recorder();
        })
}

struct Setup<'a> {
    options: &'a Options,
    signals: Signals,
    door: Door,
    agent: Option<PathBuf>,
    clock: Clock,
    placement: Placement,
    part: PartWriter,
    plan: Option<Plan>,
    lab: Option<SharedLab>,
}

impl<'a> Setup<'a> {
    fn new(
        options: &'a Options,
        signals: Signals,
        agent: Option<PathBuf>,
        program: &str,
        attached: Option<u32>,
    ) -> Result<Self, Error> {
        launch::raise_file_limit();
        let (door, clock) = (Door::open().map_err(Error::Setup)?, Clock::start());
        let lab = options
            .experiments
            .as_ref()
            .map(SharedLab::create)
            .transpose()
            .map_err(Error::Setup)?;
        let placement = Placement::new(options, program)?;
        // The first event takes the kernel milliseconds to open, which are not the program's.
        let request = kymo_sampler::Request {
            trigger: options.trigger.as_ref(),
            cpu_counters: &options.cpu_counters,
            launch_stacks: options.launch_stacks,
            native_stacks: options.native_stacks,
        };
        let (before, plan) = (clock::anchor(), Plan::new(&request, attached));
        let start = if attached.is_some() {
            before
        } else {
            clock::anchor()
        };
        match PartWriter::create(
            placement.current(),
            host::describe(),
            start,
            options.max_bytes,
        ) {
            Ok(part) => {
                for file in placement.control_files() {
                    // Without it, `kymo control` finds no recorder, and says so.
                    let _ = std::fs::write(file, door.name());
                }
                Ok(Self {
                    options,
                    signals,
                    door,
                    agent,
                    clock,
                    placement,
                    part,
                    plan,
                    lab,
                })
            }
            Err(error) => {
                placement.abandon();
                Err(error.into())
            }
        }
    }

    /// From here on the program runs, so what fails becomes a gap.
    fn run(self, root: Process, target: Target) -> Result<Outcome, Error> {
        let Self {
            options,
            signals,
            door,
            agent,
            clock,
            placement,
            mut part,
            mut plan,
            lab,
        } = self;
        let (mailbox, pid, start) = (Mailbox::default(), root.pid, root.start.0);
        let may_outlive_launcher = options.outlives_launcher && options.job.is_some();
        let _notice = may_outlive_launcher.then(|| Notice::post(placement.home.part(), pid));
        let past = if target.is_attached() {
            Past::IsLeftOut
        } else {
            Past::Counts
        };
        let without = |what: &str, error: std::io::Error| {
            mailbox.gap(format!(
                "{what} are not recorded: {error}. Check the limits (ulimit -a)"
            ));
        };
        if let Some(Err(error)) = options.recorder_cpus.as_deref().map(host::move_to) {
            part.gap(format!("The recorder stays on the program's CPUs: {error}. Choose --recorder-cpus that the job may use"));
        }
        options
            .known_gap
            .iter()
            .for_each(|gap| part.gap(gap.clone()));
        let launch = options.job.map(|it| it.id);
        if launch.is_some() || options.ranks.is_some() {
            part.launch(Launch {
                id: launch.unwrap_or(start),
                chosen: options.ranks.clone(),
            });
        }
        plan.iter_mut().for_each(|plan| plan.store(&mut part));
        options
            .last
            .into_iter()
            .for_each(|span| part.keep_last(Nanos(span)));
        let misses_kernel = plan.as_ref().is_some_and(|plan| plan.misses_kernel);
        let sampler = plan.and_then(|plan| {
            let sampler = Sampler::start(
                plan,
                options.threads.clone(),
                (pid, agent.clone()),
                mailbox.sampler.clone(),
            );
            sampler.map_err(|error| without("Samples", error)).ok()
        });
        let poller = Poller::start(mailbox.clone(), launch, options)
            .map_err(|error| without("Counters", error))
            .ok();

        let mut warnings = Vec::new();
        if let Err(error) = placement.home.commit() {
            warnings.push(format!(
                "the replaced run could not be removed ({error}), so it is still part of this one"
            ));
        }
        let hints = sampler
            .as_ref()
            .map(|it| it.hints.clone())
            .unwrap_or_default();
        let functions = Functions::new(
            Modules::new(options, metrics::define(&options.region_metrics, &mut part)),
            options.python.clone(),
        );
        let experimenter = options
            .experiments
            .clone()
            .zip(lab)
            .and_then(|(wishes, lab)| {
                let started = Experimenter::start(
                    wishes,
                    lab,
                    start,
                    functions.modules.clone(),
                    mailbox.clone(),
                );
                started.map_err(|error| without("Experiments", error)).ok()
            });
        let budget = options.budget.map(|it| Budget::new(it, options));
        let (mut devices, names) = (
            Monitor::new(mailbox.devices.clone(), launch),
            Names::new(mailbox.clone()),
        );
        let owner = if target.is_attached() {
            pid
        } else {
            std::process::id()
        };
        devices.watch_amd(|name| proc::variable(owner, name), &mut part);
        let mut sink = Sink {
            part,
            clock,
            functions,
            hints,
            losses: Losses::default(),
            counting: options.gpu_counting.clone(),
            names,
            budget,
            devices,
            mangled_kernels: options.mangled_kernels,
            ended_gpus: Vec::new(),
            disassembly: Default::default(),
            settled_until: 0,
        };
        let preloaded = agent.clone().filter(|_| !target.is_attached());
        let preloaded = preloaded.map(|agent| namespaces::Preloaded {
            socket: agent.with_file_name(door.name()),
            agent,
        });
        let processes = Processes::new(root, past, poller, preloaded, &mut sink);

        let mut steering = Steering::new(options.schedule.clone(), placement.control_files());
        if let Some(agent) = agent.filter(|_| target.is_attached()) {
            let injection = inject(
                pid,
                agent,
                door.name().into(),
                sink.functions.modules.clone(),
            );
            steering.injection = injection.map_err(|error| without("Functions", error)).ok();
        }
        steering.begin(start, &processes, &mut sink);
        let (door, progress) = (Some(door), Progress::start());
        let recorder = Recorder {
            sink,
            door,
            steering,
            signals,
            target,
            processes,
            mailbox,
            sampler,
            experimenter,
            misses_kernel,
            progress,
        };
        let status = recorder.run(&mut warnings).map_err(Error::Setup)?;
        warnings.extend(placement.bring_home());
        Ok(Outcome {
            destination: placement.home,
            status,
            warnings,
        })
    }
}
