//! Puts all hosts of a run on the clock of the first.
//!
//! The evidence comes from *sync points*: messages and collectives, which no rank can leave before
//! the others have arrived. A host that has none is aligned by its wall clock.

mod fit;
mod messages;
mod selection;

use std::collections::{BTreeMap, BTreeSet};

use fit::Evidence;
pub use selection::{SyncChannel, SyncChannelId, SyncPointSelector};

use crate::{Anchor, Nanos, Result, Run, fingerprint, varint};

/// One rank's side of something that no rank left before the others had arrived.
#[derive(Clone, Copy, Debug)]
pub struct SyncPoint {
    /// What identifies the sync point on all its ranks.
    pub key: u64,
    /// `None` for the receiver of a message.
    pub arrived: Option<Nanos>,
    /// `None` for its sender.
    pub left: Option<Nanos>,
}

impl SyncPoint {
    pub(crate) fn numbers(self) -> [u64; 3] {
        [
            self.key,
            self.arrived.map(u64::from).unwrap_or(0),
            self.left.map(u64::from).unwrap_or(0),
        ]
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let key = varint::take(bytes)?;
        let [arrived, left] = [varint::take(bytes)?, varint::take(bytes)?]
            .map(|stored| Some(stored).filter(|ticks| *ticks != 0));
        Some(Self {
            key,
            arrived: arrived.map(Nanos),
            left: left.map(Nanos),
        })
    }
}

/// What a host's clock is aligned by.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// The host's clock is the run's.
    Reference,
    /// Messages and collectives.
    Communication,
    /// The hosts' own idea of the time of day.
    WallTime,
}

/// How one host's clock relates to the run's.
#[derive(Clone, Copy)]
pub struct Alignment {
    /// What it rests on.
    pub basis: Basis,
    /// How far off it can be, where that is known.
    pub error_ns: Option<Nanos>,
    /// What is added to a time at `origin`.
    pub offset_ns: i64,
    /// And for each nanosecond after that.
    pub drift: f64,
    origin: u64,
}

impl Alignment {
    pub(crate) fn moves(&self) -> bool {
        self.offset_ns != 0 || self.drift != 0.0
    }

    /// The run's time for one of the host's.
    pub fn run_time(&self, Nanos(own): Nanos) -> Nanos {
        let drifted = (own.wrapping_sub(self.origin) as i64 as f64 * self.drift) as i64;
        Nanos(own.saturating_add_signed(self.offset_ns.saturating_add(drifted)))
    }

    pub(crate) fn own_time(&self, time: u64) -> u64 {
        if time == 0 || time == u64::MAX {
            return time;
        }
        let near = time.saturating_sub_signed(self.offset_ns);
        near.saturating_add_signed(time.wrapping_sub(self.run_time(Nanos(near)).0) as i64)
    }
}

/// Each rank's side of each sync point, with its host, by the sync point's key.
type Sides = BTreeMap<u64, Vec<(usize, SyncPoint)>>;

impl Run {
    /// The few sync points that the catalogs hold, and if `with_messages` also every message, which
    /// takes a pass over the events.
    pub(crate) fn all_sync_points(&self, with_messages: bool) -> Result<Sides> {
        let mut all = Sides::new();
        for part in self.parts.iter().filter(|_| self.hosts.len() > 1) {
            let (Some(host), job) = (part.ids.host, part.job()) else {
                continue;
            };
            let mut add = |point: SyncPoint| {
                all.entry(fingerprint(&[job, point.key]))
                    .or_default()
                    .push((host, point))
            };
            part.meetings.iter().copied().for_each(&mut add);
            if with_messages {
                messages::of(part, self)?.into_iter().for_each(add);
            }
        }
        Ok(all)
    }

