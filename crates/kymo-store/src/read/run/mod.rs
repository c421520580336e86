//! [`Run`]: a stored recording that has been opened, with all that its parts define.

mod catalogs;
mod definitions;
mod gaps;

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::names;
use crate::read::copies;
use crate::read::part::Part;
use crate::write::directory;
use crate::{
    Alignment, Anchor, Category, Counter, CoveragePoint, Device, Error, Frame, FrameKind, Gap,
    GpuEvent, Host, Instruction, ModuleTracing, Name, NameId, Nanos, ProbeCost, Process, ProcessId,
    RangeId, RangePath, Result, Sampling, Stacks, Thread, ThreadId, TimeFilter, TimeRange,
    TimeRangeSet, Totals, Unpatched, file_name,
};

/// What a run is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The run is opened to add up its parts' own summaries, if it has several parts.
    Outline,
    /// The run is opened to replay its events.
    Events,
    /// The run is opened to show its messages, for which clocks are aligned by all of them.
    Timeline,
}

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
    /// How well each binary was instrumented, once for each identity.
    pub modules: Vec<ModuleTracing>,
    pub counters: Vec<Counter>,
    pub stacks: Stacks,
    pub sampling: Sampling,
    /// A path comes after its parent.
    pub ranges: Vec<RangePath>,
    /// The names that the program has given to GPU streams, by process and stream.
    pub stream_names: FxHashMap<(ProcessId, u32), String>,
    /// The GPU instructions that were sampled.
    pub instructions: Vec<Instruction>,
    /// What is measured in regions, beside their time.
    pub region_metrics: Vec<Counter>,
    /// The names whose counts are partial.
    pub unpatched: Vec<Unpatched>,
    /// What was counted for coverage.
    pub points: Vec<CoveragePoint>,
    /// What was recorded and kept, if that is not all.
    pub windows: Option<Vec<TimeRange>>,
    /// The times at which any process was recorded, if that was not always.
    pub(crate) recorded: Option<TimeRangeSet>,
    /// If this is set, replays show nothing else.
    pub within: Option<TimeFilter>,
    pub gaps: Vec<Gap>,
    pub totals: Totals,
    /// When the first part began.
    pub start: Anchor,
    pub parts: Vec<Part>,
    /// How each host's clock was aligned. Times here, and those that a replay shows, are already
    /// aligned.
    pub alignments: Vec<Alignment>,
    /// Whether stacks are left out, so that samples cannot be read.
    pub is_outline: bool,
    name_ids: FxHashMap<Name, NameId>,
    is_sampled: bool,
    custom_categories: Vec<Category>,
    measured_probe_costs: Vec<ProbeCost>,
    /// Each coverage point's index, by module, function, address and kind, so that the counts of
    /// several parts add up.
    point_ids: FxHashMap<(NameId, NameId, u64, bool), usize>,
}

