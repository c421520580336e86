//! Builds timemory profiles from samples and waits. Each frame of a sample counts as one call in
//! the row of its call path.

use kymo_analysis::{MAX_PATHS, PathStatistics, Statistics};
use kymo_store::{Observer, Result, Run, Sample, Stack, StateSpan, ThreadId, TimeRange};

use super::options::PERCENT;
use super::tree_builder::TreeBuilder;
use super::{TimemoryOptions, TimemoryProfile};
use crate::ExportFilter;

const METRICS: [(&str, &str); 3] = [
    ("sampling_wall_clock", "ns"),
    ("sampling_cpu_clock", "ns"),
    ("trip_count", ""),
];

impl<'a> TimemoryProfile<'a> {
    /// Two profiles of the samples and waits that pass `filter`: the call trees, and a flat one
    /// with the metric `sampling_percent`.
    pub fn of_samples(
        run: &'a Run,
        filter: &ExportFilter,
        options: TimemoryOptions,
    ) -> Result<[Self; 2]> {
        let mut filtered = filter.around(Builder {
            run,
            tree: TreeBuilder::new(run.processes.len()),
        });
        run.observe(TimeRange::ALL, &mut filtered, &mut |_| ())?;
        let trees = Self::new(
            run,
            options.merged(&filtered.inner.tree.paths, run),
            options,
            METRICS,
        );

        let options = TimemoryOptions {
            is_flat: true,
            ..options
        };
        let (mut flat, mut frames) = (
            options.merged(&trees.paths, run),
            vec![0; run.threads.len()],
        );
        for node in &flat.nodes {
            frames[node.thread.index()] += node.calls;
        }
        for node in &mut flat.nodes {
            let lap = (100 * PERCENT) as f64 / frames[node.thread.index()] as f64;
            node.stats = vec![PathStatistics::leaf(Statistics::of_equal(node.calls, lap))];
        }
        Ok([
            trees,
            Self::new(run, flat, options, [("sampling_percent", "%")]),
        ])
    }
}

/// Adds each sample and wait to the tree of call paths.
struct Builder<'a> {
    run: &'a Run,
    tree: TreeBuilder,
}

impl Builder<'_> {
    /// Adds a stack with its value for each of the [`METRICS`]. Frames that are too deep or too
    /// many count for their callers.
    fn add(&mut self, thread: ThreadId, stack: Stack, values: [u64; 3]) {
        let rank = self.run.threads[thread.index()].process.index();
        let names = Vec::from_iter(self.run.stacks.frames_of(stack).map(|frame| frame.function));
        let mut path = Vec::new();
        for name in names
            .into_iter()
            .rev()
            .take(kymo_analysis::ThreadPaths::MAX_DEPTH)
        {
            let parent = path.last().copied();
            if self.tree.paths.nodes.len() >= MAX_PATHS
                && !self.tree.has(rank, thread, parent, name)
            {
                break;
            }
            path.push(
                self.tree
                    .node(rank, thread, parent, Some(name), METRICS.len()),
            );
        }
        for (height, id) in path.into_iter().rev().enumerate() {
            let node = &mut self.tree.paths.nodes[id];
            node.calls += 1;
            for (statistics, value) in node.stats.iter_mut().zip(values) {
                statistics.inclusive.add(value);
                statistics
                    .exclusive
                    .add(if height == 0 { value } else { 0 });
            }
        }
    }
}

impl Observer for Builder<'_> {
    fn sample(&mut self, sample: &Sample) {
        let time = if self.run.sampling.is_clock {
            sample.weight
        } else {
            0
        };
        self.add(sample.thread, sample.stack, [time, time, 1]);
    }

    fn span(&mut self, span: &StateSpan) {
        if let Some(stack) = span.stack {
            self.add(span.thread, stack, [span.end.0 - span.start.0, 0, 1]);
        }
    }
}
