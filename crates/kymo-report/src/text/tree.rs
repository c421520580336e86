//! Shows the heaviest paths of a call tree as the indented rows of a table.
//!
//! A *chain* is a series of calls each of which passes nearly all its weight on to the next, as the layers of a
//! framework do. The middle of a long chain is left out.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use kymo_analysis::{CallTree, Node, NodeId};
use kymo_store::Run;

use crate::table::Table;

/// No further path is chosen once this many rows are.
const MAX_ROWS: usize = 40;
/// A node with less than one part in this many of the whole weight is left out.
const SMALLEST_PART: u64 = 100;
/// A node is a link of a chain if it keeps at most one part in this many from its heaviest child.
const KEPT_PART: u64 = 200;
/// How many rows are shown at each end of a long chain.
const CHAIN_ROWS: usize = 6;
/// Deeper levels than this start from the left again.
const MAX_INDENT: usize = 24;

/// The middle of a chain, which one line stands for.
struct Elision {
    levels: usize,
    /// The node that is shown after it.
    next: NodeId,
}

/// The nodes of a tree that get a row.
struct Excerpt<'a> {
    tree: &'a CallTree,
    /// The children of each node, the heaviest first.
    children: Vec<Vec<NodeId>>,
    shown: BTreeSet<NodeId>,
    /// The elisions, by the node that is shown before each.
    elisions: BTreeMap<NodeId, Elision>,
}

impl<'a> Excerpt<'a> {
    /// Chooses nodes from the heaviest down, each after its parent.
    fn of(tree: &'a CallTree) -> Self {
        let mut excerpt = Self {
            tree,
            children: tree.children(),
            shown: BTreeSet::new(),
            elisions: BTreeMap::new(),
        };
        let min_weight = tree.root().total / SMALLEST_PART;
        let mut candidates = BinaryHeap::from([(u64::MAX, CallTree::ROOT)]);
        while excerpt.shown.len() <= MAX_ROWS
            && let Some((_, id)) = candidates.pop()
        {
            let last_shown = excerpt.show(id);
            for &child in &excerpt.children[last_shown as usize] {
                let weight = tree.node(child).total;
                if weight >= min_weight {
                    candidates.push((weight, child));
                }
            }
        }
        excerpt
    }

    /// Shows a node. If a long chain starts there, this also shows its first rows and the node after its
    /// middle. Returns the last node that it has shown.
    fn show(&mut self, id: NodeId) -> NodeId {
        self.shown.insert(id);
        let chain = self.chain_from(id);
        let levels = chain.len().saturating_sub(2 * CHAIN_ROWS);
        // The line for an elision must stand for more than one level to be of use.
        if id == CallTree::ROOT || levels <= 1 {
            return id;
        }
        let next = chain[CHAIN_ROWS + levels];
        self.shown.extend(&chain[..CHAIN_ROWS]);
        self.shown.insert(next);
        self.elisions
            .insert(chain[CHAIN_ROWS - 1], Elision { levels, next });
        next
    }

    fn chain_from(&self, first: NodeId) -> Vec<NodeId> {
        let next_link = |id: &NodeId| {
            let (weight, child) = (
                self.tree.node(*id).total,
                *self.children[*id as usize].first()?,
            );
            (self.tree.node(child).total >= weight - weight / KEPT_PART).then_some(child)
        };
        std::iter::successors(Some(first), next_link).collect()
    }
}

/// Fills `table` with the heaviest paths of `tree`, and renders it. `figures` gives the cells of a node's row.
pub fn tree<const N: usize>(
    mut table: Table<N>,
    tree: &CallTree,
    run: &Run,
    figures: impl Fn(NodeId, &Node) -> [String; N],
) -> String {
    let excerpt = Excerpt::of(tree);
    let indent = |depth: usize| "  ".repeat(depth % MAX_INDENT);
    let mut pending = vec![(CallTree::ROOT, 0)];
    while let Some((id, depth)) = pending.pop() {
        if id != CallTree::ROOT {
            let node = tree.node(id);
            table.row(figures(id, node), &(indent(depth - 1) + node.text(run)));
        }
        if let Some(Elision { levels, next }) = excerpt.elisions.get(&id) {
            table.note(&format!("{}… {levels} levels", indent(depth)));
            pending.push((*next, depth + 1));
        }
        for child in excerpt.children[id as usize].iter().rev() {
            if excerpt.shown.contains(child) {
                pending.push((*child, depth + 1));
            }
        }
    }
    table.more(tree.nodes.len() - excerpt.shown.len());
    table.render()
}
