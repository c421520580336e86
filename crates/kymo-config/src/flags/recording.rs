//! The flags of `kymo run` and `kymo attach`, and how they become the [`Options`] of a recording.
//!
//! The comments on the fields are the help text. These definitions are also the table of settings
//! that files and variables are checked against, so a new flag here is a new setting too.

use std::path::PathBuf;

use kymo_abi::region_metrics::MAX_METRICS;
use kymo_export::Format;
use kymo_linux::perf::{Event, Rate, Trigger, max_frequency};
use kymo_patch::{NameRules, Pattern, Selection};
use kymo_report::terminal::Usage;
use kymo_sampler::ThreadChoice;
use kymo_store::RankSet;

use crate::flags::functions::{FunctionFlags, all_functions};
use crate::flags::gpu::GpuFlags;
use crate::flags::parsers::{
    parse_budget, parse_cpus, parse_frequency, parse_list, parse_stack_copy,
};
use crate::flags::python::PythonFlags;
use crate::flags::schedule::ScheduleFlags;
use crate::flags::sources::SourceFlags;
use crate::job::place::Job;
use crate::options::budget::default_frequency;
use crate::options::output::Output;
use crate::options::path_keys::check_keys;
use crate::options::recording::Options;
use crate::options::region_metric::RegionMetric;
use crate::values::parse_size;

/// The default of `--max-size`, as the help shows it.
const DEFAULT_MAX_SIZE: &str = "10G";

/// A list of CPUs. Under a name of its own, clap takes it for one value and not for a repeated
/// flag.
type Cpus = Vec<u32>;

/// The flags that say what to record, and where.
#[derive(clap::Args)]
pub struct RecordingFlags {
    /// The run to write [default: PROGRAM.kymo, numbered if that exists]. %job%, %step%, %rank% and
    /// %hostname% are replaced
    #[arg(short, long, value_name = "RUN")]
    output: Option<PathBuf>,
    /// Replace the run if it exists
    #[arg(long)]
    force: bool,
    /// End the recording, but not the program, when the run is this large
    #[arg(long, value_name = "SIZE", default_value = DEFAULT_MAX_SIZE, value_parser = parse_size)]
    max_size: u64,
    /// Export into the run's directory when it ends
    #[arg(
        long,
        value_name = "FORMAT,...",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    format: Vec<Format>,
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
    /// Copy this much stack with each sample; the rest is read a moment later [default: 40K, less
    /// at higher rates]
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_copy)]
    stack_copy: Option<usize>,
    /// Sample only these threads: numbers in order of creation (0,2-4), or a pattern for names
    #[arg(long, value_name = "THREADS")]
    sample_threads: Option<ThreadChoice>,
    /// Count these events in each thread, by perf's or PAPI's names
    #[arg(long, value_name = "EVENT,...", value_parser = parse_list::<Event>)]
    cpu_counters: Vec<Vec<Event>>,
    /// Trace functions, and unpatch short, hot ones until the estimated cost fits this share of the
    /// time
    #[arg(long, value_name = "PERCENT", value_parser = parse_budget, conflicts_with = "coverage")]
    budget: Option<f64>,
    /// Trace functions, and measure these in each call: cpu-time, user-time, system-time,
    /// resident-memory, virtual-memory, peak-memory, page-faults, or events
    #[arg(long, value_name = "METRIC,...", value_parser = parse_list::<RegionMetric>)]
    region_metrics: Vec<Vec<RegionMetric>>,
    /// Record waits for mutexes, read-write and spin locks, condition variables and barriers
    #[arg(long)]
    locks: bool,
    /// Also hook into a Kokkos from 3.4 to 3.6
    #[arg(long)]
    kokkos: bool,
    /// Record only these ranks of a parallel job, such as 0,4-7
    #[arg(long, value_name = "RANKS")]
    ranks: Option<RankSet>,
    /// Record into this folder, on the node's own storage, and move the result into the run at the
    /// end
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Run the recorder on these CPUs, such as 0,2-3, and so off the program's
    #[arg(long, value_name = "CPUS", value_parser = parse_cpus)]
    recorder_cpus: Option<Cpus>,
    #[command(flatten)]
    gpu: GpuFlags,
    #[command(flatten)]
    python: PythonFlags,
    #[command(flatten)]
    schedule: ScheduleFlags,
    #[command(flatten)]
    functions: FunctionFlags,
    // What these stand for is among the other flags by the time that they are parsed.
    #[command(flatten)]
    _sources: SourceFlags,
}

