//! Records a program as the settings of rocprofiler-systems say. It translates them into the flags
//! of `kymo run`, and has the output files written at the end.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use kymo_config::{Options, Output};
use kymo_record::Outcome;
use kymo_report::terminal;
use kymo_store::FinishOrder;

use super::folder::Folder;
use super::outputs::Outputs;
use super::settings::Settings;
use super::{causal, components, export_filter, sampling, windows};
use crate::keys::Keys;
use crate::tool::become_command;
use crate::{native, words};

/// The most readings of the counters in a second.
const MAX_COUNTER_RATE: f64 = 1000.0;

/// What one recording is to do.
pub struct Recording<'a> {
    /// The settings, with all their sources read.
    pub settings: Settings<'a>,
    pub keys: Keys,
    /// Kymo's flags that choose functions.
    pub selection: Vec<String>,
    /// Whether the names of C++ functions keep their parameters.
    pub keeps_parameters: bool,
}

impl<'a> Recording<'a> {
    pub fn new(mut settings: Settings<'a>, mut keys: Keys) -> Result<Self> {
        settings.complete(&mut keys)?;
        Ok(Self {
            settings,
            keys,
            selection: Vec::new(),
            keeps_parameters: false,
        })
    }

    /// Runs and records `command`, and returns its exit status.
    pub fn launch(&self, command: &[OsString]) -> Result<kymo_record::Exit> {
        if !self.settings.is_on("ENABLED") {
            return become_command(command);
        } else if self.settings.text("MODE") == "causal" {
            if !self.selection.is_empty() {
                self.settings
                    .notice("MODE", "a causal run traces no functions");
            }
            return causal::run_once(&self.settings, &self.keys, command);
        }
        let record = |options: &_| Ok(kymo_record::record(options, &command[0], &command[1..])?);
        let outcome = self.record(&[self.flags()?, self.runtime_flags()].concat(), record)?;
        Ok(native::status_of(&outcome))
    }

    /// Records the running process that the keys name. `on_start` is called once a SIGINT only ends
    /// the recording.
    pub fn attach(&self, on_start: impl FnOnce()) -> Result<()> {
        let pid = self.keys.pid;
        let announce = |process: &kymo_store::Process| {
            terminal::say(format_args!("attached to {pid} ({})", process.name));
            on_start();
        };
        self.record(&self.flags()?, |options| {
            Ok(kymo_record::attach(options, pid, announce)?)
        })
        .map(drop)
    }

    /// Has `record` make the run with these flags of `kymo run`, and writes the output files.
    fn record(
        &self,
        flags: &[String],
        record: impl FnOnce(&Options) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let Self { settings, keys, .. } = self;
        let (tool, folder) = (settings.tool, Folder::new(settings, keys)?);
        let outputs = Outputs::plan(&self.settings, &self.keys, self.keeps_parameters, &folder)?;
        let path = self.run_path(&folder);
        let mut options = native::options(flags)?;
        options.output = Output::Named(path.clone());
        options.force = true;
        options.outlives_launcher = true;
        // Kymo's `--region-metrics` would trace every function.
        options.selection = options.selection.filter(|_| !self.selection.is_empty());
        let rate = settings
            .number("PROCESS_SAMPLING_FREQ")
            .min(MAX_COUNTER_RATE);
        options.counter_period =
            (rate > 0.0).then(|| Duration::from_secs_f64(rate.recip().min(3600.0)));
        options.single_cpus = self.single_cpus()?;
        if settings.verbosity() >= 1 {
            tool.say_translation("run", flags);
        }

        let outcome = tool.in_folder_of(&path, || record(&options))?;
        let run = tool.open(&outcome, &options)?;
        let has_stopped = run
            .gaps
            .iter()
            .any(|gap| gap.text.starts_with("Recording stopped"));
        let is_whole = run.is_complete() && run.totals.lost_events == 0 && !has_stopped;
        let mut prints_summary = options.job.is_none();
        outputs.write(run)?;
        if let Some(job) = options.job {
            let (destination, size) = (&outcome.destination, job.size.unwrap_or(u32::MAX));
            match destination.finish(job.launch_rank(), size, None) {
                FinishOrder::Last => {
                    outputs.merge(destination.run())?;
                    prints_summary = true;
                }
                FinishOrder::First if settings.is_on("TRACE") => {
                    let present = destination.ranks_present(job.id).count();
                    if present < size as usize {
                        let run = terminal::shell_word(destination.run());
                        tool.warn(format_args!(
                            "only {present} rank(s) are in this folder so far, and merged.proto waits \
                             for all. If the others do not come, use `kymo export {run}`"
                        ));
                    }
                }
                FinishOrder::First | FinishOrder::Between => {}
            }
        }
        if prints_summary && settings.verbosity() >= 1 {
            native::summarise(&outcome);
        } else if prints_summary && settings.verbosity() == 0 {
            let run = terminal::shell_word(outcome.destination.run());
            terminal::say(format_args!("for what to fix: kymo report {run}"));
        }
        ensure!(
            is_whole || !settings.is_on("CI"),
            "{}: the run lacks events",
            settings.place("CI")
        );
        Ok(outcome)
    }

