//! Numbers the frames and stacks that have been seen, so that a sample is stored as two small ids.
//!
//! A *location* is one place in the code: an address in a binary, a line of Python, or a marker
//! such as `[truncated]`. A *path* is a chain of callers, given as a location below a shorter path.
//! Each new one is announced by an event, before the first sample that uses it.

use std::sync::Arc;

use indexmap::IndexSet;
use kymo_store::{Gap, LocationId, PathId, Stack};
use kymo_symbols::SourceFrame;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::SamplerEvent;
use crate::python::{PythonLocations, PythonStack};
use crate::stacks::jit::GeneratedCode;
use crate::stacks::modules::{Module, ModuleKind};
use crate::stacks::symbolizer::{NameRequest, Origin};

/// Past these limits, what is new in a stack is folded into `[other]`, which bounds the memory.
const MAX_PATHS: usize = 900_000;
const MAX_LOCATIONS: usize = 900_000;

/// A frame that stands for something other than code.
#[derive(Clone, Copy)]
pub enum Marker {
    /// The root of a stack whose outer frames are missing.
    Truncated,
    /// The frames that are left out once there are too many paths.
    Other,
    /// Kymo's own code inside the program.
    Agent,
    /// Time in the kernel that has no stack: during `exec`, or all of it for an unprivileged user.
    Kernel,
    /// An address at which no code is mapped, or a Python frame without a code object.
    Unknown,
    /// Below frames that may be of another moment, or in the place of frames that were not read.
    Unconfirmed,
    /// The root of a stack whose outer frames were read after the sample, and may have changed.
    CompletedLater,
    /// CPU time that gave no sample, for another reason than being the kernel's.
    NotSampled,
    /// Python's garbage collector, below the Python frames that it has interrupted.
    GarbageCollection,
    /// The leaf of a wait for Python's global interpreter lock.
    WaitingForGil,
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
            Self::GarbageCollection => "[garbage collection]",
            Self::WaitingForGil => "[waiting for the GIL]",
        }
    }
}

/// The module id under which all lines of Python are numbered.
const PYTHON_MODULE: u32 = u32::MAX;

/// A Python function.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PythonFunction {
    function: String,
    file: String,
    first_line: u32,
}

/// The tables of locations and paths, and the events that are waiting to be queued.
#[derive(Default)]
pub struct Paths {
    /// The locations, by module id and address. Markers are in module zero.
    locations: FxHashMap<(u32, u64), LocationId>,
    location_count: usize,
    paths: FxHashMap<Stack, PathId>,
    /// The locations in generated code, by module.
    jits: FxHashMap<u32, GeneratedCode>,
    python_functions: IndexSet<PythonFunction>,
    /// The interpreters whose frames cannot be read, each of which has had its gap.
    unknown_pythons: FxHashSet<Arc<str>>,
    /// Whether a limit has been reached.
    is_folded: bool,
    /// The events that are yet to be queued. All of the sampler's go here, as they must follow the
    /// definitions that they use.
    pub events: Vec<SamplerEvent>,
    /// The new locations whose names the symbolizer has yet to be asked for.
    pub unnamed: Vec<NameRequest>,
}

impl Paths {
    fn add_location(&mut self, module: Arc<str>, address: u64) -> LocationId {
        self.events.push(SamplerEvent::Location(module, address));
        self.location_count += 1;
        LocationId::from_index(self.location_count - 1)
    }

    /// The location that stands for a marker.
    pub fn marker(&mut self, marker: Marker) -> LocationId {
        let key = (0, marker as u64);
        if let Some(location) = self.locations.get(&key) {
            return *location;
        }
        let location = self.add_location(marker.name().into(), 0);
        self.locations.insert(key, location);
        location
    }

    /// The stack with `[unconfirmed]` as a new leaf, unless that is its leaf already.
    pub fn unconfirmed(&mut self, stack: Stack) -> Stack {
        let leaf = self.marker(Marker::Unconfirmed);
        if stack.leaf == leaf {
            return stack;
        }
        let callers = match self.paths.get(&stack) {
            Some(known) => Some(*known),
            None if self.paths.len() < MAX_PATHS => Some(self.path(stack)),
            None => stack.callers,
        };
        Stack { callers, leaf }
    }

