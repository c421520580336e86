//! What the commands that record have in common.

use std::path::PathBuf;

use kymo_export::Format;
use kymo_record::{
    DEFAULT_FREQUENCY, Event, Job, MAX_METRICS, Options, Output, Rate, RegionMetric, Rules,
    STACK_BYTES, Selection, ThreadChoice, Trigger,
};
use kymo_store::RankSet;

use crate::output::Usage;
use crate::{gpu_flags, python_flags, selecting, settings, timing};

pub const DEFAULT_MAX_SIZE: &str = "10G";

/// Under its own name, clap takes it for one value.
type Cpus = Vec<u32>;

#[derive(clap::Args)]
pub struct Settings {
    /// The run to write [default: PROGRAM.kymo, numbered if that exists]. %job%, %step%, %rank% and %hostname% are replaced
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
    /// End the recording, but not the program, when the run is this large
    #[arg(long, value_name = "SIZE", default_value = DEFAULT_MAX_SIZE, value_parser = kymo_config::values::parse_size)]
    max_size: u64,
    /// Export into the run's directory when it ends
    #[arg(
        long,
        value_name = "FORMAT,...",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    pub format: Vec<Format>,
    /// Take no stack samples, and record no waits
    #[arg(long)]
    no_sample: bool,
    /// Samples in each second that a thread runs [default: 1000, or less to fit --budget]
    #[arg(long, value_name = "HZ", allow_negative_numbers = true, value_parser = parse_frequency)]
    frequency: Option<u32>,
    /// Sample on this event, such as page-faults or cache-misses
    #[arg(long, value_name = "EVENT", default_value = "cpu-clock")]
    sample_event: Event,
    /// Sample once in this many events, instead of at a frequency
    #[arg(long, value_name = "N", conflicts_with = "frequency", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    sample_period: Option<u64>,
    /// Copy this much stack with each sample; the rest is read a moment later [default: 40K, less at higher rates]
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_copy)]
    stack_copy: Option<usize>,
    /// Sample only these threads: numbers in order of creation (0,2-4), or a pattern for names
    #[arg(long, value_name = "THREADS")]
    sample_threads: Option<ThreadChoice>,
    /// Count these events in each thread, by perf's or PAPI's names
    #[arg(long, value_name = "EVENT,...", value_parser = parse_list::<Event>)]
    cpu_counters: Vec<Vec<Event>>,
    /// Trace functions, and unpatch short, hot ones until the estimated cost fits this share of the time
    #[arg(long, value_name = "PERCENT", value_parser = parse_budget, conflicts_with = "coverage")]
    budget: Option<f64>,
    /// Trace functions, and measure these in each call: cpu-time, user-time, system-time, resident-memory, virtual-memory, peak-memory, page-faults, or events
    #[arg(long, value_name = "METRIC,...", value_parser = parse_list::<RegionMetric>)]
    region_metrics: Vec<Vec<RegionMetric>>,
    /// Record waits for mutexes, read-write and spin locks, condition variables and barriers
    #[arg(long)]
    locks: bool,
    /// Also hook into a Kokkos older than version 4
    #[arg(long)]
    kokkos: bool,
    /// Record only these ranks of a parallel job, such as 0,4-7
    #[arg(long, value_name = "RANKS")]
    ranks: Option<RankSet>,
    /// Record into this folder, on the node's own storage, and move the result into the run at the end
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Run the recorder on these CPUs, such as 0,2-3, and so off the program's
    #[arg(long, value_name = "CPUS", value_parser = kymo_record::parse_cpus)]
    recorder_cpus: Option<Cpus>,
    #[command(flatten)]
    gpu: gpu_flags::Flags,
    #[command(flatten)]
    python: python_flags::Flags,
    #[command(flatten)]
    timing: timing::Flags,
    #[command(flatten)]
    pub selection: selecting::Flags,
    // What these stand for is among the other flags by the time that they are parsed.
    #[command(flatten)]
    _sources: settings::Sources,
}

fn parse_frequency(text: &str) -> Result<u32, String> {
    let (most, wanted) = (
        kymo_record::max_frequency(),
        text.parse::<f64>().ok().filter(|it| !it.is_nan()),
    );
    let nearest = wanted
        .unwrap_or(DEFAULT_FREQUENCY.into())
        .round()
        .clamp(1.0, most.into());
    if wanted == Some(nearest) {
        return Ok(nearest as u32);
    }
    Err(format!(
        "this machine samples at whole rates from 1 to {most} Hz (kernel.perf_event_max_sample_rate). \
         Use {nearest}, or --no-sample for none"
    ))
}

