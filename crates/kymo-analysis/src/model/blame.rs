//! Adds up time by *site*, which is a reduced stack, and picks the code that a finding should name.

use std::collections::BTreeMap;

use kymo_store::{NameId, TimeRange};
use rustc_hash::FxHashSet;

use crate::stacks::sites::{FrameId, SiteId, Sites, SourceLine};

/// A function stands for a phase if it has this share of its time.
const PHASE_SHARE: f64 = 0.7;

/// The code that a finding names.
#[derive(Clone, Debug)]
pub struct Culprit {
    /// The user's own frames, the outermost first. The last one is named. In an installed program
    /// they are that program's.
    pub stack: Vec<SourceLine>,
    /// The library function that it mostly calls, if most of the time is in one.
    pub library_call: Option<NameId>,
    /// The function further down that has most of the time, if that is another one.
    pub innermost: Option<NameId>,
    /// The blamed time in the named function and in what it calls.
    pub time_ns: f64,
    /// The longest stretch of time in which it was blamed.
    pub example: TimeRange,
}

impl Culprit {
    /// The function that is named, with its line.
    pub fn line(&self) -> SourceLine {
        self.stack[self.stack.len() - 1]
    }
}

#[derive(Clone, Copy, Default)]
struct Share {
    time_ns: f64,
    example: TimeRange,
}

/// A function's time with its callees, and the least depth at which it was seen.
struct Inclusive {
    time_ns: f64,
    depth: usize,
}

/// Time by site.
#[derive(Clone, Default)]
pub struct Blame(BTreeMap<SiteId, Share>);

fn heaviest<K: Copy>(times: &BTreeMap<K, f64>) -> Option<(K, f64)> {
    let (key, time_ns) = times.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
    Some((*key, *time_ns))
}

impl Blame {
    pub fn add(&mut self, site: SiteId, time_ns: f64, example: TimeRange) {
        let share = self.0.entry(site).or_default();
        share.time_ns += time_ns;
        if example.length() >= share.example.length() {
            share.example = example;
        }
    }

    pub fn total(&self) -> f64 {
        self.0.values().map(|share| share.time_ns).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (SiteId, f64)> {
        self.0.iter().map(|(site, share)| (*site, share.time_ns))
    }

    /// What this has beyond `usual` times `factor`, function by function.
    pub fn excess_over(mut self, usual: &Self, factor: f64, sites: &Sites) -> Self {
        // Single lines have too few samples to be compared.
        let key = |site: SiteId| {
            let line = sites.line(site);
            let caller = sites[site].frame.and_then(|frame| sites[frame].caller);
            (
                line.map(|line| line.function),
                caller,
                sites[site].library_call,
            )
        };
        let mut sums = BTreeMap::<_, (f64, f64)>::new();
        for (site, time_ns) in self.iter() {
            sums.entry(key(site)).or_default().0 += time_ns;
        }
        for (site, time_ns) in usual.iter() {
            sums.entry(key(site)).or_default().1 += time_ns * factor;
        }
        self.0.retain(|site, share| {
            let (own, usual) = sums[&key(*site)];
            share.time_ns *= 1.0 - usual / own;
            share.time_ns > 0.0
        });
        self
    }

    /// The time by the function in which each site is shown.
    pub fn by_function(&self, sites: &Sites) -> BTreeMap<NameId, f64> {
        let mut times = BTreeMap::new();
        for (site, time_ns) in self.iter() {
            if let Some(line) = sites.line(site) {
                *times.entry(line.function).or_default() += time_ns;
            }
        }
        times
    }

    /// The function that has a third of the time by itself, or else the innermost one that has half
    /// of it with its callees, or else the heaviest.
    pub fn culprit(&self, sites: &Sites) -> Option<Culprit> {
        let (mut function, own_ns) = heaviest(&self.by_function(sites))?;
        if own_ns < self.total() / 3.0 {
            function = self.innermost_with(0.5, sites).unwrap_or(function);
        }
        self.describe(function, true, sites)
    }

    /// The function that stands for a whole phase: the innermost one that has nearly all of the time
    /// with its callees. A repair moves or skips such a phase as one.
    pub fn phase(&self, sites: &Sites) -> Option<Culprit> {
        match self.innermost_with(PHASE_SHARE, sites) {
            Some(function) => self.describe(function, true, sites),
            None => self.culprit(sites),
        }
    }

    /// The innermost function that has `share` of the time with its callees. The program's entry
    /// does not count, as it has all of any time.
    fn innermost_with(&self, share: f64, sites: &Sites) -> Option<NameId> {
        let mut inclusive = BTreeMap::<NameId, Inclusive>::new();
        let mut with_frames_ns = 0.0;
        for (site, time_ns) in self.iter() {
            let frames = Vec::from_iter(sites.outwards(sites[site].frame));
            with_frames_ns += if frames.is_empty() { 0.0 } else { time_ns };
            let mut counted = FxHashSet::default();
            for (depth, frame) in frames.into_iter().rev().enumerate() {
                let function = sites[frame].line.function;
                if counted.insert(function) {
                    let own = inclusive.entry(function).or_insert(Inclusive {
                        time_ns: 0.0,
                        depth,
                    });
                    own.time_ns += time_ns;
                    own.depth = depth.min(own.depth);
                }
            }
        }
        inclusive.retain(|_, own| own.time_ns >= share * with_frames_ns && own.depth > 0);
        let (function, _) = inclusive.into_iter().max_by_key(|(_, own)| own.depth)?;
        Some(function)
    }

    /// Describes the time in `function`, and in its callees among the user's code if `with_callees`.
    pub fn describe(&self, function: NameId, with_callees: bool, sites: &Sites) -> Option<Culprit> {
        let mut frames = BTreeMap::<Option<FrameId>, f64>::new();
        let mut calls = BTreeMap::new();
        let mut innermost = BTreeMap::new();
        let mut example = TimeRange::default();
        for (&id, share) in &self.0 {
            let site = &sites[id];
            let depth = if with_callees { usize::MAX } else { 1 };
            let mut outwards = sites.outwards(site.frame).take(depth);
            let frame = outwards.find(|frame| sites[*frame].line.function == function);
            if frame.is_none() && (site.frame.is_some() || site.innermost != Some(function)) {
                continue;
            }
            *frames.entry(frame).or_default() += share.time_ns;
            let call = site.library_call.filter(|_| frame == site.frame);
            *calls.entry(call).or_default() += share.time_ns;
            *innermost.entry(site.innermost).or_default() += share.time_ns;
            if share.example.length() >= example.length() {
                example = share.example;
            }
        }
        let time_ns: f64 = frames.values().sum();
        let majority = |times| {
            let (name, own_ns): (Option<NameId>, f64) = heaviest(times)?;
            name.filter(|name| *name != function && 2.0 * own_ns > time_ns)
        };
        let (frame, _) = heaviest(&frames)?;
        let mut stack = Vec::from_iter(sites.outwards(frame).map(|id| sites[id].line));
        stack.reverse();
        if stack.is_empty() {
            stack.push(SourceLine {
                function,
                file: None,
                line: 0,
            });
        }
        let library_call = majority(&calls);
        Some(Culprit {
            stack,
            library_call,
            innermost: majority(&innermost).filter(|name| Some(*name) != library_call),
            time_ns,
            example,
        })
    }
}
