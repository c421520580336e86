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
    /// Whether its name is also further up the path.
    pub(crate) is_recursive: bool,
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

    /// The node for `name` under `parent`, unless the tree is full.
    #[inline(always)]
    pub(crate) fn child(&mut self, parent: NodeId, name: NameId) -> Option<NodeId> {
        self.children
            .get(&(parent, Some(name)))
            .copied()
            .or_else(|| (self.nodes.len() <= MAX_PATHS).then(|| self.add(parent, Some(name))))
    }

    /// The `[other]` under `parent`.
    pub(crate) fn other(&mut self, parent: NodeId) -> NodeId {
        self.children.get(&(parent, None)).copied().unwrap_or_else(|| self.add(parent, None))
    }

    #[cold]
    fn add(&mut self, parent: NodeId, name: Option<NameId>) -> NodeId {
        let (id, is_recursive) =
            (self.nodes.len() as NodeId, name.is_some_and(|it| self.is_on_path(parent, it)));
        self.nodes.push(Node { name, parent, is_recursive, ..Node::default() });
        self.children.insert((parent, name), id);
        id
    }

    pub(crate) fn is_on_path(&self, mut id: NodeId, name: NameId) -> bool {
        while id != Self::ROOT && self.nodes[id as usize].name != Some(name) {
            id = self.nodes[id as usize].parent;
        }
        id != Self::ROOT
    }

    /// Derives each node's own time from the totals.
    pub(crate) fn finish(&mut self) {
        for id in 1..self.nodes.len() {
            let Node { parent, total_ns, .. } = self.nodes[id];
            self.nodes[id].self_ns = total_ns;
            let parent = &mut self.nodes[parent as usize];
            parent.self_ns = parent.self_ns.saturating_sub(total_ns);
        }
    }
}