    /// The CPUs whose frequencies are shown. A script may have been written for a larger machine.
    fn single_cpus(&self) -> Result<Vec<u32>> {
        let (settings, mut cpus) = (&self.settings, kymo_linux::host::online_cpus());
        match settings.text("SAMPLING_CPUS") {
            list if list == "none" || !settings.is_on("CPU_FREQ_ENABLED") => cpus.clear(),
            "all" => {}
            list => {
                let chosen = words::ids(list)?;
                let mut each = chosen.iter().cloned().flatten();
                if let Some(absent) = each.find(|cpu| !cpus.contains(cpu)) {
                    settings.notice(
                        "SAMPLING_CPUS",
                        &format!("this machine has no CPU {absent}"),
                    );
                }
                cpus.retain(|cpu| chosen.iter().any(|range| range.contains(cpu)));
            }
        }
        Ok(cpus)
    }

    /// Where the run goes. The ranks of a job share one.
    fn run_path(&self, folder: &Folder) -> PathBuf {
        if self.keys.job.is_some() {
            folder.shared("run.kymo")
        } else {
            folder.file("run", "kymo")
        }
    }

    /// The flags that both `kymo run` and `kymo attach` take.
    fn flags(&self) -> Result<Vec<String>> {
        let settings = &self.settings;
        let (timing, mut flags) = (windows::flags(settings)?, sampling::flags(settings)?);
        let is_sampled_longer = settings.number("SAMPLING_DURATION")
            != settings.number("TRACE_DURATION")
            || sampling::delay(settings) < settings.number("TRACE_DELAY")
            || !settings.text("TRACE_PERIODS").is_empty();
        if !timing.is_empty()
            && settings.is_on("USE_SAMPLING")
            && is_sampled_longer
            && settings.is_set("USE_SAMPLING")
        {
            settings
                .tool
                .notice("samples are taken only inside the trace's windows");
        }
        flags.extend(
            timing
                .into_iter()
                .chain(self.selection.clone())
                .chain(components::flags(settings)),
        );
        flags.extend(
            components::cpu_events(settings)
                .iter()
                .map(|event| format!("--cpu-counters={event}")),
        );
        if settings.is_set("PERFETTO_BUFFER_SIZE_KB")
            && settings.is_on("TRACE")
            && settings.text("PERFETTO_FILL_POLICY") == "discard"
        {
            flags.push(format!(
                "--max-size={}K",
                settings.number("PERFETTO_BUFFER_SIZE_KB").max(1.0)
            ));
        }
        Ok(flags)
    }

    /// The flags for what can be hooked only when a program starts.
    fn runtime_flags(&self) -> Vec<String> {
        let settings = &self.settings;
        let all_calls = ["hip_api", "hip_runtime_api", "hip_compiler_api"];
        let has_hsa = settings
            .list("ROCM_DOMAINS")
            .any(|domain| domain.starts_with("hsa_") && settings.traces_domain(&[domain]));
        let switches = [
            (
                "--locks",
                export_filter::LOCKS
                    .iter()
                    .any(|(_, setting)| settings.is_on(setting) && settings.is_set(setting)),
            ),
            ("--kokkos", settings.is_on("USE_KOKKOSP")),
            (
                "--gpu-api=all",
                has_hsa || settings.traces_domain(&all_calls),
            ),
        ];
        let mut flags = words::flags_that_are_on(&switches);
        for event in settings
            .list("ROCM_EVENTS")
            .filter(|_| settings.is_on("USE_ROCM"))
        {
            let (name, device) = event.split_once(':').unwrap_or((event, ""));
            if !device.is_empty() {
                settings.notice("ROCM_EVENTS", "each counter is read on every GPU");
            }
            flags.push(format!("--gpu-counters={name}"));
        }
        flags
    }
}
