//! Numbers locations and call paths, and tells the run of each new one.

use std::sync::Arc;

use indexmap::IndexSet;
use kymo_store::{LocationId, PathId, Stack};
use kymo_symbols::SourceFrame;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::SamplerEvent;
use crate::python::{PythonLocations, PythonStack};
use crate::stacks::jit::Jit;
use crate::stacks::modules::{Module, ModuleKind};
use crate::stacks::symbolizer::{Origin, Request};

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
    /// Time in the kernel that has no stack: during `exec`, or all of it for an unprivileged user.
    Kernel,
    Unknown,
    /// Below Python frames that may be of another moment, or in the place of frames that were not read.
    Unconfirmed,
    /// The root of a stack whose outer frames were read after the sample, and may have changed.
    CompletedLater,
    /// CPU time that gave no sample, for another reason than being the kernel's.
    NotSampled,
}

impl Marker {
    fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::Other => "[other]",
            Self::Agent => "[kymo]",
            Self::Kernel => "[kernel]",
            Self::Unknown => "[unknown]",
            Self::Unconfirmed => "[unconfirmed]",
            Self::CompletedLater => "[completed later]",
            Self::NotSampled => "[not sampled]",
        }
    }
}

/// The module of all Python code.
const SCRIPTS: u32 = u32::MAX;

/// A Python function.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Script {
    function: String,
    file: String,
    first_line: u32,
}

#[derive(Default)]
pub struct Paths {
    /// By module and address. Markers are in module zero.
    locations: FxHashMap<(u32, u64), LocationId>,
    location_count: usize,
    paths: FxHashMap<Stack, PathId>,
    /// The locations in generated code, by module.
    jits: FxHashMap<u32, Jit>,
    scripts: IndexSet<Script>,
    unknown_pythons: FxHashSet<Arc<str>>,
    is_folded: bool,
    /// What is yet to be posted. Events go here too, as they must follow their definitions.
    pub news: Vec<SamplerEvent>,
    pub unnamed: Vec<Request>,
}

impl Paths {
    fn add_location(&mut self, module: Arc<str>, address: u64) -> LocationId {
        self.news.push(SamplerEvent::Location(module, address));
        self.location_count += 1;
        LocationId::from_index(self.location_count - 1)
    }

    pub fn marker(&mut self, marker: Marker) -> LocationId {
        let key = (0, marker as u64);
        if let Some(location) = self.locations.get(&key) {
            return *location;
        }
        let location = self.add_location(marker.name().into(), 0);
        self.locations.insert(key, location);
        location
    }

    pub fn location(&mut self, module: &Module, address: u64) -> LocationId {
        let origin = match &module.kind {
            ModuleKind::Jit(pid) => return self.jit_location(module, *pid, address),
            _ if let Some(location) = self.locations.get(&(module.id, address)) => {
                return *location;
            }
            _ if self.location_count >= MAX_LOCATIONS => return self.fold(),
            ModuleKind::Unreadable(cause) => Origin::Unreadable(module.name.clone(), cause.clone()),
            _ => Origin::Binary(module.code.clone()),
        };
        let location = self.add_location(module.name.clone(), address);
        self.locations.insert((module.id, address), location);
        self.unnamed.push(Request {
            location,
            origin,
            address,
        });
        location
    }

    fn jit_location(&mut self, module: &Module, pid: u32, address: u64) -> LocationId {
        let jit = self.jits.entry(module.id).or_insert_with(|| Jit::new(pid));
        if let Some(location) = jit.location(address, &mut self.news) {
            return location;
        }
        if self.location_count >= MAX_LOCATIONS {
            return self.fold();
        }
        let location = self.add_location(module.name.clone(), address);
        if let Some(jit) = self.jits.get_mut(&module.id) {
            jit.add_location(address, location, &mut self.news);
        }
        location
    }

    /// The samples that follow are newer than the maps of generated code.
    pub fn outdate_jit_maps(&mut self) {
        self.jits
            .values_mut()
            .for_each(|jit| jit.is_current = false);
    }

    /// Names generated code that its map has come to list. `is_last` gives up on the rest.
    pub fn name_generated_code(&mut self, is_last: bool) {
        self.jits
            .values_mut()
            .for_each(|jit| jit.name_late(is_last, &mut self.news));
    }

