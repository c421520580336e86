//! Estimates what traced calls would have taken without the probes that measured them.
//!
//! The agent (Kymo's library in the profiled process) measures the cost of tracing an empty function.
//! One part of that cost lies *inside* the call, between its two timestamps. The other lies *around*
//! them, and so in the caller's time.
//!
//! That measurement takes a moment at the start, with warm caches. Where many samples have landed in
//! the probes, they show the cost amid the real program, and the measurement is scaled to them.

use kymo_store::{Category, NameId, ProbeCost, Run};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::call_tree::CallTree;
use crate::stacks::activity::AGENT_MARKER;

/// With this many samples in the probes, chance changes their time by 1/√200, or about 7%.
const MIN_SAMPLES: u64 = 200;
/// Caches and a machine's drift do not explain a greater factor. The samples must then be of
/// something else, or of only some threads.
const MAX_CORRECTION: f64 = 2.0;
const PS_PER_NS: u64 = 1000;

/// The times of a call path or of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    /// The time with that of the callees.
    pub total_ns: u64,
    /// The time without that of the callees.
    pub self_ns: u64,
}

/// A summary's traced times, as they would be without probes.
pub struct Compensated {
    /// What is taken out for each call, for each kind of probe.
    pub costs: Vec<ProbeCost>,
    /// The times of each node of the summary's call tree.
    pub paths: Vec<Times>,
    /// The times of each [`NameId`].
    pub regions: Vec<Times>,
}

impl Compensated {
    /// Takes the probes' cost out of `summary`. Where `run` does not have it, times stay as measured.
    pub fn of(run: &Run, summary: &Summary) -> Self {
        let mut costs = run.probe_costs();
        if let [cost] = &mut costs[..]
            && let Some(factor) = sampled_correction(cost, run, summary)
        {
            cost.inside_ps = (cost.inside_ps as f64 * factor) as u64;
            cost.around_ps = (cost.around_ps as f64 * factor) as u64;
        }
        let cost_of = |name: Option<NameId>| {
            let mut all = costs.iter().copied();
            match name {
                Some(name) => all.find(|cost| cost.category == run.names[name.index()].category),
                // The calls under `[other]` count as the cheaper kind, as theirs is not known.
                None => all.min_by_key(ProbeCost::whole_ps),
            }
        };
        let paths = compensate_paths(&summary.calls.tree, cost_of);
        let regions = compensate_names(summary, &paths, cost_of);
        Self {
            costs,
            paths,
            regions,
        }
    }

    /// The summary's call tree, with these times in place of the measured ones.
    pub fn tree(&self, summary: &Summary) -> CallTree {
        let mut tree = summary.calls.tree.clone();
        for (node, times) in tree.nodes.iter_mut().zip(&self.paths) {
            node.total = times.total_ns;
            node.own = times.self_ns;
        }
        tree
    }
}

/// The time that was sampled in the agent, divided by the time that `cost` predicts for all calls.
/// `None` if those samples are few, or could be of anything but these probes.
fn sampled_correction(cost: &ProbeCost, run: &Run, summary: &Summary) -> Option<f64> {
    let mut calls = 0.0;
    for (name, totals) in run.names.iter().zip(&summary.calls.by_name) {
        match name.category {
            Category::Host => calls += totals.calls as f64,
            Category::Process => {}
            // The agent has also spent time on wrapped calls, Python or a GPU.
            _ if totals.calls > 0 => return None,
            _ => {}
        }
    }
    let mut functions = summary.profile.functions().into_iter();
    let in_agent = functions
        .find(|row| run.text(row.function) == AGENT_MARKER)?
        .own;
    let factor = PS_PER_NS as f64 * in_agent.weight as f64 / (calls * cost.whole_ps() as f64);
    let is_sound = run.sampling.is_clock && in_agent.count >= MIN_SAMPLES;
    (is_sound && (1.0 / MAX_CORRECTION..=MAX_CORRECTION).contains(&factor)).then_some(factor)
}

/// The compensated times of each node. A node never has less than its children together.
///
/// A node's measured total holds the inside part of its own calls, and both parts of every call
/// below it. Its direct recursive calls share the node, and count as calls below it.
fn compensate_paths(
    tree: &CallTree,
    cost_of: impl Fn(Option<NameId>) -> Option<ProbeCost>,
) -> Vec<Times> {
    let mut paths = vec![Times::default(); tree.nodes.len()];
    let mut probes_below_ps = vec![0u64; tree.nodes.len()];
    let mut children_ns = vec![0u64; tree.nodes.len()];
    // Children come after their parents, so this goes from the leaves up.
    for (id, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        let (inside_ps, around_ps) =
            cost_of(node.name).map_or((0, 0), |cost| (cost.inside_ps, cost.around_ps));
        let nested_calls = node.nested_calls.min(node.calls);
        let within_ps = probes_below_ps[id]
            .saturating_add(inside_ps.saturating_mul(node.calls))
            .saturating_add(around_ps.saturating_mul(nested_calls));
        let total_ns = node
            .total
            .saturating_sub(within_ps / PS_PER_NS)
            .max(children_ns[id]);
        paths[id] = Times {
            total_ns,
            self_ns: total_ns - children_ns[id],
        };

        let parent = node.parent as usize;
        let in_parent_ps =
            within_ps.saturating_add(around_ps.saturating_mul(node.calls - nested_calls));
        probes_below_ps[parent] = probes_below_ps[parent].saturating_add(in_parent_ps);
        children_ns[parent] = children_ns[parent].saturating_add(total_ns);
    }
    paths
}

/// The compensated times of each name: its measured ones, less what each of its `paths` has lost.
fn compensate_names(
    summary: &Summary,
    paths: &[Times],
    cost_of: impl Fn(Option<NameId>) -> Option<ProbeCost>,
) -> Vec<Times> {
    let mut names = Vec::new();
    let mut folded_calls = Vec::new();
    for totals in &summary.calls.by_name {
        names.push(Times {
            total_ns: totals.total_ns,
            self_ns: totals.self_ns,
        });
        folded_calls.push(totals.calls);
    }
    for (node, path) in summary.calls.tree.nodes.iter().zip(paths) {
        let Some(index) = node.name.map(NameId::index) else {
            continue;
        };
        let times = &mut names[index];
        times.self_ns = times
            .self_ns
            .saturating_add(path.self_ns)
            .saturating_sub(node.own);
        if !node.is_recursive {
            let probes_ns = node.total.saturating_sub(path.total_ns);
            times.total_ns = times.total_ns.saturating_sub(probes_ns);
        }
        folded_calls[index] = folded_calls[index].saturating_sub(node.calls);
    }
    // Of a call that has no path of its own, only the part inside it is known.
    for (name, (times, calls)) in NameId::enumerate(names.iter_mut().zip(folded_calls)) {
        if let Some(cost) = cost_of(Some(name)) {
            let inside_ns = cost.inside_ps.saturating_mul(calls) / PS_PER_NS;
            times.self_ns = times.self_ns.saturating_sub(inside_ns);
            times.total_ns = times.total_ns.saturating_sub(inside_ns);
        }
    }
    names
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
        let paths = compensate_paths(&tree, |_| Some(cost));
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
