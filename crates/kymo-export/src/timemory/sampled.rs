//! Samples as profiles. Each frame of a sample is a lap of its row.

use kymo_analysis::{MAX_PATHS, PathStatistics, Statistics};
use kymo_store::*;

use super::shape::{Growing, PERCENT};
use super::{TimemoryOptions, TimemoryProfile};
use crate::ExportFilter;

const METRICS: [(&str, &str); 3] = [
    ("sampling_wall_clock", "ns"),
    ("sampling_cpu_clock", "ns"),
    ("trip_count", ""),
];

impl<'a> TimemoryProfile<'a> {
    /// Of the samples and waits that pass `sieve`: the call trees, and then the flat `sampling_percent`.
    pub fn of_samples(
        run: &'a Run,
        sieve: &ExportFilter,
        shape: TimemoryOptions,
    ) -> Result<[Self; 2]> {
        let mut sifted = sieve.around(Builder {
            run,
            tree: Growing::new(run.processes.len()),
        });
        run.observe(Window::ALL, &mut sifted, &mut |_| ())?;
        let trees = Self::new(
            run,
            shape.merged(&sifted.inner.tree.paths, run),
            shape,
            METRICS,
        );

        let shape = TimemoryOptions {
            is_flat: true,
            ..shape
        };
        let (mut flat, mut frames) = (shape.merged(&trees.paths, run), vec![0; run.threads.len()]);
        flat.nodes
            .iter()
            .for_each(|it| frames[it.thread.index()] += it.calls);
        for node in &mut flat.nodes {
            let lap = (100 * PERCENT) as f64 / frames[node.thread.index()] as f64;
            node.stats = vec![PathStatistics::leaf(Statistics::of_equal(node.calls, lap))];
        }
        Ok([
            trees,
            Self::new(run, flat, shape, [("sampling_percent", "%")]),
        ])
    }
}

struct Builder<'a> {
    run: &'a Run,
    tree: Growing,
}

impl Builder<'_> {
    /// Frames that are too deep or too many count for their callers.
    fn add(&mut self, thread: ThreadId, stack: Stack, values: [u64; 3]) {
        let rank = self.run.threads[thread.index()].process.index();
        let names = Vec::from_iter(self.run.stacks.frames_of(stack).map(|it| it.function));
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
            for (
                PathStatistics {
                    inclusive,
                    exclusive,
                },
                value,
            ) in node.stats.iter_mut().zip(values)
            {
                inclusive.add(value);
                exclusive.add(if height == 0 { value } else { 0 });
            }
        }
    }
}

impl Observer for Builder<'_> {
    fn sample(&mut self, it: &Sample) {
        let time = if self.run.sampling.is_clock {
            it.weight
        } else {
            0
        };
        self.add(it.thread, it.stack, [time, time, 1]);
    }

    fn span(&mut self, it: &Span) {
        if let Some(stack) = it.stack {
            self.add(it.thread, stack, [it.end.0 - it.start.0, 0, 1]);
        }
    }
}
