//! [`FunctionNames`] turns *probe ids* into stored names. A probe id is the number that a patched function's
//! records carry.
//!
//! A function is demangled and stored only when it first runs, as most of a large program never does. A
//! function is *retired* once `--budget` has given it up, and its records are then dropped.

use std::sync::Arc;

use kymo_store::{Category, NameId, PartWriter};
use rustc_hash::{FxHashMap, FxHashSet};

use super::declarations::Declarations;
use super::planner::Planner;
use crate::rings::handler::FIRST_PLACEHOLDER;

/// Stands for the name of a function that has been retired.
const RETIRED: NameId = FIRST_PLACEHOLDER;
/// Stands for the name of a function that has not run.
const UNNAMED: NameId = NameId::MAX;

/// The names of the patched functions that have run.
pub struct FunctionNames {
    planner: Arc<Planner>,
    by_probe_id: Vec<NameId>,
    /// The probe ids of each name. A binary that is planned twice has two for each.
    probe_ids: FxHashMap<NameId, Vec<u32>>,
    retired: FxHashSet<NameId>,
    pub(super) declarations: Declarations,
}

impl FunctionNames {
    pub(super) fn new(planner: Arc<Planner>) -> Self {
        Self {
            planner,
            by_probe_id: Vec::new(),
            probe_ids: FxHashMap::default(),
            retired: FxHashSet::default(),
            declarations: Declarations::default(),
        }
    }

    /// The name for each probe id, or a placeholder where [`Self::name`] must be asked.
    #[inline(always)]
    pub fn by_probe_id(&self) -> &[NameId] {
        &self.by_probe_id
    }

    /// The name of a function, which is stored if it is new. A retired function has none.
    pub fn name(&mut self, probe_id: u32, part: &mut PartWriter) -> Option<NameId> {
        let name = match self.by_probe_id.get(probe_id as usize) {
            Some(&name) if name != UNNAMED => name,
            _ => self.define(probe_id, part),
        };
        (name != RETIRED).then_some(name)
    }

    #[cold]
    fn define(&mut self, probe_id: u32, part: &mut PartWriter) -> NameId {
        // Only a program that overwrites its records can give an id that has no function.
        let Some(function) = self.planner.function(probe_id) else {
            return part.name(Category::Host, "[unknown]");
        };
        let name = function.store_name(part);
        self.declarations.request(function, name);
        self.set(probe_id, name);
        self.probe_ids.entry(name).or_default().push(probe_id);
        if self.retired.contains(&name) {
            self.retire(name, part);
        }
        self.by_probe_id[probe_id as usize]
    }

    fn set(&mut self, probe_id: u32, name: NameId) {
        let index = probe_id as usize;
        if self.by_probe_id.len() <= index {
            self.by_probe_id.resize(index + 1, UNNAMED);
        }
        self.by_probe_id[index] = name;
    }

    /// Whether any patched function has run.
    pub fn has_any(&self) -> bool {
        !self.probe_ids.is_empty()
    }

    /// Whether any function has been retired.
    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Whether `name` is that of patched functions which are still traced, and may all be given up.
    pub fn may_retire(&self, name: NameId) -> bool {
        let may_retire = |id: &u32| {
            self.planner
                .function(*id)
                .is_some_and(|function| function.may_retire())
        };
        !self.retired.contains(&name)
            && self
                .probe_ids
                .get(&name)
                .is_some_and(|ids| ids.iter().all(may_retire))
    }

    /// Gives up the functions of this name, and their loops. Returns the names that were traced until now.
    pub fn retire(&mut self, name: NameId, part: &mut PartWriter) -> Vec<NameId> {
        let mut newly_retired = Vec::new();
        for probe_id in self.probe_ids.get(&name).cloned().unwrap_or_default() {
            let Some(function) = self.planner.function(probe_id) else {
                continue;
            };
            for retired in function.with_its_loops() {
                let name = retired.store_name(part);
                if self.retired.insert(name) {
                    newly_retired.push(name);
                }
                self.set(retired.probe_id(), RETIRED);
                self.planner
                    .change_wanted(|wanted| _ = wanted.retired.insert(retired.probe_id()));
            }
        }
        newly_retired
    }

    /// The probe ids behind these names.
    pub(super) fn probe_ids(&self, names: &FxHashSet<NameId>) -> FxHashSet<u32> {
        names
            .iter()
            .filter_map(|name| self.probe_ids.get(name))
            .flatten()
            .copied()
            .collect()
    }
}
