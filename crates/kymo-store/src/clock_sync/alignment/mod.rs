//! Puts all hosts of a run on the clock of the first.
//!
//! The evidence comes from *sync points*: messages and collectives, which no rank can leave before
//! the others have arrived. A host that has none is aligned by its wall clock.

mod fit;
mod messages;
mod refinement;
mod selection;

use std::collections::BTreeMap;

pub use selection::{SyncChannel, SyncChannelId, SyncPointSelector};

use crate::{Anchor, Gap, Nanos, Result, Run, TimeRange, TimeRangeSet, fingerprint, varint};

/// One rank's side of a message or collective, which no rank left before the others had arrived.
#[derive(Clone, Copy, Debug)]
pub struct SyncPoint {
    /// What identifies the sync point on all its ranks.
    pub key: u64,
    /// When the rank entered the call. `None` for the receiver of a message.
    pub arrived: Option<Nanos>,
    /// When the rank left the call. `None` for the sender of a message.
    pub left: Option<Nanos>,
}

impl SyncPoint {
    /// The numbers that are stored. Zero stands for no time.
    pub(crate) fn numbers(self) -> [u64; 3] {
        [
            self.key,
            self.arrived.unwrap_or_default().0,
            self.left.unwrap_or_default().0,
        ]
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let time = |stored: u64| (stored != 0).then_some(Nanos(stored));
        Some(Self {
            key: varint::take(bytes)?,
            arrived: time(varint::take(bytes)?),
            left: time(varint::take(bytes)?),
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
    /// What is added for each nanosecond after `origin`.
    pub drift: f64,
    /// When the host's recording began, on its own clock.
    origin: Nanos,
}

impl Alignment {
    /// Whether the host's times differ from the run's.
    pub(crate) fn moves(&self) -> bool {
        self.offset_ns != 0 || self.drift != 0.0
    }

    /// The run's time for one of the host's.
    pub fn run_time(&self, own: Nanos) -> Nanos {
        let since_origin = own.0.wrapping_sub(self.origin.0) as i64;
        let drifted = (since_origin as f64 * self.drift) as i64;
        Nanos(
            own.0
                .saturating_add_signed(self.offset_ns.saturating_add(drifted)),
        )
    }

    /// The host's time for one of the run's. The two ends of all time stay as they are.
    pub(crate) fn own_time(&self, time: Nanos) -> Nanos {
        if time == Nanos::ZERO || time == Nanos::MAX {
            return time;
        }
        // The drift is tiny, so one correction of the estimate without it is enough.
        let estimate = time.0.saturating_sub_signed(self.offset_ns);
        let miss = time.0.wrapping_sub(self.run_time(Nanos(estimate)).0) as i64;
        Nanos(estimate.saturating_add_signed(miss))
    }
}

/// One rank's side of a sync point, with the index of its host.
#[derive(Clone, Copy)]
pub struct Side {
    host: usize,
    point: SyncPoint,
}

/// All sides of each sync point, by a key that holds across jobs.
type Sides = BTreeMap<u64, Vec<Side>>;

/// Clocks that contradict each other by less than this are not worth telling the user of.
const MIN_CONFLICT_NS: f64 = 1e3;

impl Run {
    /// The few sync points that the catalogs hold, and if `with_messages` also every message, which
    /// takes a pass over the events.
    pub(crate) fn all_sync_points(&self, with_messages: bool) -> Result<Sides> {
        let mut all = Sides::new();
        if self.hosts.len() < 2 {
            return Ok(all);
        }
        for part in &self.parts {
            let Some(host) = part.ids.host else { continue };
            let mut points = part.sync_points.clone();
            if with_messages {
                points.extend(messages::of(part, self)?);
            }
            for point in points {
                let key = fingerprint(&[part.job(), point.key]);
                all.entry(key).or_default().push(Side { host, point });
            }
        }
        Ok(all)
    }

    /// Finds each host's alignment, and moves the definitions' times to the run's clock.
    pub(crate) fn align(&mut self, sides: Sides) {
        let mut clocks = self.alignments_by_wall_clock();
        let mut ends = vec![Nanos::ZERO; clocks.len()];
        for process in &self.processes {
            ends[process.host] = ends[process.host].max(process.end.unwrap_or_default());
        }
        let mut sync_points = Vec::from_iter(sides.into_values());
        sync_points.retain(|sides| sides.iter().any(|side| side.host != sides[0].host));
        let conflict_ns = refinement::refine(&mut clocks, &ends, &sync_points);
        if conflict_ns >= MIN_CONFLICT_NS {
            let text = format!(
                "The hosts' clocks cannot be aligned exactly, so some messages seem to arrive up to {:.0} µs before \
                 they were sent. A clock has jumped or changed its rate: read a shorter run",
                conflict_ns / 1e3
            );
            self.gaps.push(Gap::new("clock_conflict", text));
        }
        self.alignments = clocks;
        self.move_lifetimes();
        self.move_times_of_parts();
    }

    /// Aligns each host with the first by their times of day.
    fn alignments_by_wall_clock(&self) -> Vec<Alignment> {
        let anchor_of = |host| {
            let part = self.parts.iter().find(|part| part.ids.host == Some(host));
            part.map_or(Anchor::default(), |part| part.anchor)
        };
        let wall_offset = |anchor: Anchor| anchor.wall.wrapping_sub(anchor.time.0);
        let reference = wall_offset(anchor_of(0));
        let mut clocks = Vec::new();
        for host in 0..self.hosts.len() {
            let anchor = anchor_of(host);
            let is_reference = host == 0;
            clocks.push(Alignment {
                basis: if is_reference {
                    Basis::Reference
                } else {
                    Basis::WallTime
                },
                error_ns: is_reference.then_some(Nanos::ZERO),
                offset_ns: wall_offset(anchor).wrapping_sub(reference) as i64,
                drift: 0.0,
                origin: anchor.time,
            });
        }
        clocks
    }

    /// Moves the starts and ends of processes and threads to the run's clock.
    fn move_lifetimes(&mut self) {
        for process in &mut self.processes {
            let clock = &self.alignments[process.host];
            process.start = clock.run_time(process.start);
            process.end = process.end.map(|end| clock.run_time(end));
        }
        for thread in &mut self.threads {
            let clock = &self.alignments[self.processes[thread.process.index()].host];
            thread.start = clock.run_time(thread.start);
            thread.end = thread.end.map(|end| clock.run_time(end));
        }
    }

    /// Gathers, on the run's clock, when each recorder started, gave up functions and was recording.
    fn move_times_of_parts(&mut self) {
        let has_windows = self.parts.iter().any(|part| part.windows().is_some());
        let mut starts = Vec::new();
        let mut windows = Vec::new();
        for part in &self.parts {
            let Some(host) = part.ids.host else { continue };
            let clock = &self.alignments[host];
            starts.push(Anchor {
                time: clock.run_time(part.anchor.time),
                ..part.anchor
            });
            for mut unpatched in part.unpatched.iter().copied() {
                unpatched.time = clock.run_time(unpatched.time);
                self.unpatched.push(unpatched);
            }
            let whole = TimeRange {
                from: part.anchor.time,
                to: Nanos::MAX,
            };
            for mut window in part.windows().unwrap_or(vec![whole]) {
                window.from = clock.run_time(window.from);
                if window.to != Nanos::MAX {
                    window.to = clock.run_time(window.to);
                }
                windows.push(window);
            }
        }
        self.start = starts
            .into_iter()
            .min_by_key(|start| start.time)
            .unwrap_or_default();
        if has_windows {
            self.recorded = Some(TimeRangeSet::new(windows.clone()));
            self.windows = Some(windows);
        }
    }
}