    /// Finds each host's alignment, and moves the definitions' times to the run's clock.
    pub(crate) fn align(&mut self, meetings: Sides) {
        let anchor_of = |host| {
            self.parts
                .iter()
                .find(|part| part.ids.host == Some(host))
                .map_or(Anchor::default(), |part| part.anchor)
        };
        let (to_wall, first) = (
            |anchor: Anchor| anchor.wall.wrapping_sub(anchor.time.0),
            anchor_of(0),
        );
        let by_wall = |host| {
            let (own, basis) = (
                anchor_of(host),
                if host == 0 {
                    Basis::Reference
                } else {
                    Basis::WallTime
                },
            );
            let offset_ns = to_wall(own).wrapping_sub(to_wall(first)) as i64;
            Alignment {
                basis,
                error_ns: (host == 0).then_some(0).map(Nanos),
                offset_ns,
                drift: 0.0,
                origin: own.time.0,
            }
        };
        let mut clocks = Vec::from_iter((0..self.hosts.len()).map(by_wall));
        let mut ends = vec![0; clocks.len()];
        self.processes.iter().for_each(|process| {
            ends[process.host] = process
                .end
                .map(u64::from)
                .unwrap_or(0)
                .max(ends[process.host])
        });
        let conflict = refine(
            &mut clocks,
            &ends,
            meetings
                .into_values()
                .filter(|sides| sides.iter().any(|side| side.0 != sides[0].0))
                .collect(),
        );
        if conflict >= 1e3 {
            self.gaps.push(crate::Gap::new("clock_conflict", format!(
                "The hosts' clocks cannot be aligned exactly, so some messages seem to arrive up to {:.0} µs before \
                 they were sent. A clock has jumped or changed its rate: read a shorter run",
                conflict / 1e3)));
        }
        for process in &mut self.processes {
            process
                .end
                .iter_mut()
                .chain([&mut process.start])
                .for_each(|time| *time = clocks[process.host].run_time(*time));
        }
        for thread in &mut self.threads {
            let clock = clocks[self.processes[thread.process.index()].host];
            thread
                .end
                .iter_mut()
                .chain([&mut thread.start])
                .for_each(|time| *time = clock.run_time(*time));
        }
        let (mut starts, has_windows) = (
            Vec::new(),
            self.parts.iter().any(|part| part.windows().is_some()),
        );
        for (part, clock) in self
            .parts
            .iter()
            .filter_map(|part| Some((part, clocks[part.ids.host?])))
        {
            starts.push(Anchor {
                time: clock.run_time(part.anchor.time),
                ..part.anchor
            });
            self.unpatched
                .extend(part.unpatched.iter().map(|unpatched| crate::Unpatched {
                    time: clock.run_time(unpatched.time),
                    ..*unpatched
                }));
            if has_windows {
                let own = part.windows().unwrap_or(vec![crate::TimeRange {
                    from: part.anchor.time,
                    to: Nanos::MAX,
                }]);
                let moved = |time| {
                    if time == u64::MAX {
                        time
                    } else {
                        clock.run_time(Nanos(time)).0
                    }
                };
                self.windows
                    .get_or_insert_default()
                    .extend(own.into_iter().map(|range| crate::TimeRange {
                        from: Nanos(moved(range.from.0)),
                        to: Nanos(moved(range.to.0)),
                    }));
            }
        }
        self.start = starts
            .into_iter()
            .min_by_key(|start| start.time.0)
            .unwrap_or_default();
        self.alignments = clocks;
        self.recorded = self.windows.clone().map(crate::TimeRangeSet::new);
    }
}

/// Aligns host after host with those before it. Returns the worst contradiction.
fn refine(clocks: &mut [Alignment], ends: &[u64], meetings: Vec<Vec<(usize, SyncPoint)>>) -> f64 {
    let mut by_host = vec![Vec::new(); clocks.len()];
    for (index, sides) in meetings.iter().enumerate() {
        sides
            .iter()
            .for_each(|(host, side)| by_host[*host].push((index, *side)));
    }
    // Of each meeting's aligned sides: the last arrival, the first departure, and their error.
    let mut known: Vec<Option<(SyncPoint, Option<u64>)>> = vec![None; meetings.len()];
    let (mut left, mut near, mut conflict) = (
        BTreeSet::from_iter(0..clocks.len()),
        BTreeSet::new(),
        0.0f64,
    );
    while let Some(host) = near.pop_first().or(left.first().copied()) {
        left.remove(&host);
        let (clock, mut evidence, mut inherited) = (&mut clocks[host], Evidence::default(), None);
        for (own, (others, error)) in by_host[host]
            .iter()
            .filter_map(|(index, own)| Some((own, known[*index]?)))
        {
            let point = |own: Option<u64>, other: Option<u64>| {
                Some(
                    [
                        own?.wrapping_sub(clock.origin),
                        other?.wrapping_sub(clock.run_time(Nanos(own?)).0),
                    ]
                    .map(|time| time as i64 as f64),
                )
            };
            evidence.floors.extend(point(
                own.left.map(u64::from),
                others.arrived.map(u64::from),
            ));
            evidence.ceilings.extend(point(
                own.arrived.map(u64::from),
                others.left.map(u64::from),
            ));
            evidence
                .guesses
                .extend(point(own.left.map(u64::from), others.left.map(u64::from)));
            inherited = inherited.into_iter().chain(error).min();
        }
        if !(evidence.floors.is_empty() && evidence.ceilings.is_empty()) {
            let last = by_host[host]
                .iter()
                .filter_map(|(_, point)| point.left.map(u64::from))
                .fold(ends[host], u64::max);
            let line = evidence.fit(last.saturating_sub(clock.origin) as f64);
            let error_ns = line
                .error
                .zip(inherited)
                .map(|(own, inherited)| own as u64 + inherited);
            let offset_ns = clock.offset_ns.saturating_add(line.offset as i64);
            *clock = Alignment {
                basis: Basis::Communication,
                error_ns: error_ns.map(Nanos),
                offset_ns,
                drift: line.drift,
                ..*clock
            };
            conflict = conflict.max(line.conflict);
        }
        for (index, own) in &by_host[host] {
            let [arrived, departed] = [own.arrived.map(u64::from), own.left.map(u64::from)]
                .map(|time| time.map(|own| clock.run_time(Nanos(own)).0));
            let (all, _) = known[*index].get_or_insert_with(|| {
                near.extend(
                    meetings[*index]
                        .iter()
                        .map(|side| side.0)
                        .filter(|other| left.contains(other)),
                );
                (
                    SyncPoint {
                        key: 0,
                        arrived: arrived.map(Nanos),
                        left: departed.map(Nanos),
                    },
                    clock.error_ns.map(u64::from),
                )
            });
            (all.arrived, all.left) = (
                all.arrived.max(arrived.map(Nanos)),
                all.left.into_iter().chain(departed.map(Nanos)).min(),
            );
        }
    }
    conflict
}