impl Run {
    /// Opens every part of the runs at `paths`. A part that is there twice is read once.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::open_for(paths, Purpose::Events)
    }

    /// Opens runs as one, with no more work than `purpose` needs.
    pub fn open_for(paths: &[impl AsRef<Path>], purpose: Purpose) -> Result<Self> {
        let mut seen = FxHashSet::default();
        let mut folders = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            for folder in directory::parts_of_run(path)? {
                let real = folder.canonicalize().map_err(Error::unreadable(&folder))?;
                if seen.insert(real) {
                    folders.push(folder);
                }
            }
        }
        let copies = copies::leave_out_copies(&mut folders);
        let is_alone = purpose == Purpose::Outline && folders.len() == 1;
        let mut run = Self::of_parts(&folders, if is_alone { Purpose::Events } else { purpose })?;
        run.gaps
            .extend(copies.map(|text| Gap::new("duplicate_parts", text)));
        Ok(run)
    }

    /// Opens one part, as a run whose ids are the part's own.
    pub fn open_part(folder: &Path) -> Result<Self> {
        Self::of_parts(&[folder.into()], Purpose::Events)
    }

    fn of_parts(folders: &[PathBuf], purpose: Purpose) -> Result<Self> {
        let mut run = Self {
            is_outline: purpose == Purpose::Outline,
            ..Self::default()
        };
        for folder in folders {
            run.add_part(folder)?;
        }
        run.align(run.all_sync_points(purpose == Purpose::Timeline)?);
        run.note_absent_ranks();
        run.name_bare_locations();
        run.tell_names_apart();
        if !run.is_complete() {
            let gap = "The run is cut: a recorder is still running or was killed, or a copy is \
                       partial. It is read as far as it goes";
            run.gaps.insert(0, Gap::new("run_cut", gap));
        }
        run.keep_chosen_ranks();
        Ok(run)
    }

    /// Leaves out the ranks that the user did not ask to record.
    fn keep_chosen_ranks(&mut self) {
        let chosen = Vec::from_iter(self.parts.iter().map(|part| part.chosen_ranks().cloned()));
        self.keep(|part, process| match (process.rank, &chosen[part]) {
            (Some(rank), Some(chosen)) => chosen.contains(rank),
            _ => true,
        });
    }

    /// The id of a name, which is added if it is new.
    pub fn intern(&mut self, name: Name) -> NameId {
        intern(name, &mut self.names, &mut self.name_ids)
    }

    /// The process of a thread.
    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self.processes[self.threads[thread.index()].process.index()]
    }

    /// Whether every recorder closed its part, and all that they wrote is here.
    pub fn is_complete(&self) -> bool {
        self.parts.iter().all(Part::is_complete)
    }

    /// The size of the events, which a replay's progress adds up to.
    pub fn event_bytes(&self) -> u64 {
        self.parts.iter().map(Part::event_bytes).sum()
    }

    /// Whether a thread is the first of its process.
    pub fn is_main(&self, thread: &Thread) -> bool {
        thread.tid == self.processes[thread.process.index()].pid
    }

    /// The names of a range and of those around it, the innermost first.
    pub fn range_names(&self, id: Option<RangeId>) -> impl Iterator<Item = NameId> {
        let path = |id: Option<RangeId>| id.map(|id| self.ranges[id.index()]);
        std::iter::successors(path(id), move |range| path(range.parent)).map(|range| range.name)
    }

    /// Whether a range lies inside one of its own name.
    pub fn is_recursive(&self, event: &GpuEvent) -> bool {
        let around = || self.range_names(event.origin.range);
        let is_backward = || around().any(|outer| self.text(outer) == RangePath::BACKWARD);
        // A backward operator's path goes through its forward ones, which had ended by then.
        let mut operators = around().take_while(|outer| self.text(*outer).starts_with("aten::"));
        around().any(|outer| outer == event.name)
            && (!is_backward() || operators.any(|outer| outer == event.name))
    }

    /// How much of this time was both recorded and read, of one process or of any.
    pub fn seen_between(&self, process: Option<ProcessId>, from: Nanos, to: Nanos) -> Nanos {
        match (&self.within, &self.recorded) {
            (Some(filter), _) => filter.of(process).overlap(from, to),
            (None, Some(recorded)) => recorded.overlap(from, to),
            (None, None) => to.saturating_sub(from),
        }
    }

    /// For each category of regions that has any, the median of the processes' measurements.
    pub fn probe_costs(&self) -> Vec<ProbeCost> {
        let mut costs = self.measured_probe_costs.clone();
        costs.sort_by_key(|cost| (cost.category, cost.whole_ps()));
        let by_category = costs.chunk_by(|a, b| a.category == b.category);
        by_category
            .map(|costs| costs[(costs.len() - 1) / 2])
            .collect()
    }

    /// The built-in categories in the order of their numbers, and then the run's custom ones.
    pub fn categories(&self) -> impl Iterator<Item = Category> {
        Category::ALL
            .into_iter()
            .chain(self.custom_categories.iter().copied())
    }

    /// How many items [`Self::categories`] has.
    #[inline]
    pub fn category_count(&self) -> usize {
        Category::ALL.len() + self.custom_categories.len()
    }

    /// The position of a name's category in [`Self::categories`].
    #[inline]
    pub fn category_index(&self, name: NameId) -> usize {
        let category = self.names[name.index()].category;
        match category.built_in_number() {
            Some(number) => number.into(),
            None => self
                .categories()
                .position(|known| known == category)
                .unwrap_or(0),
        }
    }

    /// The text of a name.
    pub fn text(&self, id: NameId) -> &str {
        &self.names[id.index()].text
    }

    /// The name without the label that tells it from its namesakes.
    pub fn plain(&self, id: NameId) -> &str {
        self.names[id.index()].plain()
    }

    /// Changes the texts of names that would read the same.
    fn tell_names_apart(&mut self) {
        // A name that an alias has replaced is in no event, so it collides with nothing.
        let mut is_used = vec![false; self.names.len()];
        for id in self.parts.iter().flat_map(|part| &part.ids.names) {
            is_used[id.index()] = true;
        }
        names::label_namesakes(&mut self.names, &is_used);

        // The program `fib` may have a function `fib`, whose calls a query by name must find alone.
        let functions = self
            .names
            .iter()
            .filter(|name| name.category == Category::Host);
        let functions = FxHashSet::from_iter(functions.map(Name::plain));
        let is_clash =
            |name: &Name| name.category == Category::Process && functions.contains(&*name.text);
        let clashes = Vec::from_iter((0..self.names.len()).filter(|id| is_clash(&self.names[*id])));
        for id in clashes {
            self.names[id].text += " [process]";
        }
    }

    /// Gives a frame to each location that has none: a marker, or code without symbols.
    fn name_bare_locations(&mut self) {
        for location in self
            .stacks
            .locations
            .iter_mut()
            .filter(|location| location.frames.is_empty())
        {
            let module = &self.names[location.module.index()].text;
            let text = match location.address {
                0 => module.clone(),
                address => format!("{}+{address:#x}", file_name(module)),
            };
            let function = intern(
                Name::new(Category::Symbol, text),
                &mut self.names,
                &mut self.name_ids,
            );
            location.frames = vec![Frame {
                kind: FrameKind::Native,
                function,
                file: None,
                line: 0,
            }];
        }
    }
}

/// The id of `name` among `all` names, to which it is added if it is new.
fn intern(name: Name, all: &mut Vec<Name>, known: &mut FxHashMap<Name, NameId>) -> NameId {
    *known.entry(name).or_insert_with_key(|name| {
        all.push(name.clone());
        NameId::from_index(all.len() - 1)
    })
}
