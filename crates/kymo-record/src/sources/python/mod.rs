//! Names the Python functions whose calls are traced, and has the process stop tracing the unwanted ones.
//!
//! The *agent* (Kymo's library in the profiled process) knows nothing of the user's selection. It numbers
//! each function and sends its name at the first call. If the function is not wanted, the recorder sets
//! the bit with that number in shared memory, which switches it off.
//!
//! Garbage collections come as named regions, which need only their category from here.

mod gaps;

use kymo_abi::config::AgentConfig;
use kymo_abi::handshake::{CallCost, SPECIMEN_FILE};
use kymo_abi::message::{AgentMessage, NoticeKind, two_texts};
use kymo_abi::python::{GreenletSwitch, PythonCost, PythonNotice, SWITCHES};
use kymo_abi::runtime::{Library, NAME_SLOTS, NameDefinition};
use kymo_config::{Options, PythonChoice};
use kymo_store::{Category, CustomCategory, NameId};
use rustc_hash::FxHashMap;

use super::probe_costs::ProbeCosts;
use super::source::{LibraryCategory, Source};
use crate::process::image::Image;
use crate::process::messages::{BadMessage, Message, Sender};
use crate::recording::Recording;
use crate::rings::handler::ImageId;
use crate::rings::python_calls::GreenletChange;

const COLLECTIONS: Category = Category::Custom(&CustomCategory::regions("python_gc"));

/// The source of Python's calls and garbage collections.
pub struct PythonSource {
    /// The functions that `--python` selects. Without it, only those come that a program marks itself.
    choice: Option<PythonChoice>,
    /// The names that `--budget` may give up, each with whether it has.
    is_retired: FxHashMap<NameId, bool>,
    /// For each running program, the names of its traced functions by their numbers.
    names_by_number: FxHashMap<ImageId, FxHashMap<usize, NameId>>,
    probe_costs: ProbeCosts,
    /// Whether any Python function has been called.
    has_run: bool,
    /// Whether any function that was called is selected.
    has_matched: bool,
}

/// A Python function that has been called.
struct PythonFunction<'a> {
    name: &'a [u8],
    /// The source file. Built-in functions, and the calls that a package names itself, have none.
    path: &'a str,
    first_line: u32,
}

impl PythonFunction<'_> {
    fn store_name(&self, recording: &mut Recording) -> NameId {
        let (names, part) = (&mut recording.region_names, &mut recording.part);
        if self.path.is_empty() {
            names.id(Category::Python, self.name, None, part)
        } else {
            names.python_function(self.name, self.path, self.first_line, part)
        }
    }
}

impl PythonSource {
    /// A source that has seen no call.
    pub fn new(options: &Options) -> Self {
        Self {
            choice: options.python.clone(),
            is_retired: FxHashMap::default(),
            names_by_number: FxHashMap::default(),
            probe_costs: ProbeCosts::new(Category::Python),
            has_run: false,
            has_matched: false,
        }
    }

    /// Whether `name` is that of a Python function which is still traced, and which may be given up.
    pub fn may_retire(&self, name: NameId) -> bool {
        self.is_retired.get(&name) == Some(&false)
    }

    /// Gives up the Python function `name`, also in programs that first call it later.
    pub fn retire(&mut self, name: NameId) {
        self.is_retired.insert(name, true);
    }

    /// Has a running program stop tracing the functions with these names.
    pub fn switch_off(&mut self, names: &[NameId], image: &Image) {
        let Some(known) = self.names_by_number.get_mut(&image.id()) else {
            return;
        };
        for (number, _) in known.extract_if(|_, name| names.contains(name)) {
            image.header().switch_off(number);
        }
    }

    fn define(
        &mut self,
        definition: NameDefinition,
        tail: &[u8],
        sender: &mut Sender,
        recording: &mut Recording,
    ) {
        let (name, path) = two_texts(tail);
        // The agent measures its hook with the functions of this file. Their calls are dropped, but they
        // must not be switched off, or they would cost nothing.
        if path == SPECIMEN_FILE.to_bytes() {
            return sender
                .reader
                .named
                .define(definition.slot, Library::PYTHON, None);
        }
        let function = PythonFunction {
            name,
            path: &String::from_utf8_lossy(path),
            first_line: (definition.address >> 32) as u32,
        };
        let name = self.name_if_wanted(&function, recording);
        sender
            .reader
            .named
            .define(definition.slot, Library::PYTHON, name);

        let number = definition.address as u32 as usize;
        if (1..SWITCHES).contains(&number) {
            match name {
                Some(name) => {
                    _ = self
                        .names_by_number
                        .entry(sender.image.id)
                        .or_default()
                        .insert(number, name)
                }
                None => sender.header.switch_off(number),
            }
        }
    }

    fn name_if_wanted(
        &mut self,
        function: &PythonFunction,
        recording: &mut Recording,
    ) -> Option<NameId> {
        self.has_run = true;
        let Some(choice) = &self.choice else {
            return Some(function.store_name(recording));
        };
        let text = String::from_utf8_lossy(function.name);
        // A function that opens recording windows is always traced.
        let is_trigger = choice
            .triggers
            .iter()
            .any(|pattern| pattern.matches_function(&text));
        if !is_trigger && !choice.includes(&text, function.path) {
            return None;
        }
        self.has_matched = true;
        let name = function.store_name(recording);
        (is_trigger || !*self.is_retired.entry(name).or_default()).then_some(name)
    }
}

impl Source for PythonSource {
    fn libraries(&self) -> &'static [LibraryCategory] {
        &[LibraryCategory {
            library: Library::PYTHON_GC,
            category: COLLECTIONS,
        }]
    }

    fn configure_agent(&self, config: &mut AgentConfig<String>) {
        if let Some(choice) = &self.choice {
            config.python = true;
            config.python_builtins = choice.has_builtins;
            config.python_arguments = choice.has_arguments;
        }
    }

    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        match message.id {
            NameDefinition::ID => {
                let (definition, tail) = message.decode::<NameDefinition>()?;
                if definition.library != Library::PYTHON {
                    return Err(BadMessage::UnknownId);
                }
                if definition.slot < NAME_SLOTS {
                    self.define(definition, tail, sender, recording);
                }
            }
            GreenletSwitch::ID => {
                let (GreenletSwitch { from, to }, _) = message.decode()?;
                let stack = &mut sender
                    .reader
                    .owner
                    .as_mut()
                    .ok_or(BadMessage::NoThread)?
                    .stack;
                let is_recorded = recording.is_open_at(message.time) && !stack.is_muted;
                let change = GreenletChange {
                    from,
                    to,
                    time: message.time,
                    is_recorded,
                };
                sender.reader.named.python.change_greenlet(change, stack);
            }
            PythonCost::ID => {
                let (PythonCost { whole, inside }, _) = message.decode()?;
                self.probe_costs
                    .store(CallCost { whole, inside }, recording);
            }
            PythonNotice::ID => recording.part.add_gap(gaps::of_notice(message.notice()?.0)),
            _ => return Err(BadMessage::UnknownId),
        }
        Ok(())
    }

    fn image_ended(&mut self, image: ImageId, _: u64, _: &mut Recording) {
        self.names_by_number.remove(&image);
    }

    fn finish(&mut self, recording: &mut Recording) {
        if self.choice.is_some() && !self.has_matched {
            let gap = if self.has_run {
                gaps::nothing_matched()
            } else {
                gaps::no_python_ran()
            };
            recording.part.add_gap(gap);
        }
    }
}
