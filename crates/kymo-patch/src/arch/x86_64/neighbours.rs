//! Room for the probes of functions that have none of their own, as a wrapper that is not
//! optimised has none after its call. It is found in the code around them, once all are placed.

use std::collections::BTreeMap;

use super::body::Body;
use super::layout::Layout;
use super::survey::Survey;
use super::windows::Placer;
use crate::units::{Code, Role};

/// How far a short jump reaches.
const REACH: u64 = 128;

pub struct Neighbours<'a> {
    code: &'a Code<'a>,
    survey: &'a Survey,
    /// The windows before this index are in order.
    sorted: usize,
    /// The start and the end of the others.
    added: BTreeMap<u64, u64>,
}

impl<'a> Neighbours<'a> {
    pub fn new(code: &'a Code<'a>, survey: &'a Survey, layout: &mut Layout) -> Self {
        layout.sort_windows();
        Self {
            code,
            survey,
            sorted: layout.windows.len(),
            added: BTreeMap::new(),
        }
    }

    fn placer<'b>(&'b self, body: &'b Body, layout: &Layout) -> Placer<'b> {
        let sorted = &layout.windows[..self.sorted];
        Placer::around(body, self.survey, |address| {
            let earlier = sorted[..sorted.partition_point(|it| it.code.start <= address)].last();
            let added = self
                .added
                .range(..=address)
                .next_back()
                .map(|(_, end)| *end);
            earlier
                .map(|it| it.code.end)
                .max(added)
                .is_some_and(|end| address < end)
        })
    }

    /// Moves `line` of function number `id`, unless it is moved already. Says whether it then is.
    pub fn cover(&mut self, body: &Body, line: usize, id: u32, layout: &mut Layout) -> bool {
        let (first_new, mut own) = (layout.windows.len(), self.placer(body, layout));
        let address = body.lines[line].address();
        let units = &self.code.units;
        let near = units.partition_point(|it| it.limit + REACH <= address)
            ..units.partition_point(|it| it.code.start < address + REACH);
        let others = near
            .filter(|it| units[*it].role == Role::Function && !body.holds(units[*it].code.start));
        let mut hosts = others.filter_map(|unit| Body::decode(self.code, self.survey, unit).ok());
        let is_covered = own.cover_cleanly(line)
            || hosts.any(|mut host| {
                // Its own probes must not come along.
                host.lines
                    .iter_mut()
                    .for_each(|it| it.is_movable &= it.probes == Default::default());
                let mut lender = self.placer(&host, layout);
                own.cover_through(line, &mut lender)
                    .then(|| lender.finish(id, layout))
                    .is_some()
            });
        own.finish(id, layout);
        self.added.extend(
            layout.windows[first_new..]
                .iter()
                .map(|it| (it.code.start, it.code.end)),
        );
        is_covered
    }
}
