//! Stores the imported events of one process, which come in order of their starts.
//!
//! Files give only the times of each span. This finds which spans lie inside which, and which call
//! has launched each piece of GPU work.

use std::collections::BTreeMap;

use kymo_store::{
    Allocation, AttachedValues, Category, Ending, GpuEvent, GpuStream, MarkedRange, NameId, Nanos,
    Observation, ObservationStream, Origin, PartWriter, ProcessId, RangeId, RangePath, Reading,
    RegionStream, Signatures, ThreadId, Work,
};

use crate::staging::{Event, EventKind};

/// How many launches, and how many allocations, are remembered. That is far more than are under way
/// at once.
const MAX_REMEMBERED: usize = 1 << 18;

/// The spans that are open on one thread. Regions, GPU calls and markers each nest among their own
/// kind.
#[derive(Default)]
struct OpenSpans {
    regions: Option<RegionStream>,
    /// When each open region ends.
    ends: Vec<u64>,
    calls: Vec<PendingSpan>,
    markers: Vec<PendingSpan>,
}

/// A GPU call or a marker, which is stored only after those inside it.
struct PendingSpan {
    event: GpuEvent,
    /// The id of its signature, and the values.
    arguments: Option<AttachedValues>,
    /// For a marker, the path of ranges that ends in it.
    path: Option<RangeId>,
}

/// The state of one process's events.
pub struct Nesting {
    pub process: ProcessId,
    threads: BTreeMap<ThreadId, OpenSpans>,
    out: GpuStream,
    readings: ObservationStream,
    /// Where each GPU call was made, by its correlation id.
    launches: BTreeMap<u64, Origin>,
    /// The live allocations by their address, which is all that a release says.
    allocations: BTreeMap<u64, Allocation>,
}

fn remember<T>(known: &mut BTreeMap<u64, T>, key: u64, value: T) {
    known.insert(key, value);
    if known.len() > MAX_REMEMBERED {
        known.pop_first();
    }
}

fn range(domain: Option<NameId>) -> Work {
    Work::Range(MarkedRange {
        domain,
        inner_ns: Nanos::ZERO,
        bytes: None,
    })
}

impl PendingSpan {
    fn write(&self, out: &mut GpuStream, part: &mut PartWriter) {
        out.push_with(&self.event, self.arguments.as_ref(), part);
    }
}

impl OpenSpans {
    /// Ends the spans that are over at `time`.
    fn close_until(&mut self, time: u64, out: &mut GpuStream, part: &mut PartWriter) {
        while let Some((end, regions)) = self
            .ends
            .pop_if(|end| *end <= time)
            .zip(self.regions.as_mut())
        {
            regions.exit(Nanos(end), Ending::Returned);
        }
        for stack in [&mut self.calls, &mut self.markers] {
            while let Some(pending) = stack.pop_if(|span| span.event.end.0 <= time) {
                if let Some(Work::Range(outer)) = stack.last_mut().map(|span| &mut span.event.work)
                {
                    outer.inner_ns.0 += pending.event.duration().0;
                }
                pending.write(out, part);
            }
        }
    }

    /// Whether a span ends before the innermost open one of its kind does, and so nests in it.
    fn has_room(&self, event: &Event) -> bool {
        let outer_end = match event.kind {
            EventKind::Region => self.ends.last().copied(),
            EventKind::Marker => self.markers.last().map(|span| span.event.end.0),
            EventKind::Work(Work::Call) => self.calls.last().map(|span| span.event.end.0),
            _ => return false,
        };
        outer_end.is_none_or(|end| event.end <= end)
    }

    fn enter(
        &mut self,
        thread: ThreadId,
        event: &Event,
        texts: &mut Signatures,
        part: &mut PartWriter,
    ) {
        let regions = self
            .regions
            .get_or_insert_with(|| RegionStream::new(thread, Nanos(event.start)));
        regions.flush_if_full(part);
        regions.enter(Nanos(event.start), event.name, true, 0);
        for [_, name, text] in &event.arguments {
            regions.note(texts.annotation(name, text, part));
        }
        self.ends.push(event.end);
    }
}

