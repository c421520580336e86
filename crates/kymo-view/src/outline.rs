//! Lists the tracks of a run's timeline for a page, and chooses how many rows each shows at first,
//! so that the busiest are in sight.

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

/// What decides the place and the height of one track.
#[derive(Default)]
struct Measures {
    rows: usize,
    busy_ns: f64,
    /// A counter's highest value.
    highest: f32,
}

impl Index {
    fn measure(&self, entry: &Entry) -> Measures {
        let mut measures = Measures {
            rows: 1,
            ..Measures::default()
        };
        for (row, lane) in entry.lanes.iter().enumerate() {
            for cell in lane {
                match cell.mark {
                    Mark::Path { path, busy, .. } => {
                        measures.rows = measures.rows.max(row + self.paths.depth(path));
                        measures.busy_ns += f64::from(busy);
                    }
                    Mark::Level { max, .. } => measures.highest = measures.highest.max(max),
                }
            }
        }
        measures
    }

    /// The tracks as JSON, with the time that they span. Idle threads come after all others, and
    /// counters last.
    pub(crate) fn outline(&self, run: &Run) -> Value {
        let cells = || self.entries.iter().flat_map(|entry| &entry.lanes).flatten();
        let extent = [
            cells().map(|cell| cell.start).min(),
            cells().map(|cell| cell.end).max(),
        ]
        .map(|time| since(time.unwrap_or(run.start.time.0), run));
        let all = Vec::from_iter(
            self.entries
                .iter()
                .map(|entry| (entry.track, self.measure(entry))),
        );
        let is_busy = |(track, measures): &&(Track, Measures)| match track {
            Track::Samples(_) => {
                measures.busy_ns >= IDLE_SHARE * (extent[1] - extent[0]) as f64
                    || !run.sampling.is_clock
            }
            _ => !matches!(
                track,
                Track::Counter(..) | Track::Place(SliceTrack::States(_))
            ),
        };
        let busy = BTreeSet::from_iter(all.iter().filter(is_busy).map(|(track, _)| track.owner()));
        let is_crowded = all
            .iter()
            .filter(is_busy)
            .filter(|(_, measures)| measures.rows > 1)
            .count()
            > FEW_TRACKS;
        let describe = |(id, own @ (track, measures)): (usize, &(Track, Measures))| {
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
                "id": id,
                "group": track.group(run) + suffix,
                "label": track.label(run),
                "isIdle": tier == 1,
                "busy": measures.busy_ns,
                "rows": measures.rows,
                "foldedRows": if is_flat { 0 } else { measures.rows.min(FOLDED_ROWS) },
                "counter": counter.map(|counter| json!({
                    "unit": counter.unit,
                    "highest": measures.highest,
                    "isIncrease": counter.is_total,
                })),
            });
            (tier, track)
        };
        let mut tracks = Vec::from_iter(all.iter().enumerate().map(describe));
        tracks.sort_by_key(|(tier, _)| *tier);
        let tracks = Value::from_iter(tracks.into_iter().map(|(_, track)| track));
        json!({"extent": extent, "tracks": tracks})
    }
}
