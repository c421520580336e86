//! The call trees of a run (a stored recording), as data for the flame graphs of the HTML report.

use kymo_analysis::{CallTree, Compensated, Summary};
use kymo_store::{Category, Run};
use serde::Serialize;

use super::names::shortened;

/// How many of a tree's heaviest frames are kept.
const MAX_FRAMES: usize = 3000;

/// One flame graph.
#[derive(Serialize)]
pub struct Flame<'a> {
    title: &'static str,
    /// The unit of the weights: `ns`, or none for a number of events.
    unit: &'static str,
    /// The frames, each caller before its callees.
    frames: Vec<Frame<'a>>,
}

/// A frame's depth, its weight and its name. The page reads it as an array, which keeps the page small.
#[derive(Serialize)]
struct Frame<'a>(u32, u64, &'a str);

/// The flame graphs of the trees that are not empty.
pub fn flames<'a>(run: &'a Run, summary: &Summary) -> Vec<Flame<'a>> {
    let mut flames = Vec::new();
    let mut add = |title, unit, tree: &CallTree| {
        if tree.nodes.len() > 1 {
            flames.push(Flame {
                title,
                unit,
                frames: frames(tree, run),
            });
        }
    };
    add(
        "On CPU",
        if run.sampling.is_clock { "ns" } else { "" },
        &summary.profile.on_cpu,
    );
    let mut regions = summary.calls.tree.nodes.iter().filter_map(|node| node.name);
    if regions.any(|name| run.names[name.index()].category != Category::Process) {
        let title = if run.probe_costs().is_empty() {
            "Regions"
        } else {
            "Regions, without the probes' cost"
        };
        add(title, "ns", &Compensated::of(run, summary).tree(summary));
    }
    add("Off CPU", "ns", &summary.profile.off_cpu);
    add("GPU by range", "ns", &summary.launches.by_range);
    add("GPU by launch stack", "ns", &summary.launches.by_stack);
    add("While the GPU waits", "ns", &summary.gpu_usage.host_work);
    flames
}

fn frames<'a>(tree: &CallTree, run: &'a Run) -> Vec<Frame<'a>> {
    let mut weights = Vec::from_iter(tree.nodes[1..].iter().map(|node| node.total));
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let heaviest_left_out = weights.get(MAX_FRAMES).copied().unwrap_or(0);
    let children = tree.children();
    let outermost = children[CallTree::ROOT as usize].iter();
    let whole = outermost
        .map(|id| tree.node(*id).total)
        .fold(0, u64::saturating_add);

    let mut frames = Vec::new();
    let mut pending = vec![(0, CallTree::ROOT)];
    while let Some((depth, id)) = pending.pop() {
        let node = tree.node(id);
        frames.push(if id == CallTree::ROOT {
            Frame(0, whole, "all")
        } else {
            Frame(depth, node.total, shortened(node.text(run)))
        });
        for &child in children[id as usize].iter().rev() {
            if tree.node(child).total > heaviest_left_out {
                pending.push((depth + 1, child));
            }
        }
    }
    frames
}
