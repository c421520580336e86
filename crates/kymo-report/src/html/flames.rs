//! A summary's call trees, as flame graphs.

use kymo_analysis::{CallTree, Compensated, Summary};
use kymo_store::{Category, Run};
use serde_json::{Value, json};

use super::names::shortened;

/// Of each tree, the heaviest are kept.
const MOST_FRAMES: usize = 3000;

/// Those that are not empty.
pub fn flames(run: &Run, summary: &Summary) -> Value {
    let is_traced = summary
        .tree
        .nodes
        .iter()
        .filter_map(|it| it.name)
        .any(|it| run.names[it.index()].category != Category::Process);
    let compensated = Compensated::of(run, summary).tree(summary);
    let regions = if run.probe_costs().is_empty() {
        "Regions"
    } else {
        "Regions, without the probes' cost"
    };
    let trees = [
        Some((
            "On CPU",
            if run.sampling.is_clock { "ns" } else { "" },
            &summary.profile.on_cpu,
        )),
        is_traced.then_some((regions, "ns", &compensated)),
        Some(("Off CPU", "ns", &summary.profile.off_cpu)),
        Some(("GPU by range", "ns", &summary.gpu_by_range)),
        Some(("GPU by launch stack", "ns", &summary.gpu_by_stack)),
        Some(("While the GPU waits", "ns", summary.host_work())),
    ];
    let used = trees
        .into_iter()
        .flatten()
        .filter(|it| it.2.nodes.len() > 1);
    used.map(
        |(title, unit, tree)| json!({"title": title, "unit": unit, "frames": frames(tree, run)}),
    )
    .collect()
}

/// The depth, the weight and the name of each, a caller before its callees.
fn frames<'a>(tree: &CallTree, run: &'a Run) -> Vec<(u32, u64, &'a str)> {
    let mut weights = Vec::from_iter(tree.nodes[1..].iter().map(|it| it.total));
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let (least, children) = (
        weights.get(MOST_FRAMES).copied().unwrap_or(0),
        tree.children(),
    );
    let all = children[CallTree::ROOT as usize]
        .iter()
        .map(|it| tree.nodes[*it as usize].total)
        .fold(0, u64::saturating_add);
    let (mut frames, mut coming) = (Vec::new(), vec![(0, CallTree::ROOT)]);
    while let Some((depth, id)) = coming.pop() {
        let node = &tree.nodes[id as usize];
        frames.push(if depth == 0 {
            (0, all, "all")
        } else {
            (depth, node.total, shortened(node.text(run)))
        });
        let heavy = children[id as usize]
            .iter()
            .filter(|it| tree.nodes[**it as usize].total > least);
        coming.extend(heavy.rev().map(|it| (depth + 1, *it)));
    }
    frames
}
