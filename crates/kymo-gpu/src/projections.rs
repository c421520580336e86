//! Each marked range as a stream saw it: from the first work that it launched there to the last.

use std::collections::BTreeMap;
use std::rc::Rc;

use kymo_store::*;

use crate::markers::Instance;

/// By stream: the ranges of its last work, the outermost first, each with its times so far.
#[derive(Default)]
pub struct Projections(BTreeMap<(DeviceId, u32), Vec<Projected>>);

type Projected = (Rc<Instance>, [u64; 2]);

/// The ranges that have ended on one stream.
pub struct Ended((DeviceId, u32), usize, Vec<Projected>);

impl Projections {
    pub fn add(&mut self, work: &GpuEvent, range: Option<&Rc<Instance>>) -> Option<Ended> {
        let stream = work
            .stream()
            .filter(|_| work.correlation != 0 && (range.is_some() || !self.0.is_empty()))?;
        let mut chain: Vec<_> = std::iter::successors(range, |it| it.parent.as_ref()).collect();
        chain.reverse();
        let open = self.0.entry(stream).or_default();
        let kept = open
            .iter()
            .zip(&chain)
            .take_while(|((open, _), new)| Rc::ptr_eq(open, new))
            .count();
        let ended = Ended(stream, kept, open.split_off(kept));
        open.extend(
            chain[kept..]
                .iter()
                .map(|it| (Rc::clone(it), [work.start.0, work.end.0])),
        );
        open.iter_mut().for_each(|(_, [start, end])| {
            (*start, *end) = (work.start.0.min(*start), work.end.0.max(*end))
        });
        Some(ended)
    }

    pub fn finish(&mut self) -> impl Iterator<Item = Ended> {
        std::mem::take(&mut self.0)
            .into_iter()
            .map(|(stream, open)| Ended(stream, 0, open))
    }
}

impl Ended {
    pub fn write(self, out: &mut GpuStream, part: &mut PartWriter) {
        let Self((device, stream), first_depth, ranges) = self;
        for (depth, (range, [start, end])) in (first_depth as u32..).zip(ranges) {
            let (origin, work) = (
                Origin {
                    range: Some(range.path),
                    ..Origin::default()
                },
                Work::Projection {
                    device,
                    stream,
                    depth,
                },
            );
            out.push(
                &GpuEvent {
                    name: range.name,
                    start: Nanos(start),
                    end: Nanos(end),
                    correlation: 0,
                    origin,
                    work,
                },
                part,
            );
        }
    }
}
