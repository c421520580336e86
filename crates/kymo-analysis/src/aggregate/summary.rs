//! Totals for each name, and the call tree.

use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::aggregate::cache::Renaming;
use crate::cpu::repeats::Repeats;
use crate::diff::noise::Moments;
use crate::diff::slices::Slices;
use crate::gpu::usage::GpuUses;
use crate::ranks::communicators::Usages;
use crate::waits::intervals::Stays;
use crate::{CallTree, Hardware, Profile, Runtimes, Throttling};

/// The sums for one region, kernel or kind of copy.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Totals {
    /// Calls or dispatches.
    pub calls: u64,
    /// Recursion counts once.
    pub total_ns: u64,
    /// Without the regions inside it.
    pub self_ns: u64,
    /// Regions that were still open when their process or the recording ended.
    pub unfinished: u64,
    /// What it has moved or allocated.
    pub bytes: u64,
    /// The times of its instances without their long callees. Short regions are left out.
    pub(crate) instances: Moments,
}

/// The sums of a run.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Summary {
    /// By [`NameId`].
    pub totals: Vec<Totals>,
    /// The regions of all threads.
    pub tree: CallTree,
    /// Samples, waits and counters.
    pub profile: Profile,
    /// The kernels and copies that were launched inside marked ranges.
    pub gpu_by_range: CallTree,
    /// Those whose launches have stacks.
    pub gpu_by_stack: CallTree,
    /// Messages, locks, and what each rank did.
    pub runtimes: Runtimes,
    /// GPUs' counters and PC samples.
    pub hardware: Hardware,
    pub(crate) collectives: Usages,
    pub(crate) repeats: Repeats,
    /// By sampled function.
    pub(crate) slices: FxHashMap<NameId, Slices>,
    pub(crate) stays: Stays,
    pub(crate) gpu_use: GpuUses,
    pub(crate) throttling: BTreeMap<DeviceId, Throttling>,
    /// The window that was asked for.
    pub(crate) window: [u64; 2],
    /// The times of the first and the last event, for processes whose own are not known.
    pub(crate) events: [u64; 2],
    /// Whether nothing was left out before its end.
    pub(crate) is_whole: bool,
}

impl Summary {
    /// Adds that of one part, given the run's id for each of its names.
    pub(crate) fn absorb(&mut self, other: Self, renaming: &Renaming) {
        let Renaming {
            part: ids, names, ..
        } = *renaming;
        for (name, more) in names.iter().zip(other.totals) {
            let it = &mut self.totals[name.index()];
            it.instances.merge(more.instances);
            let sums = [
                &mut it.calls,
                &mut it.total_ns,
                &mut it.self_ns,
                &mut it.unfinished,
                &mut it.bytes,
            ];
            let more = [
                more.calls,
                more.total_ns,
                more.self_ns,
                more.unfinished,
                more.bytes,
            ];
            sums.into_iter()
                .zip(more)
                .for_each(|(sum, more)| *sum = sum.saturating_add(more));
        }
        self.tree.absorb(other.tree, names);
        self.gpu_by_range.absorb(other.gpu_by_range, names);
        self.gpu_by_stack.absorb(other.gpu_by_stack, names);
        self.profile.absorb(other.profile, ids, names);
        self.runtimes.absorb(other.runtimes, ids, names);
        self.hardware.absorb(other.hardware, ids, names);
        for ((process, handle), usage) in other.collectives {
            self.collectives
                .insert((renaming.process(process), handle), usage);
        }
        self.repeats.absorb(other.repeats, renaming);
        for (function, slices) in other.slices {
            self.slices
                .entry(renaming.name(function))
                .or_default()
                .merge(slices);
        }
        self.stays.absorb(other.stays, renaming);
        self.gpu_use.absorb(other.gpu_use, renaming);
        self.throttling.extend(
            other
                .throttling
                .into_iter()
                .map(|(id, it)| (ids.devices[id.index()], it)),
        );
        if other.events[0] <= other.events[1] {
            let [first, last] = other.events.map(|it| renaming.time(it));
            self.events = [self.events[0].min(first), self.events[1].max(last)];
        }
    }

    /// From the first process's start to the last one's end, inside the window.
    pub fn extent(&self, run: &Run) -> Window {
        let started = run
            .processes
            .iter()
            .map(|it| it.start.0)
            .filter(|it| *it > 0);
        let from = started.fold(self.events[0], u64::min).max(self.window[0]);
        let to = run
            .processes
            .iter()
            .filter_map(|it| it.end.map(u64::from))
            .fold(self.events[1], u64::max)
            .min(self.window[1]);
        Window {
            from: Nanos(from.min(to)),
            to: Nanos(to),
        }
    }

    /// The time that was both recorded and read.
    pub(crate) fn seen(&self, run: &Run) -> Stretches {
        let recorded = || Stretches::new(run.windows.clone().unwrap_or(vec![Window::ALL]));
        run.within
            .as_ref()
            .map_or_else(recorded, |it| it.of(None).clone())
    }

    /// How long that is.
    pub fn elapsed(&self, run: &Run) -> u64 {
        let Window {
            from: Nanos(from),
            to: Nanos(to),
        } = self.extent(run);
        run.seen_between(None, Nanos(from), Nanos(to)).0
    }

    /// What launching threads did while their GPUs waited for it, in nanoseconds.
    pub fn host_work(&self) -> &CallTree {
        &self.gpu_use.host_work
    }

    /// The names of these categories that occurred, the longest first.
    pub fn ranked<'a>(&self, run: &'a Run, categories: &[Category]) -> Vec<(&'a Name, Totals)> {
        let ids = self.ranked_ids(run, categories).into_iter();
        ids.map(|id| (&run.names[id.index()], self.totals[id.index()]))
            .collect()
    }

    /// The ids of the same names.
    pub fn ranked_ids(&self, run: &Run, categories: &[Category]) -> Vec<NameId> {
        let mut ids = Vec::new();
        for (id, (name, totals)) in NameId::enumerate(run.names.iter().zip(&self.totals)) {
            if categories.contains(&name.category) && (totals.calls > 0 || totals.total_ns > 0) {
                ids.push(id);
            }
        }
        ids.sort_by_key(|id| {
            (
                std::cmp::Reverse(self.totals[id.index()].total_ns),
                run.text(*id),
            )
        });
        ids
    }
}