fn parse_stack_copy(text: &str) -> Result<usize, String> {
    let bytes =
        Some(kymo_config::values::parse_size(text)? as usize).filter(|it| STACK_BYTES.contains(it));
    bytes.ok_or(format!(
        "write a size from {}K to {}K",
        STACK_BYTES.start() >> 10,
        STACK_BYTES.end() >> 10
    ))
}

fn parse_budget(text: &str) -> Result<f64, String> {
    let percent = text
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|it: &f64| *it > 0.0 && *it <= 100.0);
    Ok(percent.ok_or("write a percentage above 0 and up to 100, such as 5")? / 100.0)
}

/// A comma between slashes belongs to its event, as in `cpu/event=0x3c,edge/`.
fn parse_list<T: std::str::FromStr<Err = String>>(list: &str) -> Result<Vec<T>, String> {
    let mut is_inside = false;
    let names = list.split(|it| {
        is_inside ^= it == '/';
        it == ',' && !is_inside
    });
    names
        .map(|name| {
            name.trim()
                .parse()
                .map_err(|error| format!("{name:?}: {error}"))
        })
        .collect()
}

impl Settings {
    pub fn into_options(self) -> Result<Options, Usage> {
        for path in self.output.iter().chain(&self.spool) {
            kymo_record::check_keys(path).map_err(Usage)?;
        }
        let least = 1_000_000_000 / u64::from(kymo_record::max_frequency());
        if self.sample_event.is_clock() && self.sample_period.is_some_and(|period| period < least) {
            return Err(Usage(format!(
                "a clock's --sample-period is in nanoseconds, and this machine allows no less than {least}. Use that or more"
            )));
        }
        let frequency = Rate::Frequency(
            self.frequency
                .unwrap_or(kymo_record::default_frequency(self.budget)),
        );
        let trigger = Trigger {
            event: self.sample_event,
            rate: self.sample_period.map_or(frequency, Rate::Period),
            stack_copy: self.stack_copy,
        };
        let mut cpu_counters = self.cpu_counters.concat();
        cpu_counters.sort_by(|a, b| a.name.cmp(&b.name));
        cpu_counters.dedup();
        let mut region_metrics = Vec::new();
        for metric in self.region_metrics.concat() {
            region_metrics.extend((!region_metrics.contains(&metric)).then_some(metric));
        }
        if region_metrics.len() > MAX_METRICS {
            return Err(Usage(format!(
                "--region-metrics takes at most {MAX_METRICS}. Measure the rest in another run"
            )));
        }

        let (last, schedule) = (self.timing.last, self.timing.into_schedule());
        let triggers = Vec::from_iter(
            schedule
                .trigger
                .as_ref()
                .and_then(|it| it.region().cloned()),
        );
        let chosen = self.selection.into_selection();
        let prefers_carried = chosen.is_none();
        let (native_stacks, wants_torch, python) = (
            self.python.native_stacks,
            self.python.torch,
            self.python.into_choice(&triggers),
        );
        let all = (self.budget.is_some() && python.is_none() || !region_metrics.is_empty())
            .then(selecting::everything);
        let only_triggers = (!triggers.is_empty()).then(|| Selection {
            functions: Rules {
                include: triggers.clone(),
                ..Rules::default()
            },
            ..selecting::everything()
        });
        let selection = chosen.or(all).or(only_triggers).map(|it| Selection {
            traces_calls: it.traces_calls || !region_metrics.is_empty(),
            triggers,
            ..it
        });
        Ok(Options {
            output: self.output.map_or(Output::AfterProgram, Output::Named),
            force: self.force,
            max_bytes: self.max_size,
            selection,
            prefers_carried,
            torch: wants_torch || python.is_some(),
            python,
            native_stacks,
            budget: self.budget,
            region_metrics,
            schedule,
            last,
            trigger: (!self.no_sample).then_some(trigger),
            threads: self.sample_threads.filter(|_| !self.no_sample),
            cpu_counters,
            counter_period: None,
            single_cpus: Vec::new(),
            mangled_kernels: false,
            all_gpu_calls: self.gpu.wants_all_calls(),
            gpu_counting: self.gpu.counting()?,
            experiments: None,
            launch_stacks: self.gpu.launch_stacks,
            locks: self.locks,
            old_kokkos: self.kokkos,
            job: Job::find().map(|job| job.recording(self.ranks.as_ref())),
            outlives_launcher: false,
            ranks: self.ranks,
            spool: self.spool,
            recorder_cpus: self.recorder_cpus,
            known_gap: None,
        })
    }
}
