//! Which of Python's functions are traced.

use kymo_config::PythonChoice;
use kymo_store::NameId;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Python {
    choice: Option<PythonChoice>,
    /// The names that a budget may give up, and whether it has.
    pub(crate) retired: FxHashMap<NameId, bool>,
    has_run: bool,
    has_chosen: bool,
}

impl Python {
    pub fn new(choice: Option<PythonChoice>) -> Self {
        Self {
            choice,
            ..Self::default()
        }
    }

    /// The name of a function that has been called, unless its calls are not wanted.
    pub fn admit(&mut self, name: &str, path: &str, id: impl FnOnce() -> NameId) -> Option<NameId> {
        self.has_run = true;
        let Some(choice) = &self.choice else {
            return Some(id());
        };
        let is_trigger = choice.triggers.iter().any(|it| it.matches_function(name));
        let id = (is_trigger || choice.includes(name, path)).then(id)?;
        self.has_chosen = true;
        (is_trigger || !*self.retired.entry(id).or_default()).then_some(id)
    }

    pub fn gap(&self) -> Option<&'static str> {
        self.choice.as_ref().filter(|_| !self.has_chosen).map(|_| match self.has_run {
            true => "No Python function that ran matches the selection. Patterns see qualified names, \
                     such as Model.forward, and the names of files",
            false => "--python traced no calls, as no known CPython ran while the recording was on. Check the command",
        })
    }
}
