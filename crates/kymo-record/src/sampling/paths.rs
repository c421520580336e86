//! Numbers locations and call paths, and tells the run of each new one.

use std::sync::Arc;

use indexmap::IndexSet;
use kymo_store::{LocationId, PathId, Stack};
use kymo_symbols::SourceFrame;
use rustc_hash::{FxHashMap, FxHashSet};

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
    /// Below Python frames that were read after their thread had left the call that was sampled.
    Unconfirmed,
}

const MARKERS: [&str; 6] =
    ["[truncated]", "[other]", "[kymo]", "[kernel]", "[unknown]", "[unconfirmed]"];
/// The module of all Python code.
const SCRIPTS: u32 = u32::MAX;

#[derive(Default)]
pub struct Paths {
    /// By module and address. Markers are in module zero.
    locations: FxHashMap<(u32, u64), LocationId>,
    paths: FxHashMap<Stack, PathId>,
    /// The names and files of Python functions.
    scripts: IndexSet<(String, String)>,
    unknown_pythons: FxHashSet<Arc<str>>,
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

    /// The number of a Python function.
    pub fn script(&mut self, function: String, file: String) -> u32 {
        let key = (function, file);
        match self.scripts.len() < MAX_LOCATIONS {
            true => self.scripts.insert_full(key).0 as u32,
            false => self.scripts.get_index_of(&key).unwrap_or(MAX_LOCATIONS) as u32,
        }
    }

    pub fn script_line(&mut self, script: u32, line: u32) -> LocationId {
        let key = (SCRIPTS, u64::from(script) << 32 | u64::from(line));
        if let Some(id) = self.locations.get(&key) {
            return *id;
        }
        let has_room = self.locations.len() < MAX_LOCATIONS;
        let Some((function, file)) =
            self.scripts.get_index(script as usize).filter(|_| has_room).cloned()
        else {
            return self.fold();
        };
        let location = self.locations.len() as LocationId;
        self.locations.insert(key, location);
        self.news.push(News::Location(file.as_str().into(), line.into()));
        let frame = SourceFrame { function, file: Some(file), line, ..SourceFrame::default() };
        self.news.push(News::PythonFrame(location, frame));
        location
    }

    pub fn cannot_read_python(&mut self, path: &Arc<str>) {
        if self.unknown_pythons.insert(path.clone()) {
            self.news.push(News::Gap(format!(
                "Stacks in {path} show its native frames, and no Python ones. Use CPython 3.9 to 3.14 with the GIL"
            )));
        }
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
