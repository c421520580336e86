//! A call tree as indented rows.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use kymo_analysis::{CallTree, Node, NodeId};
use kymo_store::Run;

use super::table::Table;

const TREE_ROWS: usize = 40;
/// Less than one part in this many is left out of a tree of stacks.
const SMALLEST_SHARE: u64 = 100;
/// What is shown at each end of a long chain.
const CHAIN_ROWS: usize = 6;
/// Deeper levels start from the left again.
const MAX_INDENT: usize = 24;

/// Fills `table` with the heaviest paths of `tree`, and renders it.
pub fn tree<const N: usize>(
    mut table: Table<N>,
    tree: &CallTree,
    run: &Run,
    figures: impl Fn(NodeId, &Node) -> [String; N],
) -> String {
    let children = tree.children();
    let node = |id: NodeId| &tree.nodes[id as usize];
    // Of a chain of calls that only pass their weight on, the middle is left out.
    let passes_on = |id: NodeId| {
        children[id as usize]
            .first()
            .is_some_and(|child| node(*child).total >= node(id).total - node(id).total / 200)
    };
    let chain_end = |id| {
        std::iter::successors(Some(id), |id| {
            children[*id as usize]
                .first()
                .copied()
                .filter(|_| passes_on(*id))
        })
    };
    let skip = |id| {
        chain_end(id)
            .count()
            .checked_sub(2 * CHAIN_ROWS)
            .filter(|it| *it > 1)
    };

    // Heaviest first, and a parent before its children.
    let (mut shown, mut skips) = (BTreeSet::new(), BTreeMap::new());
    let mut frontier = BinaryHeap::from([(u64::MAX, CallTree::ROOT)]);
    while let Some((_, mut id)) = frontier.pop().filter(|_| shown.len() <= TREE_ROWS) {
        shown.insert(id);
        if let Some(levels) = skip(id).filter(|_| id != CallTree::ROOT) {
            let chain: Vec<_> = chain_end(id).collect();
            shown.extend(&chain[..CHAIN_ROWS]);
            skips.insert(chain[CHAIN_ROWS - 1], (levels, chain[CHAIN_ROWS + levels]));
            id = chain[CHAIN_ROWS + levels];
            shown.insert(id);
        }
        let below = children[id as usize]
            .iter()
            .map(|child| (node(*child).total, *child));
        frontier.extend(below.filter(|(total, _)| *total >= tree.root().total / SMALLEST_SHARE));
    }

    let mut pending = vec![(CallTree::ROOT, 0)];
    while let Some((id, depth)) = pending.pop() {
        let indent = |depth: usize| "  ".repeat(depth % MAX_INDENT);
        if id != CallTree::ROOT {
            table.row(
                figures(id, node(id)),
                &(indent(depth - 1) + node(id).text(run)),
            );
        }
        if let Some((levels, next)) = skips.get(&id) {
            table.note(&format!("{}… {levels} levels", indent(depth)));
            pending.push((*next, depth + 1));
        }
        let below = children[id as usize]
            .iter()
            .filter(|child| shown.contains(child));
        pending.extend(below.rev().map(|child| (*child, depth + 1)));
    }
    table.more(tree.nodes.len() - shown.len());
    table.render()
}
