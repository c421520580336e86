//! Projects marked ranges onto the GPU's streams.
//!
//! A range on the host ends long before the work that it has launched does. Its *projection* on a
//! stream lasts from the first work that it launched there to the end of the last.

use std::collections::BTreeMap;
use std::sync::Arc;

use kymo_store::{DeviceId, GpuEvent, GpuStream, Origin, PartWriter, Work};

use crate::markers::thread_ranges::RangeInstance;
use crate::time_span::TimeSpan;

/// One stream of one GPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StreamKey {
    device: DeviceId,
    stream: u32,
}

/// A range, and the time that its work has covered on one stream so far.
struct Projection {
    range: Arc<RangeInstance>,
    span: TimeSpan,
}

/// The projections that later work may still extend.
#[derive(Default)]
pub struct Projections {
    /// For each stream, the ranges of its latest work, the outermost first.
    open: BTreeMap<StreamKey, Vec<Projection>>,
}

impl Projections {
    /// Takes the next `work`, which was launched in `range`. Writes the projections on its stream
    /// that it does not belong to, as those are complete.
    pub fn add(
        &mut self,
        work: &GpuEvent,
        range: Option<&Arc<RangeInstance>>,
        out: &mut GpuStream,
        part: &mut PartWriter,
    ) {
        let Some((device, stream)) = work.stream() else {
            return;
        };
        // Work that no call has launched, such as a migration, says nothing about ranges.
        if work.correlation == 0 || (range.is_none() && self.open.is_empty()) {
            return;
        }
        let mut ranges =
            Vec::from_iter(std::iter::successors(range, |range| range.parent.as_ref()));
        ranges.reverse();

        let key = StreamKey { device, stream };
        let open = self.open.entry(key).or_default();
        let pairs = open.iter().zip(&ranges);
        let shared = pairs
            .take_while(|(open, range)| Arc::ptr_eq(&open.range, range))
            .count();
        write_and_drop(key, open, shared, out, part);

        for projection in open.iter_mut() {
            projection.span.start = projection.span.start.min(work.start);
            projection.span.end = projection.span.end.max(work.end);
        }
        for range in &ranges[shared..] {
            open.push(Projection {
                range: Arc::clone(range),
                span: TimeSpan::of(work),
            });
        }
    }

    /// Writes the projections that are still open.
    pub fn finish(&mut self, out: &mut GpuStream, part: &mut PartWriter) {
        for (key, mut open) in std::mem::take(&mut self.open) {
            write_and_drop(key, &mut open, 0, out, part);
        }
    }
}

/// Writes and removes a stream's `open` projections from `first_depth` inwards.
fn write_and_drop(
    key: StreamKey,
    open: &mut Vec<Projection>,
    first_depth: usize,
    out: &mut GpuStream,
    part: &mut PartWriter,
) {
    let StreamKey { device, stream } = key;
    for (depth, projection) in (first_depth as u32..).zip(open.drain(first_depth..)) {
        let event = GpuEvent {
            name: projection.range.name,
            start: projection.span.start,
            end: projection.span.end,
            correlation: 0,
            origin: Origin {
                range: Some(projection.range.path),
                ..Origin::default()
            },
            work: Work::Projection {
                device,
                stream,
                depth,
            },
        };
        out.push(&event, part);
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::{Category, RangePath};

    use super::*;
    use crate::testing::TestRecorder;

    fn instance(
        name: &str,
        parent: Option<&Arc<RangeInstance>>,
        part: &mut PartWriter,
    ) -> Arc<RangeInstance> {
        let name = part.name(Category::Nvtx, name);
        let path = part.range(RangePath {
            parent: parent.map(|parent| parent.path),
            name,
        });
        Arc::new(RangeInstance {
            parent: parent.cloned(),
            path,
            name,
        })
    }

    #[test]
    fn each_instance_of_a_range_spans_its_own_work() {
        let mut recorder = TestRecorder::new();
        let epoch = instance("epoch", None, &mut recorder.part);
        let first = instance("step", Some(&epoch), &mut recorder.part);
        let second = instance("step", Some(&epoch), &mut recorder.part);
        let mut out = GpuStream::new(recorder.process);
        let mut projections = Projections::default();
        for (start, range) in [
            (10, Some(&first)),
            (30, Some(&first)),
            (50, Some(&second)),
            (70, None),
        ] {
            let kernel = recorder.kernel("kernel", 1, start, start + 5);
            projections.add(&kernel, range, &mut out, &mut recorder.part);
        }
        out.flush(&mut recorder.part);
        assert_eq!(
            recorder.finish().timeline(),
            ["step 10..35", "epoch 10..55", "step 50..55"]
        );
    }
}
