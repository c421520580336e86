//! Tells whether a region that has no path of its own in the call tree is inside another of its name.
//!
//! Most calls of a large program are of that kind, so none may cost a walk up its whole path.

use kymo_store::NameId;

use crate::{CallTree, NodeId};

/// The names of a thread's open folded regions, and those on the path to where the last one folded.
#[derive(Default)]
pub struct OpenNames {
    /// A bit for each name.
    bits: Vec<u64>,
    path: NodeId,
}

impl OpenNames {
    /// Call it while no folded region is open. It takes a step for each node in which the paths differ.
    pub fn move_to(&mut self, tree: &CallTree, path: NodeId) {
        let (mut left, mut common) = (std::mem::replace(&mut self.path, path), path);
        // A parent has a lower id than its children.
        while left != common {
            if left > common {
                let node = &tree.nodes[left as usize];
                if let (Some(name), false) = (node.name, node.is_recursive) {
                    self.exit_outermost(name);
                }
                left = node.parent;
            } else {
                common = tree.nodes[common as usize].parent;
            }
        }
        let mut entered = path;
        while entered != common {
            let node = &tree.nodes[entered as usize];
            node.name.into_iter().for_each(|it| _ = self.enter(it));
            entered = node.parent;
        }
    }

    /// Says whether it is the outermost of its name.
    pub fn enter(&mut self, name: NameId) -> bool {
        let (word, bit) = (name.index() / 64, 1 << (name.0 % 64));
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        let is_outermost = self.bits[word] & bit == 0;
        self.bits[word] |= bit;
        is_outermost
    }

    pub fn exit_outermost(&mut self, name: NameId) {
        self.bits[name.index() / 64] &= !(1 << (name.0 % 64));
    }
}
