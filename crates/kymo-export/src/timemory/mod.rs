//! Builds timemory's profiles, as rocprofiler-systems writes them.
//!
//! A profile has a row for each thread and call path, with statistics for each *metric*, such as
//! elapsed time. The format calls a process a *rank*, and a call a *lap*.

mod dummies;
pub(crate) mod gpu_rows;
mod json;
mod options;
mod sampled;
mod text;
mod tree_builder;

use kymo_analysis::{PathNode, PathStatistics, Statistics, ThreadPaths};
use kymo_store::{NameId, Result, Run, TimeRange};
pub use options::TimemoryOptions;

use crate::ExportFilter;

/// How one metric is called and shown.
#[derive(Clone, Copy)]
struct Metric<'a> {
    /// An index into [`PathNode::stats`].
    index: usize,
    name: &'a str,
    description: &'a str,
    unit: &'a str,
    /// How many of the run's units make one `unit`.
    scale: u64,
}

impl<'a> Metric<'a> {
    fn new(index: usize, (name, unit): (&'a str, &str), options: &TimemoryOptions) -> Self {
        let description = match name {
            "wall_clock" => "Real-clock timer (i.e. wall-clock timer)",
            "thread_cpu_clock" | "cpu_clock" => "CPU time of the calling thread",
            "cpu_util" => "CPU time of the calling thread, in percent of the elapsed time",
            "user_clock" => "CPU time of the calling thread in user mode",
            "system_clock" => "CPU time of the calling thread in the kernel",
            "page_rss" => "Growth of the resident set size",
            "virtual_memory" => "Growth of the address space",
            "peak_rss" => "Growth of the peak resident set size",
            "page_faults" => "Page faults of the calling thread",
            "trip_count" => "Number of calls, or of samples",
            "sampling_wall_clock" => "Elapsed time that the samples stand for",
            "sampling_cpu_clock" => "CPU time that the samples stand for",
            "sampling_percent" => "Share of the frames in a thread's samples",
            _ => name,
        };
        let (unit, scale) = match unit {
            "ns" => options.time_unit,
            "B" => options.memory_unit,
            "%" => ("%", options::PERCENT),
            _ => ("", 1),
        };
        Self {
            index,
            name,
            description,
            unit,
            scale,
        }
    }
}

/// The call paths of a run with their statistics, ready to be written as JSON or text.
pub struct TimemoryProfile<'a> {
    run: &'a Run,
    paths: ThreadPaths,
    options: TimemoryOptions,
    metrics: Vec<Metric<'a>>,
    /// Each thread's number in its process, where the main thread's is zero.
    numbers: Vec<usize>,
    /// The largest number of threads in any process.
    thread_count: usize,
}

impl<'a> TimemoryProfile<'a> {
    /// The profile of the regions and GPU events that pass `filter`. Its metrics are `wall_clock`,
    /// the others that the run has, and those that follow from them.
    pub fn of_regions(
        run: &'a Run,
        filter: &ExportFilter,
        options: TimemoryOptions,
    ) -> Result<Self> {
        let paths = ThreadPaths::without(&filter.hidden_names, run, TimeRange::ALL, &mut |_| ())?;
        let paths = gpu_rows::add(paths, run, filter)?;
        let mut profile = Self::of_paths(run, options.merged(&paths, run), options);
        profile.derive(("trip_count", ""), |node| {
            PathStatistics::leaf(Statistics::of_equal(node.calls, 1.0))
        });
        if let Some(cpu) = profile
            .metrics
            .iter()
            .position(|metric| metric.name == "thread_cpu_clock")
        {
            profile.derive(("cpu_clock", "ns"), |node| node.stats[cpu]);
            profile.derive(("cpu_util", "%"), |node| {
                let share = |cpu: Statistics, wall: Statistics| {
                    let share = cpu.total as f64 / wall.total.max(1) as f64;
                    Statistics::of_equal(1, share * (100 * options::PERCENT) as f64)
                };
                let (cpu, wall) = (node.stats[cpu], node.stats[0]);
                PathStatistics {
                    inclusive: share(cpu.inclusive, wall.inclusive),
                    exclusive: share(cpu.exclusive, wall.exclusive),
                }
            });
        }
        Ok(profile)
    }

    /// Adds a metric, by its name and unit. `figures` works out its statistics for each row.
    fn derive(&mut self, metric: (&'a str, &str), figures: impl Fn(&PathNode) -> PathStatistics) {
        for node in &mut self.paths.nodes {
            node.stats.push(figures(node));
        }
        self.metrics
            .push(Metric::new(self.metrics.len(), metric, &self.options));
    }

    /// The profile of traced call paths, with the metrics that the run has measured.
    pub(crate) fn of_paths(run: &'a Run, paths: ThreadPaths, options: TimemoryOptions) -> Self {
        let others = run
            .region_metrics
            .iter()
            .map(|metric| (&*metric.name, &*metric.unit));
        Self::new(
            run,
            paths,
            options,
            [("wall_clock", "ns")].into_iter().chain(others),
        )
    }

    /// `metrics` are names and units, in the order of the nodes' figures.
    fn new(
        run: &'a Run,
        paths: ThreadPaths,
        options: TimemoryOptions,
        metrics: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut thread_counts = vec![1; run.processes.len()];
        let number = |thread: &kymo_store::Thread| {
            let count = &mut thread_counts[thread.process.index()];
            let is_first = options.merges_threads || run.is_main(thread);
            if is_first {
                0
            } else {
                std::mem::replace(count, *count + 1)
            }
        };
        let numbers = run.threads.iter().map(number).collect();
        let metrics = (0..)
            .zip(metrics)
            .map(|(index, metric)| Metric::new(index, metric, &options))
            .collect();
        let thread_count = thread_counts.into_iter().max().unwrap_or(1);
        Self {
            run,
            paths,
            options,
            metrics,
            numbers,
            thread_count,
        }
    }

    /// The names of the profile's metrics, such as `wall_clock`.
    pub fn metric_names(&self) -> Vec<&'a str> {
        self.metrics.iter().map(|metric| metric.name).collect()
    }

    /// The metric of the name `only`, or all of them.
    fn chosen(&self, only: Option<&str>) -> impl Iterator<Item = &Metric<'a>> {
        self.metrics
            .iter()
            .filter(move |metric| only.is_none_or(|name| metric.name == name))
    }

    fn ranks(&self) -> usize {
        self.paths.roots.len()
    }

    fn name(&self, name: Option<NameId>) -> &'a str {
        name.map_or("[other]", |name| self.run.text(name))
    }

    /// The label of a flat row, such as `|0>>>   |_name`.
    fn prefix(&self, rank: usize, node: &PathNode, depth: usize) -> String {
        let padded =
            |number: usize, count: usize| format!("|{number:00$}", (count - 1).to_string().len());
        let ranks = self.ranks();
        let rank = if ranks > 1 {
            padded(rank, ranks)
        } else {
            String::new()
        };
        let indent = depth
            .checked_sub(1)
            .map(|levels| "  ".repeat(levels) + "|_")
            .unwrap_or_default();
        let thread = match self.options.merges_threads {
            true => String::new(),
            false => padded(self.numbers[node.thread.index()], self.thread_count),
        };
        format!("{rank}{thread}>>> {indent}{}", self.name(node.name))
    }
}
