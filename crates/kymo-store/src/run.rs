//! Opens runs, and merges the catalogs of their parts.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::catalog::Entry;
use crate::chunk::Scanner;
use crate::part::{IdMap, Part};
use crate::{file_names, *};

/// What a run is opened for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To add up its parts' own summaries, if it has several parts.
    Outline,
    /// To replay it.
    Events,
    /// To show its messages, for which clocks are aligned by all of them.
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
    /// One for each identity.
    pub modules: Vec<ModuleTracing>,
    pub counters: Vec<Counter>,
    pub stacks: Stacks,
    pub sampling: Sampling,
    /// A path comes after its parent.
    pub ranges: Vec<RangePath>,
    /// By process and stream.
    pub stream_names: FxHashMap<(ProcessId, u32), String>,
    /// Those of devices that were sampled.
    pub instructions: Vec<Instruction>,
    /// What is measured in regions, beside their time.
    pub region_metrics: Vec<Counter>,
    /// The names whose counts are partial.
    pub unpatched: Vec<Unpatched>,
    /// What was counted for coverage.
    pub points: Vec<CoveragePoint>,
    /// What was recorded and kept, if that is not all.
    pub windows: Option<Vec<TimeRange>>,
    /// The same, joined.
    pub(crate) recorded: Option<TimeRangeSet>,
    /// If this is set, replays show nothing else.
    pub within: Option<TimeFilter>,
    pub gaps: Vec<Gap>,
    pub totals: Totals,
    /// When the first part began.
    pub start: Anchor,
    pub parts: Vec<Part>,
    /// By host. Times here, and those that a replay shows, are already aligned.
    pub alignments: Vec<Alignment>,
    /// Whether stacks are left out, so that samples cannot be read.
    pub is_outline: bool,
    name_ids: FxHashMap<Name, NameId>,
    is_sampled: bool,
    custom_categories: Vec<Category>,
    measured_probe_costs: Vec<ProbeCost>,
    /// By module, function, address and kind, so that the counts of several parts add up.
    point_ids: FxHashMap<(NameId, NameId, u64, bool), usize>,
}

