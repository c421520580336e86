//! Function tracing: which modules are patched, their plans, and the names behind probe ids.

mod exchange;
mod modules;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use kymo_store::{Category, NameId, PartWriter};
use modules::Modules;

use regex::Regex;

use crate::sampling::Hints;

pub const UNNAMED: NameId = NameId::MAX;

/// The functions to trace.
#[derive(Clone)]
pub struct Selection {
    /// Matched against demangled names. `None` selects all.
    pub functions: Option<Regex>,
    /// Matched against the paths of shared libraries. The executable is always included.
    pub libraries: Vec<Regex>,
}

/// The storing thread's side of function tracing.
pub struct Functions {
    modules: Arc<Modules>,
    /// By probe id. A function is demangled and defined when it first runs.
    names: Vec<NameId>,
}

impl Functions {
    pub fn new(selection: Option<Selection>) -> Self {
        Self { modules: Arc::new(Modules::new(selection)), names: Vec::new() }
    }

    /// Patches the process at the other end of `socket`, on a thread of its own.
    pub fn patch(&self, socket: UnixStream, pid: u32, hints: Hints) {
        if self.modules.selection.is_none() {
            return;
        }
        let modules = self.modules.clone();
        let work = move || exchange::serve(socket, pid, &modules, &hints);
        if let Err(error) = std::thread::Builder::new().spawn(work) {
            self.modules
                .gap(format!("A process ran untraced, as no thread could plan for it: {error}"));
        }
    }

    /// By probe id.
    pub fn known_names(&self) -> &[NameId] {
        &self.names
    }

    pub fn name(&mut self, id: u32, part: &mut PartWriter) -> NameId {
        match self.names.get(id as usize) {
            Some(&name) if name != UNNAMED => name,
            _ => self.define(id, part),
        }
    }

    #[cold]
    fn define(&mut self, id: u32, part: &mut PartWriter) -> NameId {
        // Only a program that overwrites its ring can give an id that has no function.
        let Some(text) = self.modules.function_name(id) else {
            return part.name(Category::Host, "[unknown]");
        };
        self.names.resize(self.names.len().max(id as usize + 1), UNNAMED);
        self.names[id as usize] = part.name(Category::Host, &text);
        self.names[id as usize]
    }

    /// Stores what the planning threads have learned.
    pub fn store_news(&self, part: &mut PartWriter) {
        let (modules, gaps) = self.modules.take_news();
        modules.into_iter().for_each(|module| part.module(module));
        gaps.into_iter().for_each(|gap| part.gap(gap));
    }

    pub fn finish(&self, part: &mut PartWriter) {
        self.modules.note_empty_selections();
        self.store_news(part);
    }
}
