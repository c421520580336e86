//! Aligns the clocks of a run's hosts by their *sync points*: messages and collectives, which no rank
//! can leave before the others have arrived.
//!
//! Hosts are taken one after another, each against those before it with which it shares sync points.

use std::collections::BTreeSet;

use super::fit::{Evidence, Point};
use super::{Alignment, Basis, Side, SyncPoint};
use crate::Nanos;

/// One rank's side of the sync point with this index.
#[derive(Clone, Copy)]
struct IndexedSide {
    index: usize,
    point: SyncPoint,
}

/// What the hosts that are aligned already say of one sync point, on the run's clock.
#[derive(Clone, Copy)]
struct AlignedTimes {
    last_arrival: Option<Nanos>,
    first_departure: Option<Nanos>,
    /// How far off the clock of the first of those hosts can be.
    error_ns: Option<Nanos>,
}

/// Improves `clocks`, which have an entry for each host. `ends` says until when each clock is needed,
/// and `sync_points` has all sides of each. Returns the worst contradiction, in nanoseconds.
pub fn refine(clocks: &mut [Alignment], ends: &[Nanos], sync_points: &[Vec<Side>]) -> f64 {
    let mut sides_by_host = vec![Vec::new(); clocks.len()];
    for (index, sides) in sync_points.iter().enumerate() {
        for side in sides {
            sides_by_host[side.host].push(IndexedSide {
                index,
                point: side.point,
            });
        }
    }
    let mut aligned: Vec<Option<AlignedTimes>> = vec![None; sync_points.len()];
    let mut waiting = BTreeSet::from_iter(0..clocks.len());
    // The waiting hosts that share a sync point with an aligned one. They go first.
    let mut reachable = BTreeSet::new();
    let mut conflict = 0.0f64;
    while let Some(host) = reachable.pop_first().or(waiting.first().copied()) {
        waiting.remove(&host);
        let clock = &mut clocks[host];
        conflict = conflict.max(align_host(
            clock,
            ends[host],
            &sides_by_host[host],
            &aligned,
        ));
        for side in &sides_by_host[host] {
            if aligned[side.index].is_none() {
                let partners = sync_points[side.index].iter().map(|other| other.host);
                reachable.extend(partners.filter(|other| waiting.contains(other)));
            }
            add_side(&mut aligned[side.index], side.point, clock);
        }
    }
    conflict
}

/// Fits one host's clock to the hosts that are aligned. Returns by how much its sides contradict them.
fn align_host(
    clock: &mut Alignment,
    end: Nanos,
    sides: &[IndexedSide],
    aligned: &[Option<AlignedTimes>],
) -> f64 {
    let mut evidence = Evidence::default();
    let mut inherited_error = None;
    for side in sides {
        let Some(others) = aligned[side.index] else {
            continue;
        };
        let own = side.point;
        evidence
            .floors
            .extend(offset_between(own.left, others.last_arrival, clock));
        evidence
            .ceilings
            .extend(offset_between(own.arrived, others.first_departure, clock));
        evidence
            .guesses
            .extend(offset_between(own.left, others.first_departure, clock));
        inherited_error = min_of_known(inherited_error, others.error_ns);
    }
    if evidence.floors.is_empty() && evidence.ceilings.is_empty() {
        return 0.0;
    }
    let departures = sides.iter().filter_map(|side| side.point.left);
    let needed_until = departures.fold(end, Nanos::max);
    let line = evidence.fit(needed_until.saturating_sub(clock.origin).as_f64());
    clock.basis = Basis::Communication;
    clock.offset_ns = clock.offset_ns.saturating_add(line.offset as i64);
    clock.drift = line.drift;
    clock.error_ns = match (line.error, inherited_error) {
        (Some(own), Some(inherited)) => Some(Nanos(own as u64) + inherited),
        _ => None,
    };
    line.conflict
}

/// What would have to be added to `clock` for the host's time `own` to be the run's time `other`.
fn offset_between(own: Option<Nanos>, other: Option<Nanos>, clock: &Alignment) -> Option<Point> {
    let (own, other) = (own?, other?);
    Some(Point {
        time: own.0.wrapping_sub(clock.origin.0) as i64 as f64,
        offset: other.0.wrapping_sub(clock.run_time(own).0) as i64 as f64,
    })
}

/// Adds the side of a host that has just been aligned to what is known of its sync point.
fn add_side(known: &mut Option<AlignedTimes>, own: SyncPoint, clock: &Alignment) {
    let times = known.get_or_insert(AlignedTimes {
        last_arrival: None,
        first_departure: None,
        error_ns: clock.error_ns,
    });
    let on_run_clock = |time| clock.run_time(time);
    times.last_arrival = times.last_arrival.max(own.arrived.map(on_run_clock));
    times.first_departure = min_of_known(times.first_departure, own.left.map(on_run_clock));
}

fn min_of_known(first: Option<Nanos>, second: Option<Nanos>) -> Option<Nanos> {
    first.into_iter().chain(second).min()
}
