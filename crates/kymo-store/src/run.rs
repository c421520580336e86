//! Opens runs, and merges the catalogs of their parts.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::catalog::Entry;
use crate::chunk::Scanner;
use crate::*;

/// The definitions of one or more runs. Their events stay on disk until [`Run::replay`].
#[derive(Default)]
#[allow(missing_docs)]
pub struct Run {
    pub hosts: Vec<Host>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// No two are equal.
    pub names: Vec<Name>,
    pub devices: Vec<Device>,
    /// One for each identity.
    pub modules: Vec<Module>,
    pub counters: Vec<Counter>,
    pub stacks: Stacks,
    pub sampling: Sampling,
    pub gaps: Vec<String>,
    pub totals: Totals,
    /// When the first part began.
    pub start: Anchor,
    pub(crate) parts: Vec<Part>,
    is_sampled: bool,
}

/// The run's id for each of a part's.
#[derive(Default)]
pub struct Ids {
    pub names: Vec<NameId>,
    pub processes: Vec<ProcessId>,
    pub threads: Vec<ThreadId>,
    pub devices: Vec<DeviceId>,
    pub counters: Vec<CounterId>,
    pub host: Option<usize>,
    locations: Range<LocationId>,
    paths: Range<PathId>,
}

impl Ids {
    fn name(&self, id: NameId) -> Option<NameId> {
        self.names.get(id as usize).copied()
    }

    fn location(&self, id: LocationId) -> Option<LocationId> {
        self.locations.clone().nth(id as usize)
    }

    pub fn stack(&self, stack: Stack) -> Option<Stack> {
        let callers = match stack.callers {
            Some(id) => Some(self.paths.clone().nth(id as usize)?),
            None => None,
        };
        Some(Stack { callers, leaf: self.location(stack.leaf)? })
    }
}

#[derive(Default)]
pub struct Part {
    pub ids: Ids,
    /// The files to read, with their sizes. None follows one that is cut short.
    pub segments: Vec<(PathBuf, u64)>,
    /// What the recorder wrote, if it closed the part.
    pub closed_segment_bytes: Option<Vec<u64>>,
    totals: Totals,
}

impl Part {
    fn is_complete(&self) -> bool {
        let found = self.segments.iter().map(|(_, bytes)| bytes);
        self.closed_segment_bytes.as_ref().is_some_and(|written| found.eq(written))
    }
}

