//! Tells whether a folded region lies inside another region of its name.
//!
//! A region is a traced call. It is *folded* if the call tree was full, so that it has no node of
//! its own. Its time still goes to the total of its name, but only if it is the outermost of that
//! name, as recursion counts once. Most calls of a large program are folded, so none may cost a walk
//! up its whole path.

use kymo_store::NameId;

use super::call_tree::{CallTree, NodeId};

/// A set of the names that are open on one thread: those of its open folded regions, and those on
/// the path under which it last began to fold.
#[derive(Default)]
pub struct OpenNames {
    /// A bit for each name.
    bits: Vec<u64>,
    /// The path whose names are in the set.
    path: NodeId,
}

impl OpenNames {
    /// Replaces the names of the last path with those of `path`, with a step for each node in which
    /// the two differ. Call it while no folded region is open.
    pub fn move_to(&mut self, tree: &CallTree, path: NodeId) {
        let mut left = std::mem::replace(&mut self.path, path);
        let mut common = path;
        // A parent has a lower id than its children, so raising the higher one leads to the fork.
        while left != common {
            if left > common {
                let node = tree.node(left);
                if let Some(name) = node.name
                    && !node.is_recursive
                {
                    self.exit_outermost(name);
                }
                left = node.parent;
            } else {
                common = tree.node(common).parent;
            }
        }
        let mut entered = path;
        while entered != common {
            let node = tree.node(entered);
            if let Some(name) = node.name {
                self.enter(name);
            }
            entered = node.parent;
        }
    }

    /// Marks `name` as open. Returns whether it was not, which makes its region the outermost.
    pub fn enter(&mut self, name: NameId) -> bool {
        let (word, bit) = position(name);
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        let is_outermost = self.bits[word] & bit == 0;
        self.bits[word] |= bit;
        is_outermost
    }

    /// Marks `name` as closed, when its outermost region ends.
    pub fn exit_outermost(&mut self, name: NameId) {
        let (word, bit) = position(name);
        self.bits[word] &= !bit;
    }
}

/// The index of the word that has the bit of `name`, and the mask of that bit.
fn position(name: NameId) -> (usize, u64) {
    (name.index() / 64, 1 << (name.index() % 64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_to_another_path_closes_only_the_names_that_it_leaves() {
        let [main, old, new] = [0, 70, 2].map(NameId);
        let mut tree = CallTree::new(10);
        let fork = tree.child(CallTree::ROOT, main).unwrap();
        let under_old = tree.child(fork, old).unwrap();
        let main_again = tree.child(under_old, main).unwrap();
        let under_new = tree.child(fork, new).unwrap();

        let mut open = OpenNames::default();
        open.move_to(&tree, main_again);
        open.move_to(&tree, under_new);
        assert_eq!(
            [main, old, new].map(|name| open.enter(name)),
            [false, true, false]
        );
    }
}