impl Run {
    /// Opens every part of the runs at `paths`. A part that is there twice is read once.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::open_for(paths, Purpose::Events)
    }

    /// The same, with no more work than `purpose` needs.
    pub fn open_for(paths: &[impl AsRef<Path>], purpose: Purpose) -> Result<Self> {
        let (mut seen, mut folders) = (FxHashSet::default(), Vec::new());
        for path in paths.iter().map(AsRef::as_ref) {
            for folder in directory::parts_of_run(path)? {
                let real = folder.canonicalize().map_err(Error::unreadable(&folder))?;
                folders.extend(seen.insert(real).then_some(folder));
            }
        }
        let copies = copies::leave_out_copies(&mut folders);
        let is_alone = purpose == Purpose::Outline && folders.len() == 1;
        let mut run = Self::of_parts(&folders, if is_alone { Purpose::Events } else { purpose })?;
        run.gaps
            .extend(copies.map(|text| Gap::new("duplicate_parts", text)));
        Ok(run)
    }

    /// One part, as a run whose ids are the part's own.
    pub fn open_part(folder: &Path) -> Result<Self> {
        Self::of_parts(&[folder.into()], Purpose::Events)
    }

    fn of_parts(folders: &[PathBuf], purpose: Purpose) -> Result<Self> {
        let (mut run, mut names) = (
            Self {
                is_outline: purpose == Purpose::Outline,
                ..Self::default()
            },
            FxHashMap::default(),
        );
        folders
            .iter()
            .try_for_each(|folder| run.add_part(folder, &mut names))?;
        run.align(run.all_meetings(purpose == Purpose::Timeline)?);
        run.note_absent_ranks();
        run.name_bare_locations(&mut names);
        run.tell_names_apart();
        if !run.is_complete() {
            let gap = "The run is cut: a recorder is still running or was killed, or a copy is \
                       partial. It is read as far as it goes";
            run.gaps.insert(0, Gap::new("run_cut", gap));
        }
        let chosen = Vec::from_iter(
            run.parts
                .iter()
                .map(|part| part.launch.clone().and_then(|it| it.chosen)),
        );
        run.keep(|part, it| {
            it.rank
                .zip(chosen[part].as_ref())
                .is_none_or(|(rank, chosen)| chosen.contains(rank))
        });
        run.name_ids = names;
        Ok(run)
    }

    /// The id of a name, which is added if it is new.
    pub fn intern(&mut self, name: Name) -> NameId {
        intern(name, &mut self.names, &mut self.name_ids)
    }

    /// That of a thread.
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
        std::iter::successors(path(id), move |it| path(it.parent)).map(|it| it.name)
    }

    /// Whether a range lies inside one of its own name.
    pub fn is_recursive(&self, event: &GpuEvent) -> bool {
        let around = || self.range_names(event.origin.range);
        let is_backward = || around().any(|it| self.text(it) == RangePath::BACKWARD);
        // A backward operator's path goes through its forward ones, which had ended by then.
        let mut operators = around().take_while(|it| self.text(*it).starts_with("aten::"));
        around().any(|it| it == event.name)
            && (!is_backward() || operators.any(|it| it == event.name))
    }

    /// How much of this time was both recorded and read, of one process or of any.
    pub fn seen_between(
        &self,
        process: Option<ProcessId>,
        Nanos(from): Nanos,
        Nanos(to): Nanos,
    ) -> Nanos {
        let seen = self
            .within
            .as_ref()
            .map(|it| it.of(process))
            .or(self.recorded.as_ref());
        seen.map_or(Nanos(to.saturating_sub(from)), |it| {
            Nanos(it.overlap(Nanos(from), Nanos(to)).0)
        })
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
    fn name_bare_locations(&mut self, known: &mut FxHashMap<Name, NameId>) {
        for location in self
            .stacks
            .locations
            .iter_mut()
            .filter(|it| it.frames.is_empty())
        {
            let module = &self.names[location.module.index()].text;
            let text = match location.address {
                0 => module.clone(),
                address => format!("{}+{address:#x}", file_name(module)),
            };
            let function = intern(Name::new(Category::Symbol, text), &mut self.names, known);
            location.frames = vec![Frame {
                kind: FrameKind::Native,
                function,
                file: None,
                line: 0,
            }];
        }
    }

    fn add_part(&mut self, folder: &Path, names: &mut FxHashMap<Name, NameId>) -> Result<()> {
        let mut part = Part {
            folder: folder.into(),
            ..Part::default()
        };
        let [locations, paths] = [self.stacks.locations.len(), self.stacks.paths.len()];
        part.ids.locations = locations as u32..locations as u32;
        part.ids.paths = paths as u32..paths as u32;
        self.read_catalog(&mut part, names)?;
        if part.has_damaged_catalog() {
            self.place_lost_paths(&part, names);
        }
        part.find_segments(folder)?;
        // Only now are all aliases known.
        for unpatched in &mut part.unpatched {
            unpatched.name = part.ids.names[unpatched.name.index()];
        }

        self.totals.lost_events += part.totals.lost_events;
        self.totals.lost_samples += part.totals.lost_samples;
        self.totals.wait_ns.0 += part.totals.wait_ns.0;
        self.totals.recorder_cpu_ns.0 += part.totals.recorder_cpu_ns.0;
        self.parts.push(part);
        Ok(())
    }

    fn read_catalog(&mut self, part: &mut Part, names: &mut FxHashMap<Name, NameId>) -> Result<()> {
        let mut catalog = Scanner::open(&file_names::catalog(&part.folder), part.damage.clone())?;
        let mut payload = Vec::new();
        // How many of the skipped bytes have been made up for with stand-ins.
        let mut filled_bytes = 0;
        while let Some(chunk) = catalog.next()? {
            if !catalog.payload(&chunk, &mut payload)? {
                continue;
            }
            let mut bytes = &payload[..];
            if catalog.skipped_bytes > filled_bytes {
                // Version 1 has no counts, so none of its ids can be trusted after damage.
                let Some(Entry::Counts(counts)) = Entry::decode(&mut bytes) else {
                    break;
                };
                let starts_here = matches!(Entry::decode(&mut &*bytes), Some(Entry::Start { .. }));
                if part.ids.host.is_none() && !starts_here {
                    part.ids.host = Some(index_or_push(&mut self.hosts, Host::default()));
                }
                if part.launch.is_none() {
                    let id = directory::launch_of(&part.folder);
                    part.launch = id.map(|id| Launch { id, chosen: None });
                }
                self.fill_in(counts, catalog.skipped_bytes - filled_bytes, part, names);
                filled_bytes = catalog.skipped_bytes;
            }
            while !bytes.is_empty() {
                if self.is_outline && Entry::skip_stack(&mut bytes) {
                    part.closed = None;
                    continue;
                }
                let entry =
                    Entry::decode(&mut bytes).ok_or_else(|| catalog.corrupt(chunk.offset))?;
                let is_after_damage = filled_bytes > 0;
                // The steps of experiments refer to each other by their order, and are not counted.
                if is_after_damage && matches!(entry, Entry::Causal(_)) {
                    continue;
                }
                if self.define(entry, part, names).is_none() && !is_after_damage {
                    return Err(catalog.corrupt(chunk.offset));
                }
            }
        }
        Ok(())
    }

    fn add_point(&mut self, mut point: CoveragePoint, ids: &IdMap) -> Option<usize> {
        let files = point.lines.iter_mut().map(|(file, _)| file);
        for name in files.chain([&mut point.module, &mut point.function]) {
            *name = ids.name(*name)?;
        }
        let key = (point.module, point.function, point.address, point.is_block);
        Some(*self.point_ids.entry(key).or_insert_with(|| {
            self.points.push(point);
            self.points.len() - 1
        }))
    }

    /// The process that has this id in `part`.
    fn process_mut(&mut self, id: ProcessId, part: &Part) -> Option<&mut Process> {
        Some(&mut self.processes[part.ids.processes.get(id.index())?.index()])
    }

    fn gpu_code(&mut self, process: ProcessId, part: &Part) -> Option<&mut GpuCode> {
        Some(&mut self.process_mut(process, part)?.gpu_code)
    }

    /// `None` if the entry refers to something undefined.
    pub(crate) fn define(
        &mut self,
        entry: Entry,
        part: &mut Part,
        names: &mut FxHashMap<Name, NameId>,
    ) -> Option<()> {
        part.closed = None;
        match entry {
            Entry::Unknown => part.damage.note_unknown(),
            Entry::Name(mut name) => {
                if name.category == Category::UNKNOWN {
                    part.damage.note_unknown();
                }
                if matches!(name.category, Category::Custom(_)) {
                    index_or_push(&mut self.custom_categories, name.category);
                }
                if let Some(declaration) = &mut name.declaration {
                    for id in declaration.file.iter_mut().chain([&mut declaration.module]) {
                        *id = part.ids.name(*id)?;
                    }
                }
                part.ids.names.push(intern(name, &mut self.names, names));
            }
            Entry::Location { module, address } => {
                let module = part.ids.name(module)?;
                self.stacks.locations.push(Location {
                    module,
                    address,
                    frames: Vec::new(),
                });
                part.ids.locations.end += 1;
            }
            Entry::Frames(id, mut frames) => {
                for frame in &mut frames {
                    for name in frame.file.iter_mut().chain([&mut frame.function]) {
                        *name = part.ids.name(*name)?;
                    }
                }
                self.stacks.locations[part.ids.location(id)?.index()].frames = frames;
            }
            Entry::Path(path) => {
                self.stacks.paths.push(part.ids.stack(path)?);
                part.ids.paths.end += 1;
            }
            Entry::Counter(counter) => {
                part.ids.counters.push(CounterId::from_index(index_or_push(
                    &mut self.counters,
                    counter,
                )));
            }
            Entry::Sampling(sampling) => {
                if self.is_sampled && sampling != self.sampling {
                    let gap = "These runs sampled different events, whose weights do not add up. \
                               Read them one at a time";
                    index_or_push(&mut self.gaps, Gap::new("mixed_sampling_events", gap));
                }
                (self.sampling, self.is_sampled) = (sampling, true);
            }
            Entry::Start { host, anchor } => {
                part.anchor = anchor;
                part.ids.host = Some(index_or_push(&mut self.hosts, host));
            }
            Entry::Process(id, process) => {
                let mut process = Process {
                    host: part.ids.host?,
                    job: part.job(),
                    ..process
                };
                if let Some(earlier) = self.process_mut(id, part) {
                    process.gpu_code = std::mem::take(&mut earlier.gpu_code);
                    process.communicators = std::mem::take(&mut earlier.communicators);
                }
                add_or_replace(&mut self.processes, &mut part.ids.processes, id, process)?;
            }
            Entry::Thread(id, mut thread) => {
                thread.process = *part.ids.processes.get(thread.process.index())?;
                add_or_replace(&mut self.threads, &mut part.ids.threads, id, thread)?;
            }
            Entry::Device(device) => {
                let device = Device {
                    host: part.ids.host?,
                    ..device
                };
                // Two sources may describe it differently. Imports make other ids up.
                let is_unique = device.uuid.contains(':') || device.uuid.starts_with("GPU-");
                let is_it =
                    |it: &Device| is_unique && (it.host, &it.uuid) == (device.host, &device.uuid);
                let known = self.devices.iter().position(is_it);
                let id = known.unwrap_or_else(|| index_or_push(&mut self.devices, device));
                part.ids.devices.push(DeviceId::from_index(id));
            }
            Entry::Module(module) => {
                if self
                    .modules
                    .iter()
                    .all(|known| known.identity != module.identity)
                {
                    self.modules.push(module);
                }
            }
            Entry::Gap(gap) => _ = index_or_push(&mut self.gaps, gap),
            Entry::GapText(text) => {
                _ = index_or_push(&mut self.gaps, Gap::new(Gap::UNCLASSIFIED, text))
            }
            Entry::Totals(totals) => part.totals = totals,
            Entry::Range(RangePath { parent, name }) => {
                let parent = parent.map_or(Some(None), |id| {
                    part.ids.ranges.get(id.index()).copied().map(Some)
                })?;
                part.ids.ranges.push(RangeId::from_index(self.ranges.len()));
                self.ranges.push(RangePath {
                    parent,
                    name: part.ids.name(name)?,
                });
            }
            Entry::Signature(parameters) => part.ids.signatures.push(parameters),
            Entry::StreamName {
                process,
                stream,
                name,
            } => {
                self.stream_names
                    .insert((*part.ids.processes.get(process.index())?, stream), name);
            }
            Entry::CodeObject {
                process,
                id,
                object,
            } => {
                let device = *part.ids.devices.get(object.device.index())?;
                self.gpu_code(process, part)?
                    .objects
                    .insert(id, CodeObject { device, ..object });
            }
            Entry::Communicator {
                process,
                handle,
                communicator,
            } => {
                self.process_mut(process, part)?
                    .communicators
                    .insert(handle, communicator);
            }
            Entry::Instruction(id, it) => {
                add_or_replace(&mut self.instructions, &mut part.ids.instructions, id, it)?
            }
            Entry::PcLosses(process, more) => self.gpu_code(process, part)?.losses += more,
            Entry::RegionMetrics(metrics) => {
                let ids = metrics
                    .into_iter()
                    .map(|it| index_or_push(&mut self.region_metrics, it));
                part.ids.metrics = ids.collect();
            }
            Entry::Unpatched(unpatched) => {
                part.ids.name(unpatched.name)?;
                part.unpatched.push(unpatched);
            }
            Entry::ProbeCost(cost) => self.measured_probe_costs.push(cost),
            Entry::Point(point) => part.ids.points.push(self.add_point(point, &part.ids)?),
            Entry::Hits(hits) => {
                for [point, increase] in hits {
                    let point = *part.ids.points.get(point as usize)?;
                    if point != stand_ins::LOST_POINT {
                        let count = &mut self.points[point].count;
                        *count = count.saturating_add(increase);
                    }
                }
            }
            Entry::Counts(_) => {}
            Entry::Causal(step) => part.trial.add(step)?,
            Entry::Meeting(meeting) => part.meetings.push(meeting),
            Entry::Launch(launch) => part.launch = Some(launch),
            Entry::Alias(name, better) => {
                *part.ids.names.get_mut(name.index())? = part.ids.name(better)?
            }
            Entry::Edge(time) => part.edges.push(time),
            Entry::Last(span) => part.span = Some(span),
            Entry::Close {
                first_segment,
                segment_bytes,
                ..
            } => part.closed = Some((first_segment, segment_bytes)),
        }
        Some(())
    }
}