impl RecordingFlags {
    /// The formats that the run is exported to when the recording ends.
    pub fn formats(&self) -> Vec<Format> {
        self.format.clone()
    }

    /// Whether `--simulate` asks for a list of the selected functions in place of a recording.
    pub fn simulates(&self) -> bool {
        self.functions.simulates()
    }

    /// Checks the flags against each other and against this machine, and fills in what they imply.
    pub fn into_options(self) -> Result<Options, Usage> {
        for path in self.output.iter().chain(&self.spool) {
            check_keys(path).map_err(Usage)?;
        }
        let sampling = self.sampling()?;
        let region_metrics = self.distinct_region_metrics()?;
        let mut cpu_counters = self.cpu_counters.concat();
        cpu_counters.sort_by(|a, b| a.name.cmp(&b.name));
        cpu_counters.dedup();

        let last = self.schedule.last;
        let schedule = self.schedule.into_schedule();
        let window_region = schedule
            .trigger
            .as_ref()
            .and_then(|trigger| trigger.region());
        let triggers = Vec::from_iter(window_region.cloned());

        let python = self.python.choice(&triggers);
        let chosen = self.functions.into_selection();
        let prefers_carried = chosen.is_none();
        let needs = TracingNeeds {
            // With Python's calls traced, the budget is for those.
            has_native_budget: self.budget.is_some() && python.is_none(),
            has_region_metrics: !region_metrics.is_empty(),
            triggers,
        };
        Ok(Options {
            output: self.output.map_or(Output::AfterProgram, Output::Named),
            force: self.force,
            max_bytes: self.max_size,
            selection: needs.complete(chosen),
            prefers_carried,
            torch: self.python.torch || python.is_some(),
            python,
            native_stacks: self.python.native_stacks,
            budget: self.budget,
            region_metrics,
            schedule,
            last,
            trigger: (!self.no_sample).then_some(sampling),
            threads: self.sample_threads.filter(|_| !self.no_sample),
            cpu_counters,
            all_gpu_calls: self.gpu.wants_all_calls(),
            gpu_counting: self.gpu.counting()?,
            launch_stacks: self.gpu.launch_stacks,
            locks: self.locks,
            old_kokkos: self.kokkos,
            job: Job::find().map(|job| job.recording(self.ranks.as_ref())),
            ranks: self.ranks,
            spool: self.spool,
            recorder_cpus: self.recorder_cpus,
            ..Options::default()
        })
    }

    /// What would cause samples, leaving `--no-sample` aside.
    fn sampling(&self) -> Result<Trigger, Usage> {
        let min_period = 1_000_000_000 / u64::from(max_frequency());
        let rate = match self.sample_period {
            Some(period) if self.sample_event.is_clock() && period < min_period => {
                return Err(Usage(format!(
                    "a clock's --sample-period is in nanoseconds, and this machine allows no less \
                     than {min_period}. Use that or more"
                )));
            }
            Some(period) => Rate::Period(period),
            None => Rate::Frequency(self.frequency.unwrap_or(default_frequency(self.budget))),
        };
        Ok(Trigger {
            event: self.sample_event.clone(),
            rate,
            stack_copy: self.stack_copy,
        })
    }

    /// The values of `--region-metrics`, each once and in the user's order.
    fn distinct_region_metrics(&self) -> Result<Vec<RegionMetric>, Usage> {
        let mut metrics = Vec::new();
        for metric in self.region_metrics.concat() {
            if !metrics.contains(&metric) {
                metrics.push(metric);
            }
        }
        if metrics.len() > MAX_METRICS {
            return Err(Usage(format!(
                "--region-metrics takes at most {MAX_METRICS}. Measure the rest in another run"
            )));
        }
        Ok(metrics)
    }
}

/// What other flags need of function tracing. Each need turns it on where no function flag has.
struct TracingNeeds {
    has_native_budget: bool,
    has_region_metrics: bool,
    /// The functions that open recording windows.
    triggers: Vec<Pattern>,
}