    /// The location of an address in a module's file.
    pub fn location(&mut self, module: &Module, address: u64) -> LocationId {
        let origin = match &module.kind {
            ModuleKind::Jit(pid) => return self.jit_location(module, *pid, address),
            _ if let Some(location) = self.locations.get(&(module.id, address)) => {
                return *location;
            }
            _ if self.location_count >= MAX_LOCATIONS => return self.fold(),
            ModuleKind::Unreadable(cause) => Origin::Unreadable {
                path: module.name.clone(),
                cause: cause.clone(),
            },
            _ => Origin::Binary(module.code.clone()),
        };
        let location = self.add_location(module.name.clone(), address);
        self.locations.insert((module.id, address), location);
        self.unnamed.push(NameRequest {
            location,
            origin,
            address,
        });
        location
    }

    fn jit_location(&mut self, module: &Module, pid: u32, address: u64) -> LocationId {
        let jit = self
            .jits
            .entry(module.id)
            .or_insert_with(|| GeneratedCode::new(pid));
        if let Some(location) = jit.location(address, &mut self.events) {
            return location;
        }
        if self.location_count >= MAX_LOCATIONS {
            return self.fold();
        }
        let location = self.add_location(module.name.clone(), address);
        if let Some(jit) = self.jits.get_mut(&module.id) {
            jit.add_location(address, location, &mut self.events);
        }
        location
    }

    /// Has the maps of generated code read again, as the samples that follow are newer.
    pub fn outdate_jit_maps(&mut self) {
        for jit in self.jits.values_mut() {
            jit.is_current = false;
        }
    }

    /// Names generated code that its map has come to list. `is_last` gives up on the rest.
    pub fn name_generated_code(&mut self, is_last: bool) {
        for jit in self.jits.values_mut() {
            jit.name_late(is_last, &mut self.events);
        }
    }

    /// Names the generated code of a process image that has ended. Says whether some had no map.
    pub fn end_generated_code(&mut self, pid: u32) -> bool {
        let mut lacks_map = false;
        for (_, mut jit) in self.jits.extract_if(|_, jit| jit.pid == pid) {
            jit.name_late(true, &mut self.events);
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
                    let add = || self.number_function(&code.function, &code.file, code.first_line);
                    let function_number = *code.function_number.get_or_init(add);
                    Some(self.python_line(function_number, code.line(frame.offset)))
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
    fn number_function(&mut self, function: &str, file: &str, first_line: u32) -> u32 {
        let key = PythonFunction {
            function: function.into(),
            file: file.into(),
            first_line,
        };
        if self.python_functions.len() < MAX_LOCATIONS {
            self.python_functions.insert_full(key).0 as u32
        } else {
            self.python_functions
                .get_index_of(&key)
                .unwrap_or(MAX_LOCATIONS) as u32
        }
    }

    fn python_line(&mut self, function_number: u32, line: u32) -> LocationId {
        let key = (
            PYTHON_MODULE,
            u64::from(function_number) << 32 | u64::from(line),
        );
        if let Some(id) = self.locations.get(&key) {
            return *id;
        }
        let known = self.python_functions.get_index(function_number as usize);
        let Some(PythonFunction {
            function,
            file,
            first_line,
        }) = known.cloned()
        else {
            return self.fold();
        };
        if self.location_count >= MAX_LOCATIONS {
            return self.fold();
        }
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
        self.events.push(SamplerEvent::PythonFrame(location, frame));
        location
    }

    /// Tells the user, once, that this interpreter is of an unknown version.
    pub fn cannot_read_python(&mut self, path: &Arc<str>) {
        if self.unknown_pythons.insert(path.clone()) {
            let text = format!(
                "Stacks in {path} show its native frames, and no Python ones. Use CPython 3.9 to 3.15"
            );
            self.events
                .push(SamplerEvent::Gap(Gap::new("python_version_unknown", text)));
        }
    }

    /// The location that replaces new ones once a limit has been reached.
    fn fold(&mut self) -> LocationId {
        if !std::mem::replace(&mut self.is_folded, true) {
            let text = format!(
                "After {MAX_PATHS} distinct call paths or addresses, the new parts of sampled stacks \
                 are folded into [other]. Lower --frequency, or record a shorter run"
            );
            self.events
                .push(SamplerEvent::Gap(Gap::new("too_many_stacks", text)));
        }
        self.marker(Marker::Other)
    }

    /// Numbers a stack, given its `callers` from the outermost in.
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
            self.events.push(SamplerEvent::Path(stack));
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
        for inner in 1..MAX_PATHS as u32 {
            paths.stack([7, inner].map(LocationId).into_iter(), LocationId(5));
        }
        let folded = [1, 2]
            .map(|new| paths.stack([7, 9, new, 3].map(LocationId).into_iter(), LocationId(5)));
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
                .events
                .iter()
                .filter(|event| matches!(event, SamplerEvent::Gap(_)))
                .count(),
            1
        );
    }
}
