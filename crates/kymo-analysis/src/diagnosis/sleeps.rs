//! Adds up where the threads that the program waits for were asleep. Helpers, such as an idle pool,
//! sleep all the time and would hide those.

use std::collections::BTreeMap;

use kymo_store::{NameId, ThreadId};

use crate::aggregate::accumulators::stack_timeline::StayKind;
use crate::model::run_model::Model;

/// One place at which threads slept.
pub struct Sleep {
    /// The library call that slept, and then the user's functions from the innermost outwards.
    pub functions: Vec<NameId>,
    /// The time of all threads there.
    pub time_ns: u64,
}

/// The places at which threads slept that are no helpers, the one with the most time first.
pub fn sleeps(model: &Model, is_helper: &[bool]) -> Vec<Sleep> {
    let stacks = &model.summary.stacks;
    let mut by_site = BTreeMap::<_, u64>::new();
    for (thread, stays) in ThreadId::enumerate(&stacks.threads) {
        let asleep = stays.iter().filter(|stay| stay.kind != StayKind::Running);
        for stay in asleep.filter(|_| !is_helper[thread.index()]) {
            *by_site.entry(stay.site).or_default() += stay.weight.0;
        }
    }
    let mut by_functions = BTreeMap::<Vec<NameId>, u64>::new();
    for (id, time_ns) in by_site {
        let site = &stacks.sites[id];
        let call = site
            .library_call
            .or(site.innermost.filter(|_| site.frame.is_none()));
        let frames = stacks.sites.outwards(site.frame);
        let own = frames.map(|frame| stacks.sites[frame].line.function);
        *by_functions
            .entry(call.into_iter().chain(own).collect())
            .or_default() += time_ns;
    }
    let sleeps = by_functions
        .into_iter()
        .map(|(functions, time_ns)| Sleep { functions, time_ns });
    let mut sleeps = Vec::from_iter(sleeps.filter(|sleep| !sleep.functions.is_empty()));
    sleeps.sort_by_key(|sleep| std::cmp::Reverse(sleep.time_ns));
    sleeps
}
