//! Spreads the slices (bars) of a timeline's track over as many lanes as they need.
//!
//! Trace viewers require that the slices on one row either nest or do not overlap. Kernels and
//! copies may overlap in any way, so one track of Kymo's becomes several rows, its *lanes*.

use kymo_store::Nanos;
use rustc_hash::FxHashMap;

use super::tracks::SliceTrack;

/// Where a slice is to be drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    /// The id of the lane, as the caller has given it out.
    pub lane: u64,
    /// The start to draw, which can be a few nanoseconds before the true one.
    pub start: Nanos,
}

struct Lane {
    id: u64,
    busy_until: Nanos,
}

/// The earliest start on a track whose slices nest.
struct FirstStart {
    actual: Nanos,
    /// Where the last slice with that start was drawn.
    drawn: Nanos,
}

/// The lanes of all tracks.
#[derive(Default)]
pub struct Lanes {
    lanes: FxHashMap<SliceTrack, Vec<Lane>>,
    first_starts: FxHashMap<SliceTrack, FirstStart>,
}

impl Lanes {
    /// Finds a lane of `track` with room for a slice. If there is none, `add_lane` is called for
    /// the id of a new one.
    pub fn take(
        &mut self,
        track: SliceTrack,
        start: Nanos,
        end: Nanos,
        add_lane: impl FnOnce() -> u64,
    ) -> Placement {
        let nests = matches!(track, SliceTrack::Calls(_) | SliceTrack::Ranges(_, Some(_)));
        let lanes = self.lanes.entry(track).or_default();
        let free = lanes
            .iter()
            .position(|lane| nests || lane.busy_until <= start);
        let index = free.unwrap_or_else(|| {
            lanes.push(Lane {
                id: add_lane(),
                busy_until: Nanos::ZERO,
            });
            lanes.len() - 1
        });
        lanes[index].busy_until = end;
        Placement {
            lane: lanes[index].id,
            start: if nests {
                self.distinct_start(track, start)
            } else {
                start
            },
        }
    }

    /// A time range that cuts through nested slices gives them all one start. The inner ones come
    /// first, and viewers would swap their ends, so each further one is drawn a nanosecond earlier.
    fn distinct_start(&mut self, track: SliceTrack, start: Nanos) -> Nanos {
        let unset = FirstStart {
            actual: Nanos::MAX,
            drawn: Nanos::MAX,
        };
        let first = self.first_starts.entry(track).or_insert(unset);
        if start > first.actual {
            return start;
        }
        first.actual = start;
        first.drawn = start.min(first.drawn.saturating_sub(Nanos(1)));
        first.drawn
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::ThreadId;

    use super::*;

    /// The lane and the drawn start of each slice.
    fn placed(track: SliceTrack, slices: &[(u64, u64)]) -> Vec<(u64, u64)> {
        let mut lanes = Lanes::default();
        let mut ids = 1..;
        let place = |&(start, end): &(u64, u64)| {
            let placement = lanes.take(track, Nanos(start), Nanos(end), || ids.next().unwrap());
            (placement.lane, placement.start.0)
        };
        slices.iter().map(place).collect()
    }

    #[test]
    fn an_overlapping_slice_gets_a_new_lane_and_a_free_lane_is_used_again() {
        let track = SliceTrack::Ranges(ThreadId(0), None);
        assert_eq!(
            placed(track, &[(0, 10), (5, 20), (10, 12)]),
            [(1, 0), (2, 5), (1, 10)]
        );
    }

    #[test]
    fn nested_slices_with_one_start_share_a_lane_and_the_outer_starts_earlier() {
        let track = SliceTrack::Calls(ThreadId(0));
        assert_eq!(
            placed(track, &[(50, 60), (50, 90), (95, 99)]),
            [(1, 50), (1, 49), (1, 95)]
        );
    }
}
