//! The list of tracks that a page starts from, with the busiest in sight.

use std::collections::BTreeSet;

use kymo_analysis::timeline::SliceTrack;
use kymo_store::{Owner, Run};
use serde_json::{Value, json};

use crate::Index;
use crate::cells::Mark;
use crate::index::{Entry, since};
use crate::tracks::Track;

/// A track shows at most so many rows until it is opened.
const FOLDED_ROWS: usize = 10;
/// Where more tracks than these have stacks, samples show only their innermost frames.
const FEW_TRACKS: usize = 3;
/// A thread that has only samples is idle if they cover less than this share of the time.
const IDLE_SHARE: f64 = 0.01;

#[derive(Default)]
struct Measures {
    rows: usize,
    busy_ns: f64,
    highest: f32,
}

impl Index {
    fn measure(&self, entry: &Entry) -> Measures {
        let mut it = Measures {
            rows: 1,
            ..Measures::default()
        };
        for (row, cell) in entry
            .lanes
            .iter()
            .enumerate()
            .flat_map(|(row, all)| all.iter().map(move |it| (row, it)))
        {
            match cell.mark {
                Mark::Path { path, busy, .. } => {
                    (it.rows, it.busy_ns) = (
                        it.rows.max(row + self.paths.depth(path)),
                        it.busy_ns + f64::from(busy),
                    )
                }
                Mark::Level([_, most, _]) => it.highest = it.highest.max(most),
            }
        }
        it
    }

    /// With the time that they span. Idle threads come after all others, and counters last.
    pub(crate) fn outline(&self, run: &Run) -> Value {
        let cells = || self.entries.iter().flat_map(|it| &it.lanes).flatten();
        let extent = [
            cells().map(|it| it.start).min(),
            cells().map(|it| it.end).max(),
        ]
        .map(|it| since(it.unwrap_or(run.start.time.0), run));
        let all = Vec::from_iter(self.entries.iter().map(|it| (it.track, self.measure(it))));
        let is_busy = |(track, it): &&(Track, Measures)| match track {
            Track::Samples(_) => {
                it.busy_ns >= IDLE_SHARE * (extent[1] - extent[0]) as f64 || !run.sampling.is_clock
            }
            _ => !matches!(
                track,
                Track::Counter(..) | Track::Place(SliceTrack::States(_))
            ),
        };
        let busy = BTreeSet::from_iter(all.iter().filter(is_busy).map(|it| it.0.owner()));
        let is_crowded = all
            .iter()
            .filter(is_busy)
            .filter(|it| it.1.rows > 1)
            .count()
            > FEW_TRACKS;
        let describe = |(id, own @ (track, it)): (usize, &(Track, Measures))| {
            let (tier, suffix) = match (track, track.owner()) {
                (Track::Counter(..), _) => (2, ", counters"),
                (_, owner @ Owner::Thread(id))
                    if !busy.contains(&owner) && !run.is_main(&run.threads[id.index()]) =>
                {
                    (1, ", idle threads")
                }
                _ => (0, ""),
            };
            let counter = match track {
                Track::Counter(id, _) => Some(&run.counters[id.index()]),
                _ => None,
            };
            let is_flat = matches!(track, Track::Samples(_)) && (is_crowded || !is_busy(&own));
            let track = json!({
                "id": id, "group": track.group(run) + suffix, "label": track.label(run), "isIdle": tier == 1, "busy": it.busy_ns,
                "rows": it.rows, "foldedRows": if is_flat { 0 } else { it.rows.min(FOLDED_ROWS) },
                "counter": counter.map(|counter| json!({"unit": counter.unit, "highest": it.highest, "isIncrease": counter.is_total})),
            });
            (tier, track)
        };
        let mut tracks = Vec::from_iter(all.iter().enumerate().map(describe));
        tracks.sort_by_key(|it| it.0);
        json!({"extent": extent, "tracks": Value::from_iter(tracks.into_iter().map(|it| it.1))})
    }
}