impl Run {
    /// Opens every part of the runs at `paths`. A part that is named twice is read once.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut run = Self::default();
        let (mut seen, mut names) = (Vec::new(), FxHashMap::default());
        for path in paths.iter().map(AsRef::as_ref) {
            let parts = match directory::parts(path) {
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => Vec::new(),
                parts => parts.map_err(Error::unreadable(path))?,
            };
            if parts.is_empty() {
                return Err(Error::NotARun(path.into()));
            }
            for folder in parts {
                let real = folder.canonicalize().map_err(Error::unreadable(&folder))?;
                if !seen.contains(&real) {
                    seen.push(real);
                    run.add_part(&folder, &mut names)?;
                }
            }
        }
        run.name_bare_locations(&mut names);
        // The program `fib` may have a function `fib`, whose calls a query by name must find alone.
        for name in run.names.iter_mut().filter(|name| name.category == Category::Process) {
            if names.contains_key(&Name { category: Category::Host, text: name.text.clone() }) {
                name.text += " [process]";
            }
        }
        if !run.is_complete() {
            let gap = "The run is cut: a recorder is still running or was killed, or a copy is \
                       partial. It is read as far as it goes";
            run.gaps.insert(0, gap.into());
        }
        Ok(run)
    }

    /// Whether every recorder closed its part, and all that they wrote is here.
    pub fn is_complete(&self) -> bool {
        self.parts.iter().all(Part::is_complete)
    }

    /// The size of the events, which a replay's progress adds up to.
    pub fn event_bytes(&self) -> u64 {
        self.parts.iter().flat_map(|part| &part.segments).map(|(_, bytes)| bytes).sum()
    }

    /// The text of a name.
    pub fn text(&self, id: NameId) -> &str {
        &self.names[id as usize].text
    }

    /// Gives a frame to each location that has none: a marker, or code without symbols.
    fn name_bare_locations(&mut self, known: &mut FxHashMap<Name, NameId>) {
        for location in self.stacks.locations.iter_mut().filter(|it| it.frames.is_empty()) {
            let module = &self.names[location.module as usize].text;
            let text = match location.address {
                0 => module.clone(),
                address => format!("{}+{address:#x}", file_name(module)),
            };
            let function =
                intern(Name { category: Category::Symbol, text }, &mut self.names, known);
            location.frames =
                vec![Frame { kind: FrameKind::Native, function, file: None, line: 0 }];
        }
    }

    fn add_part(&mut self, folder: &Path, names: &mut FxHashMap<Name, NameId>) -> Result<()> {
        let mut part = Part::default();
        let [locations, paths] = [self.stacks.locations.len(), self.stacks.paths.len()];
        part.ids.locations = locations as u32..locations as u32;
        part.ids.paths = paths as u32..paths as u32;
        let mut catalog = Scanner::open(&directory::catalog(folder))?;
        let mut payload = Vec::new();
        while let Some(chunk) = catalog.next()? {
            catalog.payload(&chunk, &mut payload)?;
            let mut bytes = &payload[..];
            while !bytes.is_empty() {
                Entry::decode(&mut bytes)
                    .and_then(|entry| self.define(entry, &mut part, names))
                    .ok_or_else(|| catalog.corrupt(chunk.offset))?;
            }
        }
        for index in 0.. {
            let path = directory::segment(folder, index);
            let bytes = match path.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                metadata => metadata.map_err(Error::unreadable(&path))?.len(),
            };
            let written = part.closed_segment_bytes.as_ref().map(|all| all.get(index).copied());
            if written == Some(None) {
                break;
            }
            part.segments.push((path, bytes));
            if written.flatten().is_some_and(|written| bytes < written) {
                break;
            }
        }
        self.totals.lost_events += part.totals.lost_events;
        self.totals.lost_samples += part.totals.lost_samples;
        self.totals.wait_ns += part.totals.wait_ns;
        self.totals.recorder_cpu_ns += part.totals.recorder_cpu_ns;
        self.parts.push(part);
        Ok(())
    }

    /// `None` if the entry refers to something undefined.
    fn define(
        &mut self,
        entry: Entry,
        part: &mut Part,
        names: &mut FxHashMap<Name, NameId>,
    ) -> Option<()> {
        match entry {
            Entry::Name(name) => part.ids.names.push(intern(name, &mut self.names, names)),
            Entry::Location { module, address } => {
                let module = part.ids.name(module)?;
                self.stacks.locations.push(Location { module, address, frames: Vec::new() });
                part.ids.locations.end += 1;
            }
            Entry::Frames(id, mut frames) => {
                for frame in &mut frames {
                    for name in frame.file.iter_mut().chain([&mut frame.function]) {
                        *name = part.ids.name(*name)?;
                    }
                }
                self.stacks.locations[part.ids.location(id)? as usize].frames = frames;
            }
            Entry::Path(path) => {
                self.stacks.paths.push(part.ids.stack(path)?);
                part.ids.paths.end += 1;
            }
            Entry::Counter(counter) => {
                part.ids.counters.push(index_or_push(&mut self.counters, counter) as CounterId);
            }
            Entry::Sampling(sampling) => {
                if self.is_sampled && sampling != self.sampling {
                    let gap = "These runs sampled different events, whose weights do not add up. \
                               Read them one at a time";
                    index_or_push(&mut self.gaps, gap.into());
                }
                (self.sampling, self.is_sampled) = (sampling, true);
            }
            Entry::Start { host, anchor } => {
                if self.hosts.is_empty() || anchor.time < self.start.time {
                    self.start = anchor;
                }
                part.ids.host = Some(index_or_push(&mut self.hosts, host));
            }
            Entry::Process(id, process) => {
                let process = Process { host: part.ids.host?, ..process };
                add_or_replace(&mut self.processes, &mut part.ids.processes, id, process)?;
            }
            Entry::Thread(id, mut thread) => {
                thread.process = *part.ids.processes.get(thread.process as usize)?;
                add_or_replace(&mut self.threads, &mut part.ids.threads, id, thread)?;
            }
            Entry::Device(device) => {
                let device = Device { host: part.ids.host?, ..device };
                part.ids.devices.push(index_or_push(&mut self.devices, device) as DeviceId);
            }
            Entry::Module(module) => {
                if self.modules.iter().all(|known| known.identity != module.identity) {
                    self.modules.push(module);
                }
            }
            Entry::Gap(gap) => _ = index_or_push(&mut self.gaps, gap),
            Entry::Totals(totals) => part.totals = totals,
            Entry::Close { segment_bytes, .. } => part.closed_segment_bytes = Some(segment_bytes),
        }
        Some(())
    }
}

fn intern(name: Name, all: &mut Vec<Name>, known: &mut FxHashMap<Name, NameId>) -> NameId {
    *known.entry(name).or_insert_with_key(|name| {
        all.push(name.clone());
        all.len() as NameId - 1
    })
}

fn index_or_push<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|known| *known == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

fn add_or_replace<T>(all: &mut Vec<T>, ids: &mut Vec<u32>, id: u32, item: T) -> Option<()> {
    if id as usize == ids.len() {
        ids.push(all.len() as u32);
        all.push(item);
    } else {
        all[*ids.get(id as usize)? as usize] = item;
    }
    Some(())
}
