//! Numbers locations and call paths, and tells the run of each new one.

use kymo_store::{LocationId, PathId, Stack};
use rustc_hash::FxHashMap;

use super::modules::{Module, ModuleKind};
use super::naming::{Origin, Request};
use crate::news::News;

const MAX_PATHS: usize = 900_000;
const MAX_LOCATIONS: usize = 900_000;

/// A frame that stands for something other than code.
#[derive(Clone, Copy)]
pub enum Marker {
    /// The root of a stack whose outer frames are missing.
    Truncated,
    /// The frames that are left out once there are too many paths.
    Other,
    Agent,
    /// Work of the kernel that belongs to no code of the program, as during `exec`.
    Kernel,
    Unknown,
}

const MARKERS: [&str; 5] = ["[truncated]", "[other]", "[kymo]", "[kernel]", "[unknown]"];

#[derive(Default)]
pub struct Paths {
    /// By module and address. Markers are in module zero.
    locations: FxHashMap<(u32, u64), LocationId>,
    paths: FxHashMap<Stack, PathId>,
    is_folded: bool,
    /// What is yet to be posted. Events go here too, as they must follow their definitions.
    pub news: Vec<News>,
    pub unnamed: Vec<Request>,
}

impl Paths {
    pub fn marker(&mut self, marker: Marker) -> LocationId {
        let next = self.locations.len() as LocationId;
        *self.locations.entry((0, marker as u64)).or_insert_with(|| {
            self.news.push(News::Location(MARKERS[marker as usize].into(), 0));
            next
        })
    }

    pub fn location(&mut self, module: &Module, address: u64) -> LocationId {
        if let Some(id) = self.locations.get(&(module.id, address)) {
            return *id;
        }
        if self.locations.len() >= MAX_LOCATIONS {
            return self.fold();
        }
        let location = self.locations.len() as LocationId;
        self.locations.insert((module.id, address), location);
        self.news.push(News::Location(module.name.clone(), address));
        let origin = match &module.kind {
            ModuleKind::Jit(pid) => Origin::Jit(*pid),
            ModuleKind::Unreadable(cause) => Origin::Unreadable(module.name.clone(), cause.clone()),
            _ => Origin::Binary(module.code.clone()),
        };
        self.unnamed.push(Request { location, origin, address });
        location
    }

    fn fold(&mut self) -> LocationId {
        if !std::mem::replace(&mut self.is_folded, true) {
            self.news.push(News::Gap(format!(
                "After {MAX_PATHS} distinct call paths or addresses, the new parts of sampled stacks \
                 are folded into [other]. Lower --frequency, or record a shorter run"
            )));
        }
        self.marker(Marker::Other)
    }

    /// `callers` come outermost first.
    pub fn stack(&mut self, callers: impl Iterator<Item = LocationId>, leaf: LocationId) -> Stack {
        let mut path = None;
        for caller in callers {
            let stack = Stack { callers: path, leaf: caller };
            if let Some(known) = self.paths.get(&stack) {
                path = Some(*known);
            } else if self.paths.len() < MAX_PATHS {
                path = Some(self.path(stack));
            } else {
                let other = self.fold();
                return Stack { callers: Some(self.path(Stack { leaf: other, ..stack })), leaf };
            }
        }
        Stack { callers: path, leaf }
    }

    fn path(&mut self, stack: Stack) -> PathId {
        let next = self.paths.len() as PathId;
        *self.paths.entry(stack).or_insert_with(|| {
            self.news.push(News::Path(stack));
            next
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_cap_a_stack_keeps_its_leaf_and_its_known_callers() {
        let mut paths = Paths::default();
        (1..MAX_PATHS as u32).for_each(|it| _ = paths.stack([7, it].into_iter(), 5));
        let folded = [1, 2].map(|it| paths.stack([7, 9, it, 3].into_iter(), 5));
        let other = Stack { callers: Some(9), leaf: paths.marker(Marker::Other) };
        assert_eq!(folded, [Stack { callers: Some(paths.paths[&other]), leaf: 5 }; 2]);
        assert_eq!(paths.news.iter().filter(|it| matches!(it, News::Gap(_))).count(), 1);
    }
}
