//! Common questions to a [`Summary`], which holds the sums of a run (a stored recording): which
//! time it covers, and which names took the longest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Category, NameId, Nanos, Run, TimeRange, TimeRangeSet};

use super::accumulators::Summary;
use super::accumulators::calls::NameTotals;
use super::accumulators::messages::Traffic;
use super::accumulators::profile::{LineSamples, SampleSum};
use crate::stacks::owner::library_name;

impl Summary {
    /// The time from the first process's start to the last one's end, within the range that was read.
    pub fn extent(&self, run: &Run) -> TimeRange {
        let span = &self.time_span;
        // The events stand in for the processes whose own times are not known.
        let (mut from, mut to) = (span.first_event, span.last_event);
        for process in &run.processes {
            if !process.start.is_zero() {
                from = from.min(process.start);
            }
            if let Some(end) = process.end {
                to = to.max(end);
            }
        }
        let to = to.min(span.read_to);
        TimeRange {
            from: from.max(span.read_from).min(to),
            to,
        }
    }

    /// The nanoseconds of [`Self::extent`] that were both recorded and read.
    pub fn elapsed_ns(&self, run: &Run) -> u64 {
        let extent = self.extent(run);
        run.seen_between(None, extent.from, extent.to).0
    }

    /// The totals of a region, a kernel or a kind of copy.
    pub fn totals(&self, name: NameId) -> &NameTotals {
        &self.calls.by_name[name.index()]
    }

    /// The names of these `categories` that occurred, the one with the longest total first.
    pub fn longest_names(&self, run: &Run, categories: &[Category]) -> Vec<NameId> {
        let mut ids = Vec::new();
        for (id, (name, totals)) in NameId::enumerate(run.names.iter().zip(&self.calls.by_name)) {
            if categories.contains(&name.category) && (totals.calls > 0 || totals.total_ns > 0) {
                ids.push(id);
            }
        }
        ids.sort_by_key(|id| (Reverse(self.totals(*id).total_ns), run.text(*id)));
        ids
    }

    /// The samples on each line of the user's own code, with those in the libraries that it calls,
    /// the heaviest first.
    pub fn own_lines(&self) -> Vec<LineSamples> {
        let sites = &self.stacks.sites;
        let samples = self.stacks.samples.iter();
        LineSamples::sum_up(samples.filter_map(|(site, sum)| Some((sites.line(*site)?, *sum))))
    }

    /// The samples in each binary and Python package itself, the heaviest first.
    pub fn libraries<'a>(&self, run: &'a Run) -> Vec<(&'a str, SampleSum)> {
        let mut libraries = BTreeMap::<_, SampleSum>::new();
        for (module, samples) in &self.profile.by_module {
            *libraries
                .entry(library_name(run.text(*module)))
                .or_default() += *samples;
        }
        let mut rows = Vec::from_iter(libraries);
        rows.sort_by_key(|(_, samples)| Reverse(*samples));
        rows
    }

    /// The messages of MPI and OpenSHMEM by their size, which is rounded up to a power of two.
    pub fn message_sizes(&self) -> &BTreeMap<u64, Traffic> {
        &self.messages.by_size
    }

    /// Whether nothing was left out before the summary's end, so that it has counted the instances
    /// of each region from the first.
    pub(crate) fn is_from_the_start(&self, run: &Run) -> bool {
        self.time_span.read_from == Nanos::ZERO && run.within.is_none()
    }
}

/// The stretches of time that were recorded, narrowed to those of `--within` if that is given.
pub fn seen_stretches(run: &Run) -> TimeRangeSet {
    match &run.within {
        Some(within) => within.of(None).clone(),
        None => TimeRangeSet::new(run.windows.clone().unwrap_or(vec![TimeRange::ALL])),
    }
}