pub(crate) fn intern(
    name: Name,
    all: &mut Vec<Name>,
    known: &mut FxHashMap<Name, NameId>,
) -> NameId {
    *known.entry(name).or_insert_with_key(|name| {
        all.push(name.clone());
        NameId::from_index(all.len() - 1)
    })
}

fn index_or_push<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            all.push(item);
            all.len() - 1
        })
}

fn add_or_replace<T, I: Id>(all: &mut Vec<T>, ids: &mut Vec<I>, id: I, item: T) -> Option<()> {
    if id.index() == ids.len() {
        ids.push(I::from_index(all.len()));
        all.push(item);
    } else {
        all[ids.get(id.index())?.index()] = item;
    }
    Some(())
}

impl Run {
    /// Whether damage has been found in what has been read so far.
    pub fn is_damaged(&self) -> bool {
        self.parts.iter().any(|part| !part.damage.is_empty())
    }

    /// Whether what has been read so far holds kinds of data that only a later Kymo knows.
    pub fn has_unknown_data(&self) -> bool {
        self.parts.iter().any(|part| part.damage.has_unknown_data())
    }

    /// A gap for each file in which damage has been found, and one for data of unknown kinds. Call it
    /// after reading the events.
    pub fn damage_gaps(&self) -> Vec<crate::Gap> {
        let mut gaps = Vec::new();
        if self.has_unknown_data() {
            gaps.push(crate::Gap::new(
"unknown_data",
"The run holds kinds of data that this Kymo does not know. They are skipped, or shown \
                 under the category \"unknown\". Read it with the Kymo that recorded it, or a later one",
));
        }
        for part in &self.parts {
            for (file, stretches) in part.damage.files().iter() {
                let bytes: u64 = stretches.iter().map(|(start, end)| end - start).sum();
                let first = stretches.keys().next().copied().unwrap_or_default();
                let effect = match *file == file_names::catalog(&part.folder) {
                    true => "What was defined there is missing, or stands as [damaged …]",
                    false => "The events there are missing",
                };
                gaps.push(crate::Gap::new("damaged_file", format!(
                    "{} is damaged: {bytes} bytes in {} place(s) are skipped, the first at byte \
                     {first}. {effect}, and the rest is read. Copy the run again, if it is whole elsewhere",
                    file.display(),
                    stretches.len())));
            }
        }
        gaps
    }
}
