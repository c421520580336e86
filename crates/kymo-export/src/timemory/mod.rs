//! timemory's profiles, as rocprofiler-systems writes them: a row for each thread and call path.

mod filling;
pub(crate) mod gpu_rows;
mod json;
mod sampled;
mod shape;
mod text;

use kymo_analysis::{PathNode, PathStatistics, Statistics, ThreadPaths};
use kymo_store::{NameId, Result, Run, Window};
pub use shape::TimemoryOptions;

use crate::ExportFilter;

/// How one metric is called and shown.
#[derive(Clone, Copy)]
struct Metric<'a> {
    /// An index into [`PathNode::stats`].
    index: usize,
    name: &'a str,
    description: &'a str,
    unit: &'a str,
    /// How many of the run's units make one of those.
    scale: u64,
}

impl<'a> Metric<'a> {
    fn new(index: usize, (name, unit): (&'a str, &str), shape: &TimemoryOptions) -> Self {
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
            "ns" => shape.time_unit,
            "B" => shape.memory_unit,
            "%" => ("%", shape::PERCENT),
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

/// A run's paths, with its processes as ranks.
pub struct TimemoryProfile<'a> {
    run: &'a Run,
    paths: ThreadPaths,
    shape: TimemoryOptions,
    metrics: Vec<Metric<'a>>,
    /// Each thread's number in its process, where the main thread's is zero.
    numbers: Vec<usize>,
    /// The most of any process.
    thread_count: usize,
}

impl<'a> TimemoryProfile<'a> {
    /// Of the regions and GPU events that pass `sieve`: `wall_clock`, the run's other metrics, and those that follow from them.
    pub fn of_regions(run: &'a Run, sieve: &ExportFilter, shape: TimemoryOptions) -> Result<Self> {
        let paths = ThreadPaths::without(&sieve.hidden_names, run, Window::ALL, &mut |_| ())?;
        let paths = gpu_rows::add(paths, run, sieve)?;
        let mut it = Self::of_paths(run, shape.merged(&paths, run), shape);
        it.derive(("trip_count", ""), |node| {
            PathStatistics::leaf(Statistics::of_equal(node.calls, 1.0))
        });
        if let Some(cpu) = it
            .metrics
            .iter()
            .position(|it| it.name == "thread_cpu_clock")
        {
            it.derive(("cpu_clock", "ns"), |node| node.stats[cpu]);
            it.derive(("cpu_util", "%"), |node| {
                let share = |cpu: Statistics, wall: Statistics| {
                    let share = cpu.total as f64 / wall.total.max(1) as f64;
                    Statistics::of_equal(1, share * (100 * shape::PERCENT) as f64)
                };
                let (cpu, wall) = (node.stats[cpu], node.stats[0]);
                PathStatistics {
                    inclusive: share(cpu.inclusive, wall.inclusive),
                    exclusive: share(cpu.exclusive, wall.exclusive),
                }
            });
        }
        Ok(it)
    }

    /// Adds a metric, by its name and unit.
    fn derive(&mut self, metric: (&'a str, &str), figures: impl Fn(&PathNode) -> PathStatistics) {
        self.paths
            .nodes
            .iter_mut()
            .for_each(|node| node.stats.push(figures(node)));
        self.metrics
            .push(Metric::new(self.metrics.len(), metric, &self.shape));
    }

    pub(crate) fn of_paths(run: &'a Run, paths: ThreadPaths, shape: TimemoryOptions) -> Self {
        let others = run.region_metrics.iter().map(|it| (&*it.name, &*it.unit));
        Self::new(
            run,
            paths,
            shape,
            [("wall_clock", "ns")].into_iter().chain(others),
        )
    }

    /// `metrics` are names and units, in the order of the nodes' figures.
    fn new(
        run: &'a Run,
        paths: ThreadPaths,
        shape: TimemoryOptions,
        metrics: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut thread_counts = vec![1; run.processes.len()];
        let number = |thread: &kymo_store::Thread| {
            let count = &mut thread_counts[thread.process.index()];
            let is_first = shape.merges_threads || run.is_main(thread);
            if is_first {
                0
            } else {
                std::mem::replace(count, *count + 1)
            }
        };
        let numbers = run.threads.iter().map(number).collect();
        let metrics = (0..)
            .zip(metrics)
            .map(|(index, it)| Metric::new(index, it, &shape))
            .collect();
        let thread_count = thread_counts.into_iter().max().unwrap_or(1);
        Self {
            run,
            paths,
            shape,
            metrics,
            numbers,
            thread_count,
        }
    }

    /// Such as `wall_clock`.
    pub fn metric_names(&self) -> Vec<&'a str> {
        self.metrics.iter().map(|it| it.name).collect()
    }

    fn chosen(&self, only: Option<&str>) -> impl Iterator<Item = &Metric<'a>> {
        self.metrics
            .iter()
            .filter(move |it| only.is_none_or(|name| it.name == name))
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
            .map(|it| "  ".repeat(it) + "|_")
            .unwrap_or_default();
        let thread = match self.shape.merges_threads {
            true => String::new(),
            false => padded(self.numbers[node.thread.index()], self.thread_count),
        };
        format!("{rank}{thread}>>> {indent}{}", self.name(node.name))
    }
}
