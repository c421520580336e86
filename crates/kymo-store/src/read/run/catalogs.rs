//! Reads the *catalog* of each part of a run, which defines its names, processes, threads and
//! stacks. Each part numbers those from zero, so they get new ids that hold across the run.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::{Run, intern};
use crate::format::catalog::Entry;
use crate::format::chunk::Scanner;
use crate::format::file_names;
use crate::read::part::{IdMap, Part};
use crate::read::stand_ins;
use crate::write::directory;
use crate::{
    Category, CodeObject, CounterId, CoveragePoint, Device, DeviceId, Gap, GpuCode, Host, Id,
    Launch, Location, Name, NameId, Process, ProcessId, RangeId, RangePath, Result,
};

impl Run {
    pub(super) fn add_part(
        &mut self,
        folder: &Path,
        names: &mut FxHashMap<Name, NameId>,
    ) -> Result<()> {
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
                let is_it = |other: &Device| {
                    is_unique && (other.host, &other.uuid) == (device.host, &device.uuid)
                };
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
            Entry::Instruction(id, instruction) => add_or_replace(
                &mut self.instructions,
                &mut part.ids.instructions,
                id,
                instruction,
            )?,
            Entry::PcLosses(process, more) => self.gpu_code(process, part)?.losses += more,
            Entry::RegionMetrics(metrics) => {
                let ids = metrics
                    .into_iter()
                    .map(|metric| index_or_push(&mut self.region_metrics, metric));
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
