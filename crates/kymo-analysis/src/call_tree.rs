//! The call paths of all threads, merged by name.

use kymo_store::NameId;
use rustc_hash::FxHashMap;

/// Paths beyond this many fold into `[other]`.
pub const MAX_PATHS: usize = 200_000;

/// An index into [`CallTree::nodes`].
pub type NodeId = u32;

/// One call path. A function that calls itself directly stays in its node.
#[derive(Default)]
pub struct Node {
    /// `None` for the root and for `[other]`.
    pub name: Option<NameId>,
    /// The root is its own parent.
    pub parent: NodeId,
    /// How often the path was entered.
    pub calls: u64,
    /// The time in it, and in what it called.
    pub total_ns: u64,
    /// The time in it alone.
    pub self_ns: u64,
}

/// A tree of call paths.
pub struct CallTree {
    /// The root comes first, and a parent before its children.
    pub nodes: Vec<Node>,
    children: FxHashMap<(NodeId, Option<NameId>), NodeId>,
}

impl CallTree {
    /// The node above every thread's outermost regions.
    pub const ROOT: NodeId = 0;

    pub(crate) fn new() -> Self {
        Self { nodes: vec![Node::default()], children: FxHashMap::default() }
    }

    /// Whether some paths were folded into `[other]`.
    pub fn is_folded(&self) -> bool {
        self.nodes[1..].iter().any(|node| node.name.is_none())
    }

    /// The children of each node, the longest first.
    pub fn children(&self) -> Vec<Vec<NodeId>> {
        let mut order: Vec<_> = (1..self.nodes.len() as NodeId).collect();
        order.sort_by_key(|id| std::cmp::Reverse(self.nodes[*id as usize].total_ns));
        let mut children = vec![Vec::new(); self.nodes.len()];
        order.into_iter().for_each(|id| children[self.nodes[id as usize].parent as usize].push(id));
        children
    }

    #[inline]
    pub(crate) fn child(&mut self, parent: NodeId, name: NameId) -> NodeId {
        if parent != Self::ROOT && self.nodes[parent as usize].name.is_none_or(|it| it == name) {
            return parent;
        }
        if let Some(child) = self.children.get(&(parent, Some(name))) {
            return *child;
        }
        let name = Some(name).filter(|_| self.nodes.len() <= MAX_PATHS);
        *self.children.entry((parent, name)).or_insert_with(|| {
            self.nodes.push(Node { name, parent, ..Node::default() });
            self.nodes.len() as NodeId - 1
        })
    }
}
