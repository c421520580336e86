//! A coarse timeline of a whole run, from which the viewer draws when too many events are in sight.
//!
//! A run is stored in *chunks*. Each is reduced to a few [`Cell`]s for each row of each track, and
//! all cells are made coarser whenever there are too many, so memory is bounded. The index of a
//! large run is cached in its folder.

use std::collections::BTreeMap;
use std::path::Path;

use kymo_store::{ChunkContent, IndexedChunk, Result, Run, TimeRange, fingerprint};
use serde::{Deserialize, Serialize};

use crate::cells::{Cell, MAX_DEPTH, Mark, Paths, coarsened};
use crate::downsampler::Downsampler;
use crate::tracks::Track;

/// The version of the cached file. Change it with any type that is stored, or with how cells are
/// made.
const LAYOUT: u64 = 2;
const FILE: &str = "index";
/// The index is cached for a run of this many bytes. A smaller one is indexed faster than anyone
/// notices.
const WORTH_KEEPING: u64 = 16 << 20;
const MAX_CELLS: usize = 1 << 21;
/// A chunk's time is cut into this many bins, and one more for each [`BYTES_A_BIN`] of its size.
const MIN_BINS: u64 = 32;
const BYTES_A_BIN: u64 = 1024;

/// The cells of one track.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub track: Track,
    /// The kind of chunks that the track is drawn from.
    pub content: ChunkContent,
    /// The cells of each row, in order of time.
    pub lanes: Vec<Vec<Cell>>,
}

/// What the tiles of a run's timeline are drawn from.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    /// The tracks, in the order in which they are shown.
    pub(crate) entries: Vec<Entry>,
    pub(crate) paths: Paths,
    /// The run's chunks, by what they hold.
    #[serde(skip)]
    pub(crate) chunks: BTreeMap<ChunkContent, Vec<IndexedChunk>>,
    /// The start and the end of the time that may be shown.
    #[serde(skip)]
    pub(crate) range_shown: [u64; 2],
}

impl Index {
    /// Builds the index for the time `range_shown` of a run, or loads it from the cache. `progress`
    /// is called with the size of each chunk that has been read.
    pub fn of(run: &Run, range_shown: TimeRange, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let mut chunks = run.indexed_chunks()?;
        chunks
            .retain(|chunk| chunk.end.0 >= range_shown.from.0 && chunk.start.0 < range_shown.to.0);
        let is_whole =
            (range_shown.from.0, range_shown.to.0) == (0, u64::MAX) && run.within.is_none();
        let file = run
            .parts
            .first()
            .filter(|_| is_whole && run.event_bytes() >= WORTH_KEEPING)
            .map(|part| part.folder.join(FILE));
        // The key changes with anything that would give other cells.
        let sizes =
            [run.names.len(), run.threads.len(), run.counters.len()].map(|count| count as u64);
        let key = chunks
            .iter()
            .fold(fingerprint(&[LAYOUT, fingerprint(&sizes)]), |key, chunk| {
                fingerprint(&[key, chunk.start.0, chunk.end.0, chunk.bytes()])
            });
        let mut index = match file.as_ref().and_then(|file| Self::load(file, key)) {
            Some(index) => index,
            None => {
                let index = Self::build(run, range_shown, &chunks, progress)?;
                if let Some(file) = file {
                    index.store(&file, key);
                }
                index
            }
        };
        for chunk in chunks {
            index.chunks.entry(chunk.content).or_default().push(chunk);
        }
        Ok(Self {
            range_shown: [range_shown.from.0, range_shown.to.0],
            ..index
        })
    }

    /// The bytes that end the cached file, and show that it is whole and of this run.
    fn seal(key: u64, body: &[u8]) -> [u8; 8] {
        fingerprint(&[key, crc32fast::hash(body).into()]).to_le_bytes()
    }

    fn load(file: &Path, key: u64) -> Option<Self> {
        let bytes = std::fs::read(file).ok()?;
        let (body, _) = bytes
            .split_last_chunk()
            .filter(|(body, seal)| **seal == Self::seal(key, body))?;
        postcard::from_bytes(body).ok()
    }

    fn store(&self, file: &Path, key: u64) {
        let mut bytes = postcard::to_stdvec(self).expect("every length is known");
        bytes.extend(Self::seal(key, &bytes));
        // The file is made anew, so that a link in its place leads nowhere.
        let _ = std::fs::remove_file(file);
        let _ = std::fs::File::create_new(file)
            .and_then(|mut new| std::io::Write::write_all(&mut new, &bytes));
    }

    fn build(
        run: &Run,
        range_shown: TimeRange,
        chunks: &[IndexedChunk],
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let (mut paths, mut entries) = (Paths::default(), BTreeMap::<_, Entry>::new());
        let mut downsampler = Downsampler::new(run, &mut paths);
        let mut count = 0;
        let mut min_width = 1;
        let mut limit = MAX_CELLS;
        for chunk in chunks {
            let width = chunk.end.0.saturating_sub(chunk.start.0)
                / (MIN_BINS + chunk.bytes() / BYTES_A_BIN);
            downsampler.add_chunk(chunk, range_shown, width.max(min_width))?;
            for ((track, row), cells) in downsampler
                .lanes
                .drain()
                .filter(|((_, row), _)| *row < MAX_DEPTH)
            {
                let entry = entries.entry(track).or_insert(Entry {
                    track,
                    content: chunk.content,
                    lanes: Vec::new(),
                });
                // Each recorder on a machine has read that machine's counters.
                if entry.content == chunk.content {
                    entry
                        .lanes
                        .resize(entry.lanes.len().max(row + 1), Vec::new());
                    count += cells.len();
                    entry.lanes[row].extend(cells);
                }
            }
            if count > limit {
                while count > MAX_CELLS * 2 / 3 && min_width < 1 << 50 {
                    min_width = (2 * min_width).max(1 << 10);
                    count = 0;
                    for lane in entries.values_mut().flat_map(|entry| &mut entry.lanes) {
                        *lane = coarsened(lane, min_width);
                        count += lane.len();
                    }
                }
                // Each track keeps a cell, however many they are.
                limit = limit.max(count * 3 / 2);
            }
            progress(chunk.bytes());
        }
        let mut entries = Vec::from_iter(entries.into_values());
        for lane in entries.iter_mut().flat_map(|entry| &mut entry.lanes) {
            lane.sort_by_key(|cell| cell.start);
        }
        // A counter that is always zero gets no track.
        let is_zero = |cell: &Cell| {
            matches!(
                cell.mark,
                Mark::Level {
                    min: 0.0,
                    max: 0.0,
                    ..
                }
            )
        };
        entries.retain(|entry| !entry.lanes.iter().flatten().all(is_zero));
        entries.sort_by_cached_key(|entry| entry.track.order(run));
        Ok(Self {
            entries,
            paths,
            ..Self::default()
        })
    }

    pub(crate) fn position(&self, track: Track) -> Option<usize> {
        self.entries.iter().position(|entry| entry.track == track)
    }
}

/// A time as the pages have it: in nanoseconds from the run's start.
pub fn since(time: u64, run: &Run) -> i64 {
    time.wrapping_sub(run.start.time.0) as i64
}
