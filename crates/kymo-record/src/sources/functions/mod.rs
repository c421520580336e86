//! Function tracing: which modules are patched, their plans, and the names behind probe ids.

pub(crate) mod budget;
pub(crate) mod coverage;
pub(crate) mod declarations;
pub(crate) mod handshake;
pub(crate) mod installed;
pub(crate) mod module_plan;
pub(crate) mod offline;
pub(crate) mod planner;
pub(crate) mod probe_costs;
pub(crate) mod python;
pub(crate) mod region_metrics;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub use crate::sources::functions::budget::{Account, Budget};
pub use crate::sources::functions::installed::Code;
pub use crate::sources::functions::planner::Modules;

use kymo_config::PythonChoice;
use kymo_store::{Category, NameId, PartWriter};
use rustc_hash::{FxHashMap, FxHashSet};

use kymo_linux::clock::Clock;
use kymo_sampler::Hints;

const UNNAMED: NameId = NameId::MAX;
/// In place of the name of a function that a budget has given up. Real names are below it.
pub const RETIRED: NameId = NameId(u32::MAX - 1);

/// The storing thread's side of function tracing.
pub struct Functions {
    pub modules: Arc<Modules>,
    /// By probe id. A function is demangled and defined when it first runs.
    names: Vec<NameId>,
    /// The other way round. A binary that is planned twice has two ids for each name.
    ids: FxHashMap<NameId, Vec<u32>>,
    retired: FxHashSet<NameId>,
    tallies: crate::sources::functions::coverage::Tallies,
    pub declarations: crate::sources::functions::declarations::Declarations,
    pub probe_costs: crate::sources::functions::probe_costs::ProbeCosts,
    pub python: crate::sources::functions::python::Python,
}

impl Functions {
    pub fn new(modules: Modules, python: Option<PythonChoice>) -> Self {
        let (names, ids, retired, tallies, declarations) = Default::default();
        Self {
            modules: modules.into(),
            names,
            ids,
            retired,
            tallies,
            declarations,
            probe_costs: Default::default(),
            python: crate::sources::functions::python::Python::new(python),
        }
    }

    /// Patches the process at the other end of `socket`, on a thread of its own.
    pub fn patch(&self, socket: UnixStream, pid: u32, hints: Hints) {
        let modules = self.modules.clone();
        let work =
            move || crate::sources::functions::handshake::serve(socket, pid, &modules, &hints);
        if let Err(error) = std::thread::Builder::new().spawn(work) {
            self.modules.gap(format!(
                "A process ran untraced, as no thread could plan for it: {error}"
            ));
        }
    }

    /// By probe id.
    pub fn known_names(&self) -> &[NameId] {
        &self.names
    }

    /// `None` if it is no longer recorded.
    pub fn name(&mut self, id: u32, part: &mut PartWriter) -> Option<NameId> {
        let name = match self.names.get(id as usize) {
            Some(&name) if name != UNNAMED => name,
            _ => self.define(id, part),
        };
        (name != RETIRED).then_some(name)
    }

    #[cold]
    fn define(&mut self, id: u32, part: &mut PartWriter) -> NameId {
        // Only a program that overwrites its ring can give an id that has no function.
        let Some((planned, index)) = self.modules.function(id) else {
            return part.name(Category::Host, "[unknown]");
        };
        let name = crate::sources::functions::declarations::first_name(&planned, index, part);
        self.declarations.request(planned, index, name);
        self.names
            .resize(self.names.len().max(id as usize + 1), UNNAMED);
        self.names[id as usize] = name;
        self.ids.entry(name).or_default().push(id);
        if self.retired.contains(&name) {
            self.retire(name, part);
        }
        self.names[id as usize]
    }

    /// Whether a patched function has run.
    pub fn has_patched(&self) -> bool {
        !self.ids.is_empty()
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// A loop goes only with its function, and a function that opens windows never does.
    fn may_retire(&self, name: NameId) -> bool {
        let may = |id: &u32| {
            self.modules
                .function(*id)
                .is_some_and(|(it, index)| it.may_retire(index))
        };
        self.python.retired.get(&name) == Some(&false)
            || !self.retired.contains(&name)
                && self.ids.get(&name).is_some_and(|ids| ids.iter().all(may))
    }

    /// Gives up the functions of this name and their loops. Returns the names that are new to that.
    fn retire(&mut self, name: NameId, part: &mut PartWriter) -> Vec<NameId> {
        if let Some(is_retired) = self.python.retired.get_mut(&name) {
            *is_retired = true;
            return vec![name];
        }
        let mut names = Vec::new();
        for id in self.ids.get(&name).cloned().unwrap_or_default() {
            let Some((planned, index)) = self.modules.function(id) else {
                continue;
            };
            for id in (id..).take(1 + planned.loops_after(index)) {
                let name = crate::sources::functions::declarations::first_name(
                    &planned,
                    (id - planned.first_id) as usize,
                    part,
                );
                names.extend(self.retired.insert(name).then_some(name));
                self.names
                    .resize(self.names.len().max(id as usize + 1), UNNAMED);
                self.names[id as usize] = RETIRED;
                self.modules.want(|wanted| _ = wanted.retired.insert(id));
            }
        }
        names
    }

    /// The probe ids behind these names.
    pub fn ids_of(&self, names: &FxHashSet<NameId>) -> FxHashSet<u32> {
        names
            .iter()
            .filter_map(|name| self.ids.get(name))
            .flatten()
            .copied()
            .collect()
    }

    /// Stores what the planning threads have learned. Coverage is stored when due, or if `is_urgent`.
    pub fn store_news(&mut self, is_urgent: bool, clock: &mut Clock, part: &mut PartWriter) {
        let news = self.modules.take_news();
        for cost in news.probe_costs {
            self.probe_costs.store(Category::Host, cost, clock, part);
        }
        news.modules
            .into_iter()
            .for_each(|module| part.module(module));
        news.gaps.into_iter().for_each(|gap| part.gap(gap));
        news.covered
            .into_iter()
            .for_each(|covered| self.tallies.add(covered, part));
        self.tallies.store(is_urgent, part);
        self.declarations.store(part);
    }
}
