//! Borrows room from neighbouring functions, for probes that have none in their own.
//!
//! An unoptimised wrapper, for one, has only two or three bytes after its call. Those can hold a
//! short jump to a *hop*, a long jump to the trampoline, which then lies in a function nearby. This
//! is tried last, once every function has placed its own patch sites.

use std::collections::BTreeMap;

use super::body::Body;
use super::encoding::SHORT_JUMP_REACH;
use super::layout::Layout;
use super::sites::SitePlacer;
use super::survey::Survey;
use crate::probes::CallProbes;
use crate::units::{CodeMap, Role};

/// Adds patch sites between those that a layout has already.
pub struct Neighbours<'a> {
    code: &'a CodeMap<'a>,
    survey: &'a Survey,
    /// How many sites the layout had at the start. Those are sorted by address.
    sorted_count: usize,
    /// The end of each site that has been added since, by its start.
    added_sites: BTreeMap<u64, u64>,
}

impl<'a> Neighbours<'a> {
    pub fn new(code: &'a CodeMap<'a>, survey: &'a Survey, layout: &mut Layout) -> Self {
        layout.sort_sites();
        Self {
            code,
            survey,
            sorted_count: layout.sites.len(),
            added_sites: BTreeMap::new(),
        }
    }

    /// Covers instruction `index` of `body` with a patch site, unless it is in one already. Returns
    /// whether there was room. New sites belong to `function`, in whichever function they lie.
    pub fn cover(&mut self, body: &Body, index: usize, function: u32, layout: &mut Layout) -> bool {
        let first_new = layout.sites.len();
        let mut own = self.placer(body, layout);
        let mut is_covered = own.cover_without_redirecting(index);
        if !is_covered {
            for neighbour in self.bodies_near(body, body.instructions[index].address()) {
                let mut lender = self.placer(&neighbour, layout);
                is_covered = own.cover_with_borrowed_hop(index, &mut lender);
                if is_covered {
                    lender.finish(function, layout);
                    break;
                }
            }
        }
        own.finish(function, layout);
        for site in &layout.sites[first_new..] {
            self.added_sites.insert(site.code.start, site.code.end);
        }
        is_covered
    }

    /// Decodes the functions other than `own` that a short jump at `address` may reach.
    fn bodies_near(&self, own: &Body, address: u64) -> impl Iterator<Item = Body<'a>> {
        let units = &self.code.units;
        let first = units.partition_point(|unit| unit.limit + SHORT_JUMP_REACH <= address);
        let end = units.partition_point(|unit| unit.code.start < address + SHORT_JUMP_REACH);
        (first..end).filter_map(|index| {
            let unit = &units[index];
            if unit.role != Role::Function || own.holds(unit.code.start) {
                return None;
            }
            let mut neighbour = Body::decode(self.code, self.survey, index).ok()?;
            // A moved instruction brings its probes along, and they would carry the borrower's id.
            for instruction in &mut neighbour.instructions {
                instruction.is_movable &= instruction.probes == CallProbes::default();
            }
            Some(neighbour)
        })
    }

    fn placer<'b>(&'b self, body: &'b Body, layout: &Layout) -> SitePlacer<'b> {
        SitePlacer::around(body, self.survey, |address| {
            self.is_in_site(address, layout)
        })
    }

    fn is_in_site(&self, address: u64, layout: &Layout) -> bool {
        let sorted = &layout.sites[..self.sorted_count];
        let after = sorted.partition_point(|site| site.code.start <= address);
        let sorted_site = sorted[..after].last();
        let added_site = self.added_sites.range(..=address).next_back();
        sorted_site.is_some_and(|site| address < site.code.end)
            || added_site.is_some_and(|(_, end)| address < *end)
    }
}
