//! Writes the events of one process, which come in order of their starts. It finds what lies inside
//! what, and the launch of each piece of GPU work.

use std::collections::BTreeMap;

use kymo_store::*;

use super::staging::{Event, Shape};

/// Of launches, and of allocations. Far more than are under way at once.
const MAX_REMEMBERED: usize = 1 << 18;

#[derive(Default)]
struct Open {
    regions: Option<RegionStream>,
    /// Those of the open regions.
    ends: Vec<u64>,
    calls: Vec<Held>,
    markers: Vec<Held>,
}

/// A span that is stored after those inside it.
struct Held {
    event: GpuEvent,
    arguments: Option<(u32, Vec<u64>)>,
    /// Its own, if it is a marker.
    path: Option<RangeId>,
}

pub struct Nesting {
    pub process: ProcessId,
    threads: BTreeMap<ThreadId, Open>,
    out: GpuStream,
    readings: ObservationStream,
    launches: BTreeMap<u64, Origin>,
    /// By address, as a release says no more than that.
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

impl Held {
    fn write(&self, out: &mut GpuStream, part: &mut PartWriter) {
        out.push_with(
            &self.event,
            self.arguments.as_ref().map(|(id, values)| (*id, &**values)),
            part,
        );
    }
}

impl Open {
    fn close_until(&mut self, time: u64, out: &mut GpuStream, part: &mut PartWriter) {
        while let Some((end, regions)) = self
            .ends
            .pop_if(|end| *end <= time)
            .zip(self.regions.as_mut())
        {
            regions.exit(Nanos(end), Ending::Returned);
        }
        for stack in [&mut self.calls, &mut self.markers] {
            while let Some(held) = stack.pop_if(|it| it.event.end.0 <= time) {
                if let Some(Work::Range(outer)) = stack.last_mut().map(|it| &mut it.event.work) {
                    outer.inner_ns.0 += held.event.duration().0;
                }
                held.write(out, part);
            }
        }
    }

    /// Whether it ends before the open span of its kind.
    fn has_room(&self, it: &Event) -> bool {
        let outer_end = match it.shape {
            Shape::Region => self.ends.last().copied(),
            Shape::Marker => self.markers.last().map(|it| it.event.end.0),
            Shape::Work(Work::Call) => self.calls.last().map(|it| it.event.end.0),
            _ => return false,
        };
        outer_end.is_none_or(|end| it.end <= end)
    }

    fn enter(
        &mut self,
        thread: ThreadId,
        it: &Event,
        texts: &mut Signatures,
        part: &mut PartWriter,
    ) {
        let regions = self
            .regions
            .get_or_insert_with(|| RegionStream::new(thread, Nanos(it.start)));
        regions.flush_if_full(part);
        regions.enter(Nanos(it.start), it.name, true, 0);
        it.arguments
            .iter()
            .for_each(|[_, name, text]| regions.note(texts.annotation(name, text, part)));
        self.ends.push(it.end);
    }
}

impl Nesting {
    pub fn new(process: ProcessId) -> Self {
        let (threads, readings, launches, allocations) = Default::default();
        Self {
            process,
            threads,
            out: GpuStream::new(process),
            readings,
            launches,
            allocations,
        }
    }

    pub fn add(&mut self, it: Event, signatures: &mut Signatures, part: &mut PartWriter) {
        let Event {
            name,
            start,
            end,
            correlation,
            thread,
            ..
        } = it;
        let (origin, work) = (
            Origin {
                thread,
                range: it.range,
                ..Origin::default()
            },
            range(None),
        );
        let mut event = GpuEvent {
            name,
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            origin,
            work,
        };
        match (it.shape, thread) {
            (Shape::Reading(counter, owner, value), _) => {
                let reading = Reading {
                    counter,
                    owner,
                    time: Nanos(start),
                    value,
                };
                return self.readings.push(Observation::Reading(reading), part);
            }
            (Shape::Work(work), _) if work != Work::Call => {
                event = self.launched(GpuEvent { work, ..event }, part)
            }
            (_, Some(thread)) => return self.add_span(thread, &it, event, signatures, part),
            (_, None) => {}
        }
        let counts = it.counts.iter().map(|(name, value)| (&**name, *value));
        let arguments = signatures
            .of_counts(counts, part)
            .or_else(|| signatures.of_texts(&it.arguments, part));
        Held {
            event,
            arguments,
            path: None,
        }
        .write(&mut self.out, part);
    }

    /// With what its launch, and for a release the allocation, tell of it.
    fn launched(&mut self, mut event: GpuEvent, part: &mut PartWriter) -> GpuEvent {
        if let Some(launch) = self.launches.get(&event.correlation) {
            event.origin.thread = launch.thread;
            event.origin.range = event.origin.range.or(launch.range);
        }
        match &mut event.work {
            Work::Allocation(it) if it.address == 0 => {}
            Work::Allocation(it) if !it.is_release => {
                remember(&mut self.allocations, it.address, *it)
            }
            Work::Allocation(it) => {
                if let Some(known) = self
                    .allocations
                    .remove(&it.address)
                    .filter(|known| it.bytes == 0 || it.device != known.device)
                {
                    *it = Allocation {
                        is_release: true,
                        ..known
                    };
                    let category = Category::RocmMemoryAllocation;
                    event.name = part.name(category, &it.name(category));
                }
            }
            _ => {}
        }
        event
    }

    /// One that overlaps the end of another is stored as a range that need not nest.
    fn add_span(
        &mut self,
        thread: ThreadId,
        it: &Event,
        mut event: GpuEvent,
        signatures: &mut Signatures,
        part: &mut PartWriter,
    ) {
        let open = self.threads.entry(thread).or_default();
        open.close_until(it.start, &mut self.out, part);
        let (nests, outer) = (
            open.has_room(it),
            open.markers.last().and_then(|it| it.path),
        );
        if nests && it.shape == Shape::Region {
            return open.enter(thread, it, signatures, part);
        }
        if it.correlation != 0 {
            event.origin.range = outer;
            remember(&mut self.launches, it.correlation, event.origin);
        }
        let mut held = Held {
            event,
            arguments: signatures.of_texts(&it.arguments, part),
            path: None,
        };
        if !nests {
            held.write(&mut self.out, part);
        } else if it.shape == Shape::Marker {
            (held.event.work, held.event.origin.range) =
                (range(Some(part.name(Category::Symbol, ""))), outer);
            held.path = Some(part.range(RangePath {
                parent: outer,
                name: it.name,
            }));
            open.markers.push(held);
        } else {
            held.event.work = Work::Call;
            open.calls.push(held);
        }
    }

    pub fn finish(mut self, part: &mut PartWriter) {
        for open in self.threads.values_mut() {
            open.close_until(u64::MAX, &mut self.out, part);
            open.regions.iter_mut().for_each(|it| it.flush(part));
        }
        self.out.flush(part);
        self.readings.flush(part);
    }
}