impl Nesting {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            threads: BTreeMap::new(),
            out: GpuStream::new(process),
            readings: ObservationStream::default(),
            launches: BTreeMap::new(),
            allocations: BTreeMap::new(),
        }
    }

    /// Takes the next event.
    pub fn add(&mut self, imported: Event, signatures: &mut Signatures, part: &mut PartWriter) {
        let Event {
            name,
            start,
            end,
            correlation,
            thread,
            ..
        } = imported;
        let origin = Origin {
            thread,
            range: imported.range,
            ..Origin::default()
        };
        let work = range(None);
        let mut event = GpuEvent {
            name,
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            origin,
            work,
        };
        match (imported.kind, thread) {
            (EventKind::Reading(counter, owner, value), _) => {
                let reading = Reading {
                    counter,
                    owner,
                    time: Nanos(start),
                    value,
                };
                return self.readings.push(Observation::Reading(reading), part);
            }
            (EventKind::Work(work), _) if work != Work::Call => {
                event = self.launched(GpuEvent { work, ..event }, part)
            }
            (_, Some(thread)) => return self.add_span(thread, &imported, event, signatures, part),
            (_, None) => {}
        }
        let counts = imported
            .counts
            .iter()
            .map(|(name, value)| (&**name, *value));
        let arguments = signatures
            .of_counts(counts, part)
            .or_else(|| signatures.of_texts(&imported.arguments, part));
        PendingSpan {
            event,
            arguments,
            path: None,
        }
        .write(&mut self.out, part);
    }

    /// Completes GPU work with what its launch tells of it, and a release with its allocation.
    fn launched(&mut self, mut event: GpuEvent, part: &mut PartWriter) -> GpuEvent {
        if let Some(launch) = self.launches.get(&event.correlation) {
            event.origin.thread = launch.thread;
            event.origin.range = event.origin.range.or(launch.range);
        }
        match &mut event.work {
            Work::Allocation(allocation) if allocation.address == 0 => {}
            Work::Allocation(allocation) if !allocation.is_release => {
                remember(&mut self.allocations, allocation.address, *allocation)
            }
            Work::Allocation(allocation) => {
                if let Some(known) = self
                    .allocations
                    .remove(&allocation.address)
                    .filter(|known| allocation.bytes == 0 || allocation.device != known.device)
                {
                    *allocation = Allocation {
                        is_release: true,
                        ..known
                    };
                    let category = Category::RocmMemoryAllocation;
                    event.name = part.name(category, &allocation.name(category));
                }
            }
            _ => {}
        }
        event
    }

    /// Opens a span on a thread. One that overlaps the end of another is stored as a range that
    /// need not nest.
    fn add_span(
        &mut self,
        thread: ThreadId,
        imported: &Event,
        mut event: GpuEvent,
        signatures: &mut Signatures,
        part: &mut PartWriter,
    ) {
        let open = self.threads.entry(thread).or_default();
        open.close_until(imported.start, &mut self.out, part);
        let nests = open.has_room(imported);
        let outer = open.markers.last().and_then(|marker| marker.path);
        if nests && imported.kind == EventKind::Region {
            return open.enter(thread, imported, signatures, part);
        }
        if imported.correlation != 0 {
            event.origin.range = outer;
            remember(&mut self.launches, imported.correlation, event.origin);
        }
        let mut pending = PendingSpan {
            event,
            arguments: signatures.of_texts(&imported.arguments, part),
            path: None,
        };
        if !nests {
            pending.write(&mut self.out, part);
        } else if imported.kind == EventKind::Marker {
            pending.event.work = range(Some(part.name(Category::Symbol, "")));
            pending.event.origin.range = outer;
            pending.path = Some(part.range(RangePath {
                parent: outer,
                name: imported.name,
            }));
            open.markers.push(pending);
        } else {
            pending.event.work = Work::Call;
            open.calls.push(pending);
        }
    }

    pub fn finish(mut self, part: &mut PartWriter) {
        for open in self.threads.values_mut() {
            open.close_until(u64::MAX, &mut self.out, part);
            if let Some(regions) = &mut open.regions {
                regions.flush(part);
            }
        }
        self.out.flush(part);
        self.readings.flush(part);
    }
}
