//! timemory's profiles, as rocprofiler-systems writes them: a row for each thread and call path.

mod filling;
pub mod json;
pub mod text;

use kymo_analysis::{PathNode, ThreadPaths};
use kymo_store::{NameId, Run};

/// How one metric is called and shown.
struct Metric<'a> {
    /// An index into [`PathNode::stats`].
    index: usize,
    name: &'a str,
    description: &'a str,
    unit: &'a str,
    /// How many of the run's units make one of those.
    scale: u64,
}

fn metrics(run: &Run) -> impl Iterator<Item = Metric<'_>> {
    let others = run.region_metrics.iter().map(|it| (&*it.name, &*it.unit));
    [("wall_clock", "ns")].into_iter().chain(others).enumerate().map(|(index, (name, unit))| {
        let description = match name {
            "wall_clock" => "Real-clock timer (i.e. wall-clock timer)",
            "thread_cpu_clock" => "CPU time of the calling thread",
            "peak_rss" => "Growth of the peak resident set size",
            "page_faults" => "Page faults of the calling thread",
            _ => name,
        };
        let (unit, scale) = match unit {
            "ns" => ("sec", 1_000_000_000),
            "B" => ("MB", 1_000_000),
            _ => ("", 1),
        };
        Metric { index, name, description, unit, scale }
    })
}

/// A run's paths, with its processes as ranks.
pub struct Profile<'a> {
    run: &'a Run,
    paths: ThreadPaths,
    /// Each thread's number in its process, where the main thread's is zero.
    numbers: Vec<usize>,
    /// The most of any process.
    thread_count: usize,
}

impl<'a> Profile<'a> {
    pub fn new(run: &'a Run, paths: ThreadPaths) -> Self {
        let mut thread_counts = vec![1; run.processes.len()];
        let number = |thread: &kymo_store::Thread| {
            let count = &mut thread_counts[thread.process as usize];
            if run.is_main(thread) { 0 } else { std::mem::replace(count, *count + 1) }
        };
        let numbers = run.threads.iter().map(number).collect();
        Self { run, paths, numbers, thread_count: thread_counts.into_iter().max().unwrap_or(1) }
    }

    fn name(&self, name: Option<NameId>) -> &str {
        name.map_or("[other]", |name| self.run.text(name))
    }

    /// The label of a flat row, such as `|0>>>   |_name`.
    fn prefix(&self, rank: usize, node: &PathNode, depth: usize) -> String {
        let padded =
            |number: usize, count: usize| format!("|{number:00$}", (count - 1).to_string().len());
        let ranks = self.run.processes.len();
        let rank = if ranks > 1 { padded(rank, ranks) } else { String::new() };
        let indent = depth.checked_sub(1).map(|it| "  ".repeat(it) + "|_").unwrap_or_default();
        let thread = padded(self.numbers[node.thread as usize], self.thread_count);
        format!("{rank}{thread}>>> {indent}{}", self.name(node.name))
    }
}
