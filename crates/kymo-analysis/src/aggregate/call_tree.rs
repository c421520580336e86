//! The call paths of all threads, merged by name.

use kymo_store::{NameId, Run};
use rustc_hash::FxHashMap;

/// In a summary, paths beyond this many fold into `[other]`.
pub const MAX_PATHS: usize = 200_000;

/// What is shown for the paths that are folded.
const OTHER: &str = "[other]";

/// An index into [`CallTree::nodes`].
pub type NodeId = u32;

/// One call path. Among regions, a function that calls itself directly stays in its node.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Node {
    /// `None` for the root and for `[other]`.
    pub name: Option<NameId>,
    /// The root is its own parent.
    pub parent: NodeId,
    /// How often the path was entered, or how many stacks pass through it.
    pub calls: u64,
    /// Among regions, how many of those calls came from this node itself.
    pub(crate) nested_calls: u64,
    /// How many stacks end in it.
    pub own_calls: u64,
    /// The time or the weight in it, and in what it called.
    pub total: u64,
    /// That in it alone.
    pub own: u64,
    /// Whether its name is also further up the path.
    pub(crate) is_recursive: bool,
}

impl Node {
    /// Its name.
    pub fn text<'a>(&self, run: &'a Run) -> &'a str {
        text(self.name, run)
    }
}

fn text(name: Option<NameId>, run: &Run) -> &str {
    name.map_or(OTHER, |name| run.text(name))
}

/// A tree of call paths.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct CallTree {
    /// The root comes first, and a parent before its children.
    pub nodes: Vec<Node>,
    #[serde(skip)]
    children: FxHashMap<(NodeId, Option<NameId>), NodeId>,
    max_paths: usize,
}

impl CallTree {
    /// The node above every thread's outermost regions.
    pub const ROOT: NodeId = 0;

    pub(crate) fn new(max_paths: usize) -> Self {
        Self {
            nodes: vec![Node::default()],
            children: FxHashMap::default(),
            max_paths,
        }
    }

    pub(crate) fn names_outwards(&self, id: NodeId) -> impl Iterator<Item = Option<NameId>> {
        let ids = std::iter::successors(Some(id), |id| Some(self.nodes[*id as usize].parent));
        ids.take_while(|id| *id != Self::ROOT)
            .map(|id| self.nodes[id as usize].name)
    }

    /// The names that lead to a node, the outermost first.
    pub fn path<'a>(&self, id: NodeId, run: &'a Run) -> Vec<&'a str> {
        let mut names: Vec<_> = self
            .names_outwards(id)
            .map(|name| text(name, run))
            .collect();
        names.reverse();
        names
    }

    /// The names that lead to a node, outermost first, without the labels that tell namesakes apart.
    pub fn plain_path<'a>(&self, id: NodeId, run: &'a Run) -> Vec<&'a str> {
        let plain = |name: Option<NameId>| name.map_or(OTHER, |name| run.plain(name));
        let mut names: Vec<_> = self.names_outwards(id).map(plain).collect();
        names.reverse();
        names
    }

    /// In a tree of stacks, it has the totals.
    pub fn root(&self) -> &Node {
        &self.nodes[Self::ROOT as usize]
    }

    /// The innermost node that has over half of the total, unless that is the root.
    pub fn innermost_majority(&self) -> Option<NodeId> {
        let id = self
            .nodes
            .iter()
            .rposition(|it| it.total > self.root().total / 2)? as NodeId;
        (id != Self::ROOT).then_some(id)
    }

    /// Whether some paths were folded into `[other]`.
    pub fn is_folded(&self) -> bool {
        self.nodes[1..].iter().any(|node| node.name.is_none())
    }

    /// The children of each node, the longest first.
    pub fn children(&self) -> Vec<Vec<NodeId>> {
        let mut order: Vec<_> = (1..self.nodes.len() as NodeId).collect();
        order.sort_by_key(|id| std::cmp::Reverse(self.nodes[*id as usize].total));
        let mut children = vec![Vec::new(); self.nodes.len()];
        order
            .into_iter()
            .for_each(|id| children[self.nodes[id as usize].parent as usize].push(id));
        children
    }

    /// The node for `name` under `parent`, unless the tree is full.
    #[inline(always)]
    pub(crate) fn child(&mut self, parent: NodeId, name: NameId) -> Option<NodeId> {
        self.children
            .get(&(parent, Some(name)))
            .copied()
            .or_else(|| (self.nodes.len() <= self.max_paths).then(|| self.add(parent, Some(name))))
    }

    /// The `[other]` under `parent`.
    pub(crate) fn other(&mut self, parent: NodeId) -> NodeId {
        self.children
            .get(&(parent, None))
            .copied()
            .unwrap_or_else(|| self.add(parent, None))
    }

    #[cold]
    fn add(&mut self, parent: NodeId, name: Option<NameId>) -> NodeId {
        let (id, is_recursive) = (
            self.nodes.len() as NodeId,
            name.is_some_and(|it| self.is_on_path(parent, it)),
        );
        self.nodes.push(Node {
            name,
            parent,
            is_recursive,
            ..Node::default()
        });
        self.children.insert((parent, name), id);
        id
    }

    fn is_on_path(&self, id: NodeId, name: NameId) -> bool {
        self.names_outwards(id).any(|it| it == Some(name))
    }

    /// Adds another run's tree, given this run's id for each of its names.
    pub(crate) fn absorb(&mut self, other: Self, names: &[NameId]) {
        let mut ids: Vec<NodeId> = Vec::new();
        for node in other.nodes {
            let parent = ids.get(node.parent as usize).copied();
            let id = parent.map_or(Self::ROOT, |parent| match node.name {
                Some(name) => self.child_or_other(parent, names[name.index()]),
                None => self.other(parent),
            });
            let own = &mut self.nodes[id as usize];
            // What folds into one node is counted where it enters that.
            if parent != Some(id) {
                own.nested_calls += node.nested_calls;
                (own.calls, own.total) =
                    (own.calls + node.calls, own.total.saturating_add(node.total));
            }
            (own.own_calls, own.own) = (
                own.own_calls + node.own_calls,
                own.own.saturating_add(node.own),
            );
            ids.push(id);
        }
    }

    /// Derives each node's own time from the totals.
    pub(crate) fn finish(&mut self) {
        for id in 1..self.nodes.len() {
            let Node { parent, total, .. } = self.nodes[id];
            self.nodes[id].own = total;
            let parent = &mut self.nodes[parent as usize];
            parent.own = parent.own.saturating_sub(total);
        }
    }
}
