//! Adds what one recorder has defined to the whole run: names, processes, threads, stacks and more.
//!
//! The definitions are the entries of the *catalog* of a *part*, which is the folder that the recorder
//! has written. Each part numbers them from zero, so they get new ids that hold across the run.

use super::Run;
use crate::format::catalog::Entry;
use crate::format::malformed::{Malformed, look_up};
use crate::read::part::{Closing, IdMap, Part};
use crate::read::stand_ins;
use crate::{
    Category, CounterId, CoveragePoint, Device, DeviceId, Frame, Gap, Id, Location, LocationId,
    Name, NameId, PointHits, Process, ProcessId, RangeId, RangePath, Sampling,
};

impl Run {
    /// Takes in the next entry of a part's catalog.
    pub(crate) fn define(&mut self, entry: Entry, part: &mut Part) -> Result<(), Malformed> {
        // Only the last entry can close a part.
        part.closed = None;
        let ids = &mut part.ids;
        match entry {
            Entry::Name(name) => self.define_name(name, part)?,
            Entry::Alias(name, better) => {
                let better = run_name(ids, better)?;
                *ids.names
                    .get_mut(name.index())
                    .ok_or(Malformed::UndefinedId)? = better;
            }
            Entry::Location { module, address } => {
                self.stacks.locations.push(Location {
                    module: run_name(ids, module)?,
                    address,
                    frames: Vec::new(),
                });
                ids.locations.end += 1;
            }
            Entry::Frames(location, frames) => self.define_frames(location, frames, ids)?,
            Entry::Path(path) => {
                self.stacks
                    .paths
                    .push(ids.stack(path).ok_or(Malformed::UndefinedId)?);
                ids.paths.end += 1;
            }
            Entry::Start { host, anchor } => {
                ids.host = Some(index_or_push(&mut self.hosts, host));
                part.anchor = anchor;
            }
            Entry::Process(id, process) => self.define_process(id, process, part)?,
            Entry::Thread(id, mut thread) => {
                thread.process = look_up(&ids.processes, thread.process.index())?;
                add_or_replace(&mut self.threads, &mut ids.threads, id, thread)?;
            }
            Entry::Counter(counter) => {
                let index = index_or_push(&mut self.counters, counter);
                ids.counters.push(CounterId::from_index(index));
            }
            Entry::RegionMetrics(metrics) => {
                ids.metrics.clear();
                for metric in metrics {
                    ids.metrics
                        .push(index_or_push(&mut self.region_metrics, metric));
                }
            }
            Entry::Sampling(sampling) => self.define_sampling(sampling),

            Entry::Device(device) => self.define_device(device, ids)?,
            Entry::Range(path) => self.define_range(path, ids)?,
            Entry::Signature(parameters) => ids.signatures.push(parameters),
            Entry::StreamName {
                process,
                stream,
                name,
            } => {
                let process = look_up(&ids.processes, process.index())?;
                self.stream_names.insert((process, stream), name);
            }
            Entry::CodeObject {
                process,
                id,
                mut object,
            } => {
                object.device = look_up(&ids.devices, object.device.index())?;
                self.process_mut(process, ids)?
                    .gpu_code
                    .objects
                    .insert(id, object);
            }
            Entry::Communicator {
                process,
                handle,
                communicator,
            } => {
                self.process_mut(process, ids)?
                    .communicators
                    .insert(handle, communicator);
            }
            Entry::Instruction(id, instruction) => {
                add_or_replace(
                    &mut self.instructions,
                    &mut ids.instructions,
                    id,
                    instruction,
                )?;
            }
            Entry::PcLosses(process, more) => {
                self.process_mut(process, ids)?.gpu_code.losses += more
            }

            Entry::Module(module) => {
                if !self
                    .modules
                    .iter()
                    .any(|known| known.identity == module.identity)
                {
                    self.modules.push(module);
                }
            }
            Entry::Unpatched(unpatched) => {
                // The name is only checked here, as an alias for it may follow.
                run_name(ids, unpatched.name)?;
                part.unpatched.push(unpatched);
            }
            Entry::ProbeCost(cost) => self.measured_probe_costs.push(cost),
            Entry::Point(point) => self.define_point(point, ids)?,
            Entry::Hits(hits) => self.add_hits(&hits, ids)?,
            Entry::Causal(entry) => part.causal.add(entry)?,

            Entry::Gap(gap) => self.add_gap_once(gap),
            Entry::GapText(text) => self.add_gap_once(Gap::new(Gap::UNCLASSIFIED, text)),
            Entry::Totals(totals) => part.totals = totals,
            Entry::SyncPoint(point) => part.sync_points.push(point),
            Entry::Launch(launch) => part.launch = Some(launch),
            Entry::Edge(time) => part.edges.push(time),
            Entry::Last(span) => part.span = Some(span),
            Entry::Close {
                first_segment,
                segment_bytes,
                ..
            } => {
                part.closed = Some(Closing {
                    first_segment,
                    segment_bytes,
                });
            }
            Entry::Counts(_) => {}
            Entry::Unknown => part.damage.note_unknown(),
        }
        Ok(())
    }

    fn add_gap_once(&mut self, gap: Gap) {
        index_or_push(&mut self.gaps, gap);
    }

