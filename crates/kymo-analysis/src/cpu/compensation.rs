//! Traced times without the cost of the probes that measured them.
//!
//! The agent measures that cost for an empty function. One part of it lies between a region's two
//! timestamps, and the other around them, in the caller's time. The results are estimates.
//!
//! That measurement takes a moment at the start, with warm caches. Where many samples have landed in
//! the probes, they show the cost amid the real program, and the measurement is scaled to them.

use kymo_store::{Category, NameId, ProbeCost, Run};

use crate::{CallTree, Summary};

/// What the sampler calls the frames of the agent and its probes.
pub(crate) const AGENT_MARKER: &str = "[kymo]";
/// With this many samples in the probes, chance changes their time by 7% at most.
const MIN_SAMPLES: u64 = 200;
/// Caches and a machine's drift do not explain a greater factor. The samples must then be of
/// something else, or of only some threads.
const MAX_CORRECTION: f64 = 2.0;

/// The times of a call path or a region.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    /// The time with that of the callees.
    pub total_ns: u64,
    /// The time without that of the callees.
    pub self_ns: u64,
}

/// A summary's traced times, as they would be without probes.
pub struct Compensated {
    /// What is taken out for each call.
    pub costs: Vec<ProbeCost>,
    /// By node of [`Summary::tree`].
    pub paths: Vec<Times>,
    /// By [`NameId`].
    pub regions: Vec<Times>,
}

impl Compensated {
    /// They are the measured times where the run does not have its probes' cost.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let mut costs = run.probe_costs();
        if let [cost] = &mut costs[..]
            && let Some(factor) = sampled_correction(cost, run, summary)
        {
            cost.inside_ps = (cost.inside_ps as f64 * factor) as u64;
            cost.around_ps = (cost.around_ps as f64 * factor) as u64;
        }
        // The folded paths count as the cheaper kind of call, as theirs is not known.
        let cheapest = costs.iter().copied().min_by_key(ProbeCost::whole_ps);
        let cost_of = |name: Option<NameId>| match name {
            Some(name) => {
                let category = run.names[name.index()].category;
                costs.iter().copied().find(|cost| cost.category == category)
            }
            None => cheapest,
        };
        let paths = compensate(&summary.tree, cost_of);

        let measured = summary.totals.iter();
        let mut regions = Vec::from_iter(measured.map(|totals| Times {
            total_ns: totals.total_ns,
            self_ns: totals.self_ns,
        }));
        let mut folded_calls = Vec::from_iter(summary.totals.iter().map(|totals| totals.calls));
        for (node, path) in summary.tree.nodes.iter().zip(&paths) {
            let Some(name) = node.name.map(|name| name.index()) else {
                continue;
            };
            let region = &mut regions[name];
            region.self_ns = region
                .self_ns
                .saturating_add(path.self_ns)
                .saturating_sub(node.own);
            if !node.is_recursive {
                region.total_ns = region
                    .total_ns
                    .saturating_sub(node.total.saturating_sub(path.total_ns));
            }
            folded_calls[name] = folded_calls[name].saturating_sub(node.calls);
        }
        // Of a call that has no path of its own, only the part inside it is known.
        for (name, (region, calls)) in (0..).zip(regions.iter_mut().zip(folded_calls)) {
            let inside = cost_of(Some(NameId(name)))
                .map_or(0, |cost| cost.inside_ps.saturating_mul(calls) / 1000);
            region.self_ns = region.self_ns.saturating_sub(inside);
            region.total_ns = region.total_ns.saturating_sub(inside);
        }
        Self {
            costs,
            paths,
            regions,
        }
    }

    /// The summary's tree of regions, with these times in place of the measured ones.
    pub fn tree(&self, summary: &Summary) -> CallTree {
        let mut tree = summary.tree.clone();
        for (node, times) in tree.nodes.iter_mut().zip(&self.paths) {
            (node.total, node.own) = (times.total_ns, times.self_ns);
        }
        tree
    }
}