    /// Names the generated code of a process image that has ended. Says whether some had no map.
    pub fn end_generated_code(&mut self, pid: u32) -> bool {
        let mut lacks_map = false;
        for (_, mut jit) in self.jits.extract_if(|_, jit| jit.pid == pid) {
            jit.name_late(true, &mut self.news);
            lacks_map |= !jit.has_map();
        }
        lacks_map
    }

    /// The locations of Python frames.
    pub fn python(&mut self, stack: &PythonStack) -> PythonLocations {
        let mut evaluations: Vec<Vec<LocationId>> = Vec::new();
        for frame in stack.frames.iter().rev() {
            let location = match &frame.code {
                Some(code) if code.first_line == 0 => None,
                Some(code) => {
                    let add = || self.script(&code.function, &code.file, code.first_line);
                    let script = *code.script.get_or_init(add);
                    Some(self.script_line(script, code.line(frame.offset)))
                }
                None => Some(self.marker(Marker::Unknown)),
            };
            match evaluations.last_mut().filter(|_| !frame.is_entry) {
                Some(evaluation) => evaluation.extend(location),
                None => evaluations.push(Vec::from_iter(location)),
            }
        }
        PythonLocations {
            evaluations,
            is_whole: stack.is_whole,
            doubt: None,
        }
    }

    /// The number of a Python function.
    fn script(&mut self, function: &str, file: &str, first_line: u32) -> u32 {
        let key = Script {
            function: function.into(),
            file: file.into(),
            first_line,
        };
        match self.scripts.len() < MAX_LOCATIONS {
            true => self.scripts.insert_full(key).0 as u32,
            false => self.scripts.get_index_of(&key).unwrap_or(MAX_LOCATIONS) as u32,
        }
    }

    fn script_line(&mut self, script: u32, line: u32) -> LocationId {
        let key = (SCRIPTS, u64::from(script) << 32 | u64::from(line));
        if let Some(id) = self.locations.get(&key) {
            return *id;
        }
        let has_room = self.location_count < MAX_LOCATIONS;
        let Some(Script {
            function,
            file,
            first_line,
        }) = self
            .scripts
            .get_index(script as usize)
            .filter(|_| has_room)
            .cloned()
        else {
            return self.fold();
        };
        let location = self.add_location(file.as_str().into(), line.into());
        self.locations.insert(key, location);
        let (declared_file, file) = (Some(file.clone()), Some(file));
        let frame = SourceFrame {
            function,
            file,
            line,
            declared_file,
            first_line,
        };
        self.news.push(SamplerEvent::PythonFrame(location, frame));
        location
    }

    pub fn cannot_read_python(&mut self, path: &Arc<str>) {
        if self.unknown_pythons.insert(path.clone()) {
            self.news.push(SamplerEvent::Gap(format!(
                "Stacks in {path} show its native frames, and no Python ones. Use CPython 3.9 to 3.15"
            )));
        }
    }

    fn fold(&mut self) -> LocationId {
        if !std::mem::replace(&mut self.is_folded, true) {
            self.news.push(SamplerEvent::Gap(format!(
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
            let stack = Stack {
                callers: path,
                leaf: caller,
            };
            if let Some(known) = self.paths.get(&stack) {
                path = Some(*known);
            } else if self.paths.len() < MAX_PATHS {
                path = Some(self.path(stack));
            } else {
                let other = self.fold();
                return Stack {
                    callers: Some(self.path(Stack {
                        leaf: other,
                        ..stack
                    })),
                    leaf,
                };
            }
        }
        Stack {
            callers: path,
            leaf,
        }
    }

    fn path(&mut self, stack: Stack) -> PathId {
        let next = PathId::from_index(self.paths.len());
        *self.paths.entry(stack).or_insert_with(|| {
            self.news.push(SamplerEvent::Path(stack));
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
        (1..MAX_PATHS as u32)
            .for_each(|it| _ = paths.stack([7, it].map(LocationId).into_iter(), LocationId(5)));
        let folded =
            [1, 2].map(|it| paths.stack([7, 9, it, 3].map(LocationId).into_iter(), LocationId(5)));
        let other = Stack {
            callers: Some(PathId(9)),
            leaf: paths.marker(Marker::Other),
        };
        assert_eq!(
            folded,
            [Stack {
                callers: Some(paths.paths[&other]),
                leaf: LocationId(5)
            }; 2]
        );
        assert_eq!(
            paths
                .news
                .iter()
                .filter(|it| matches!(it, SamplerEvent::Gap(_)))
                .count(),
            1
        );
    }
}