impl TracingNeeds {
    /// The functions to trace, given those that the function flags have `chosen`.
    fn complete(self, chosen: Option<Selection>) -> Option<Selection> {
        let mut selection = match chosen {
            Some(selection) => selection,
            None if self.has_native_budget || self.has_region_metrics => all_functions(),
            None if !self.triggers.is_empty() => Selection {
                functions: NameRules {
                    include: self.triggers.clone(),
                    ..NameRules::default()
                },
                ..all_functions()
            },
            None => return None,
        };
        selection.traces_calls |= self.has_region_metrics;
        selection.triggers = self.triggers;
        Some(selection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::translated::parse_flags;
    use crate::options::recording::DEFAULT_MAX_BYTES;

    fn try_options(line: &str) -> anyhow::Result<Options> {
        Ok(parse_flags::<RecordingFlags>(line.split_whitespace())?.into_options()?)
    }

    fn options(line: &str) -> Options {
        try_options(line).unwrap()
    }

    fn refusal(line: &str) -> String {
        try_options(line).err().unwrap().to_string()
    }

    fn rate(line: &str) -> Rate {
        options(line).trigger.unwrap().rate
    }

    #[test]
    fn without_flags_a_program_is_sampled_and_not_traced() {
        let options = options("");
        assert!(matches!(
            options.trigger.unwrap().rate,
            Rate::Frequency(1000)
        ));
        assert!(options.selection.is_none() && options.python.is_none());
        assert!(options.prefers_carried);
        assert_eq!(options.max_bytes, DEFAULT_MAX_BYTES);
    }

    #[test]
    fn no_sample_also_drops_the_choice_of_threads() {
        assert!(options("--sample-threads 0").threads.is_some());
        let options = options("--no-sample --sample-threads 0");
        assert!(options.trigger.is_none() && options.threads.is_none());
    }

    #[test]
    fn a_budget_lowers_the_rate_unless_that_is_given() {
        assert!(matches!(rate("--budget 1"), Rate::Frequency(80)));
        assert!(matches!(
            rate("--budget 1 --frequency 99"),
            Rate::Frequency(99)
        ));
    }

    #[test]
    fn only_a_clock_has_a_shortest_period() {
        assert!(refusal("--sample-period 1").contains("is in nanoseconds"));
        let faults = rate("--sample-period 1 --sample-event page-faults");
        assert!(matches!(faults, Rate::Period(1)));
    }

    #[test]
    fn a_budget_traces_native_functions_unless_python_is_traced() {
        assert!(options("--budget 5").selection.unwrap().traces_calls);
        let options = options("--budget 5 --python");
        assert!(options.selection.is_none() && options.torch);
    }

    #[test]
    fn region_metrics_turn_tracing_on_beside_coverage() {
        let traces = |line| options(line).selection.unwrap().traces_calls;
        assert!(!traces("--coverage block"));
        assert!(traces("--coverage block --region-metrics cpu-time"));
    }

    #[test]
    fn a_trigger_alone_traces_only_its_own_function() {
        let included = |line| options(line).selection.unwrap().functions.include.len();
        assert_eq!(included("--start-at solve"), 1);
        assert_eq!(included("--start-at solve --functions"), 0);
        let beside_others = options("--during solve --functions").selection.unwrap();
        assert_eq!(beside_others.triggers.len(), 1);
    }

    #[test]
    fn repeated_counters_and_metrics_count_once() {
        let options = options(
            "--cpu-counters page-faults,context-switches --cpu-counters page-faults \
             --region-metrics user-time,cpu-time,user-time",
        );
        let names = Vec::from_iter(options.cpu_counters.iter().map(|event| &event.name));
        assert_eq!(names, ["context-switches", "page-faults"]);
        let metrics = ["user-time", "cpu-time"].map(|name| name.parse().unwrap());
        assert!(options.region_metrics == metrics);
    }

    #[test]
    fn an_unknown_key_is_refused_in_the_output_and_in_the_spool() {
        assert!(refusal("-o %pid%.kymo").contains("unknown key %pid%"));
        assert!(refusal("--spool /scratch/%user%").contains("unknown key %user%"));
    }
}