/// By what factor the samples in the agent differ from `cost`, if they can only be of those probes.
fn sampled_correction(cost: &ProbeCost, run: &Run, summary: &Summary) -> Option<f64> {
    let mut calls = 0.0;
    for (name, totals) in run
        .names
        .iter()
        .zip(&summary.totals)
        .filter(|(_, totals)| totals.calls > 0)
    {
        match name.category {
            Category::Host => calls += totals.calls as f64,
            Category::Process => {}
            // The agent has also spent time on wrapped calls, Python or a GPU.
            _ => return None,
        }
    }
    let functions = summary.profile.functions();
    let (_, [own, _]) = functions
        .iter()
        .find(|(name, _)| run.text(*name) == AGENT_MARKER)?;
    let factor = 1000.0 * own.weight as f64 / (calls * cost.whole_ps() as f64);
    let is_sound = run.sampling.is_clock && own.samples >= MIN_SAMPLES;
    (is_sound && (1.0 / MAX_CORRECTION..=MAX_CORRECTION).contains(&factor)).then_some(factor)
}

/// The compensated times of each node. A node never has less than its children together.
fn compensate(
    tree: &CallTree,
    cost_of: impl Fn(Option<NameId>) -> Option<ProbeCost>,
) -> Vec<Times> {
    let mut paths = vec![Times::default(); tree.nodes.len()];
    // For each node: the probes' picoseconds below it, and its children's compensated time.
    let mut probes_ps = vec![0u64; tree.nodes.len()];
    let mut children_ns = vec![0u64; tree.nodes.len()];
    // Children come after their parents, so this goes from the leaves up.
    for (id, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        let (inside_ps, around_ps) =
            cost_of(node.name).map_or((0, 0), |cost| (cost.inside_ps, cost.around_ps));
        let nested_calls = node.nested_calls.min(node.calls);
        let within_ps = probes_ps[id]
            .saturating_add(inside_ps.saturating_mul(node.calls))
            .saturating_add(around_ps.saturating_mul(nested_calls));
        let total_ns = node
            .total
            .saturating_sub(within_ps / 1000)
            .max(children_ns[id]);
        paths[id] = Times {
            total_ns,
            self_ns: total_ns - children_ns[id],
        };

        let parent = node.parent as usize;
        let added_ps =
            within_ps.saturating_add(around_ps.saturating_mul(node.calls - nested_calls));
        probes_ps[parent] = probes_ps[parent].saturating_add(added_ps);
        children_ns[parent] = children_ns[parent].saturating_add(total_ns);
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The total and own times along one chain of calls, each given as calls, nested calls and total.
    fn chain(levels: &[[u64; 3]]) -> Vec<[u64; 2]> {
        let (mut tree, mut parent) = (CallTree::new(10), CallTree::ROOT);
        for (name, [calls, nested_calls, total]) in (0..).zip(levels) {
            parent = tree.child(parent, NameId(name)).unwrap();
            let node = &mut tree.nodes[parent as usize];
            (node.calls, node.nested_calls, node.total) = (*calls, *nested_calls, *total);
        }
        let cost = ProbeCost {
            category: Category::Host,
            inside_ps: 6000,
            around_ps: 10_000,
        };
        let paths = compensate(&tree, |_| Some(cost));
        paths[1..]
            .iter()
            .map(|times| [times.total_ns, times.self_ns])
            .collect()
    }

    #[test]
    fn a_caller_loses_what_lies_around_its_callees() {
        // 100 calls of 2 ns, from a function with 500 ns of its own.
        assert_eq!(
            chain(&[[1, 0, 6 + 500 + 1800], [100, 0, 800]]),
            [[700, 500], [200, 200]]
        );
    }

    #[test]
    fn a_recursive_function_loses_both_parts() {
        assert_eq!(
            chain(&[[1, 0, 6 + 50 + 1800], [100, 99, 1790]]),
            [[250, 50], [200, 200]]
        );
    }

    #[test]
    fn what_a_callee_cannot_lose_is_taken_from_its_caller() {
        assert_eq!(
            chain(&[[1, 0, 6 + 300 + 1600], [100, 0, 500]]),
            [[300, 300], [0, 0]]
        );
    }
}