    fn define_name(&mut self, mut name: Name, part: &mut Part) -> Result<(), Malformed> {
        if name.category == Category::UNKNOWN {
            part.damage.note_unknown();
        }
        if matches!(name.category, Category::Custom(_)) {
            index_or_push(&mut self.custom_categories, name.category);
        }
        if let Some(declaration) = &mut name.declaration {
            declaration.module = run_name(&part.ids, declaration.module)?;
            if let Some(file) = &mut declaration.file {
                *file = run_name(&part.ids, *file)?;
            }
        }
        part.ids.names.push(self.intern(name));
        Ok(())
    }

    fn define_frames(
        &mut self,
        location: LocationId,
        mut frames: Vec<Frame>,
        ids: &IdMap,
    ) -> Result<(), Malformed> {
        for frame in &mut frames {
            frame.function = run_name(ids, frame.function)?;
            if let Some(file) = &mut frame.file {
                *file = run_name(ids, *file)?;
            }
        }
        let location = ids.location(location).ok_or(Malformed::UndefinedId)?;
        self.stacks.locations[location.index()].frames = frames;
        Ok(())
    }

    fn define_process(
        &mut self,
        id: ProcessId,
        mut process: Process,
        part: &mut Part,
    ) -> Result<(), Malformed> {
        process.host = part.ids.host.ok_or(Malformed::UndefinedId)?;
        process.job = part.job();
        // A later description replaces the process, but not what other entries have added to it.
        if let Ok(earlier) = self.process_mut(id, &part.ids) {
            process.gpu_code = std::mem::take(&mut earlier.gpu_code);
            process.communicators = std::mem::take(&mut earlier.communicators);
        }
        add_or_replace(&mut self.processes, &mut part.ids.processes, id, process)
    }

    /// The process that has this id in a part.
    fn process_mut(&mut self, id: ProcessId, ids: &IdMap) -> Result<&mut Process, Malformed> {
        let id = look_up(&ids.processes, id.index())?;
        Ok(&mut self.processes[id.index()])
    }

    fn define_sampling(&mut self, sampling: Sampling) {
        if self.is_sampled && sampling != self.sampling {
            let text = "These runs sampled different events, whose weights do not add up. \
                        Read them one at a time";
            self.add_gap_once(Gap::new("mixed_sampling_events", text));
        }
        self.sampling = sampling;
        self.is_sampled = true;
    }

    fn define_device(&mut self, mut device: Device, ids: &mut IdMap) -> Result<(), Malformed> {
        device.host = ids.host.ok_or(Malformed::UndefinedId)?;
        // Two sources may describe one GPU differently, so a PCI address or a UUID decides. The ids
        // that imports make up prove nothing.
        let has_real_id = device.uuid.contains(':') || device.uuid.starts_with("GPU-");
        let is_same =
            |other: &Device| has_real_id && other.host == device.host && other.uuid == device.uuid;
        let index = match self.devices.iter().position(is_same) {
            Some(index) => index,
            None => index_or_push(&mut self.devices, device),
        };
        ids.devices.push(DeviceId::from_index(index));
        Ok(())
    }

    fn define_range(&mut self, mut path: RangePath, ids: &mut IdMap) -> Result<(), Malformed> {
        if let Some(parent) = &mut path.parent {
            *parent = look_up(&ids.ranges, parent.index())?;
        }
        path.name = run_name(ids, path.name)?;
        ids.ranges.push(RangeId::from_index(self.ranges.len()));
        self.ranges.push(path);
        Ok(())
    }

    /// Defines a point of coverage, unless another part has the same one.
    fn define_point(&mut self, mut point: CoveragePoint, ids: &mut IdMap) -> Result<(), Malformed> {
        point.module = run_name(ids, point.module)?;
        point.function = run_name(ids, point.function)?;
        for (file, _) in &mut point.lines {
            *file = run_name(ids, *file)?;
        }
        let key = (point.module, point.function, point.address, point.is_block);
        let index = *self.point_ids.entry(key).or_insert_with(|| {
            self.points.push(point);
            self.points.len() - 1
        });
        ids.points.push(index);
        Ok(())
    }

    fn add_hits(&mut self, hits: &[PointHits], ids: &IdMap) -> Result<(), Malformed> {
        for hit in hits {
            let index = look_up(&ids.points, hit.point as usize)?;
            if index != stand_ins::LOST_POINT {
                let count = &mut self.points[index].count;
                *count = count.saturating_add(hit.increase);
            }
        }
        Ok(())
    }
}

/// The run's id for one of a part's names.
fn run_name(ids: &IdMap, name: NameId) -> Result<NameId, Malformed> {
    look_up(&ids.names, name.index())
}

/// The index of `item` in `all`, to which it is added if it is new.
pub(super) fn index_or_push<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    if let Some(index) = all.iter().position(|known| *known == item) {
        return index;
    }
    all.push(item);
    all.len() - 1
}

/// Stores `item` in the run's list `all`, under a part's `id`. That is either the next in the part's
/// list of `ids`, or an earlier one whose item is replaced.
fn add_or_replace<T, I: Id>(
    all: &mut Vec<T>,
    ids: &mut Vec<I>,
    id: I,
    item: T,
) -> Result<(), Malformed> {
    if id.index() == ids.len() {
        ids.push(I::from_index(all.len()));
        all.push(item);
    } else {
        all[look_up(ids, id.index())?.index()] = item;
    }
    Ok(())
}
