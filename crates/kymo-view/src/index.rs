//! Coarse cells of a whole run, in bounded memory. On disk it is only a cache.

use std::collections::BTreeMap;
use std::path::Path;

use kymo_store::*;
use serde::{Deserialize, Serialize};

use crate::cells::{Cell, MAX_DEPTH, Mark, Paths, coarsened};
use crate::painter::Painter;
use crate::tracks::Track;

/// Change it with any type that is stored, or with how cells are made.
const LAYOUT: u64 = 2;
const FILE: &str = "index";
/// A smaller run is indexed faster than anyone notices.
const WORTH_KEEPING: u64 = 16 << 20;
const MAX_CELLS: usize = 1 << 21;
/// A piece is cut into so many bins, and one more for so many bytes.
const LEAST_BINS: u64 = 32;
const BYTES_A_BIN: u64 = 1024;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub track: Track,
    /// The pieces that it is drawn from.
    pub content: ChunkContent,
    /// By row, in order of time.
    pub lanes: Vec<Vec<Cell>>,
}

/// What pictures of a run are drawn from.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    /// In the order in which they are shown.
    pub(crate) entries: Vec<Entry>,
    pub(crate) paths: Paths,
    #[serde(skip)]
    pub(crate) pieces: BTreeMap<ChunkContent, Vec<IndexedChunk>>,
    /// What may be shown.
    #[serde(skip)]
    pub(crate) window: [u64; 2],
}

impl Index {
    /// That of a large run that is read whole is kept in it, if that can be written.
    pub fn of(run: &Run, window: TimeRange, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let mut pieces = run.pieces()?;
        pieces.retain(|it| it.end.0 >= window.from.0 && it.start.0 < window.to.0);
        let is_whole = (window.from.0, window.to.0) == (0, u64::MAX) && run.within.is_none();
        let file = run
            .parts
            .first()
            .filter(|_| is_whole && run.event_bytes() >= WORTH_KEEPING)
            .map(|it| it.folder.join(FILE));
        let sizes = [run.names.len(), run.threads.len(), run.counters.len()].map(|it| it as u64);
        let key = pieces
            .iter()
            .fold(fingerprint(&[LAYOUT, fingerprint(&sizes)]), |key, it| {
                fingerprint(&[key, it.start.0, it.end.0, it.bytes()])
            });
        let mut index = match file.as_ref().and_then(|it| Self::load(it, key)) {
            Some(index) => index,
            None => {
                let index = Self::build(run, window, &pieces, progress)?;
                file.into_iter().for_each(|it| index.store(&it, key));
                index
            }
        };
        pieces
            .into_iter()
            .for_each(|it| index.pieces.entry(it.content).or_default().push(it));
        Ok(Self {
            window: [window.from.0, window.to.0],
            ..index
        })
    }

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
        // It is made anew, so that a link in its place leads nowhere.
        let _ = std::fs::remove_file(file);
        let _ = std::fs::File::create_new(file)
            .and_then(|mut it| std::io::Write::write_all(&mut it, &bytes));
    }

    fn build(
        run: &Run,
        window: TimeRange,
        pieces: &[IndexedChunk],
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let (mut paths, mut entries) = (Paths::default(), BTreeMap::<_, Entry>::new());
        let (mut painter, mut count, mut least_width, mut limit) =
            (Painter::new(run, &mut paths), 0, 1, MAX_CELLS);
        for piece in pieces {
            let width = piece.end.0.saturating_sub(piece.start.0)
                / (LEAST_BINS + piece.bytes() / BYTES_A_BIN);
            painter.paint(piece, window, width.max(least_width))?;
            for ((track, row), cells) in painter.lanes.drain().filter(|it| it.0.1 < MAX_DEPTH) {
                let entry = entries.entry(track).or_insert(Entry {
                    track,
                    content: piece.content,
                    lanes: Vec::new(),
                });
                // Each recorder on a machine has read that machine's counters.
                if entry.content == piece.content {
                    entry
                        .lanes
                        .resize(entry.lanes.len().max(row + 1), Vec::new());
                    count += cells.len();
                    entry.lanes[row].extend(cells);
                }
            }
            if count > limit {
                while count > MAX_CELLS * 2 / 3 && least_width < 1 << 50 {
                    least_width = (2 * least_width).max(1 << 10);
                    let lanes = entries.values_mut().flat_map(|it| &mut it.lanes);
                    count = lanes
                        .map(|it| (*it = coarsened(it, least_width), it.len()).1)
                        .sum();
                }
                // Each track keeps a cell, however many they are.
                limit = limit.max(count * 3 / 2);
            }
            progress(piece.bytes());
        }
        let mut entries = Vec::from_iter(entries.into_values());
        entries
            .iter_mut()
            .flat_map(|it| &mut it.lanes)
            .for_each(|it| it.sort_by_key(|it| it.start));
        entries.retain(|it| {
            it.lanes
                .iter()
                .flatten()
                .any(|it| !matches!(it.mark, Mark::Level([0.0, 0.0, _])))
        });
        entries.sort_by_cached_key(|it| it.track.order(run));
        Ok(Self {
            entries,
            paths,
            ..Self::default()
        })
    }

    pub(crate) fn position(&self, track: Track) -> Option<usize> {
        self.entries.iter().position(|it| it.track == track)
    }
}

/// A time as pages have it.
pub fn since(time: u64, run: &Run) -> i64 {
    time.wrapping_sub(run.start.time.0) as i64
}
