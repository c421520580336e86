//! Stores the summary of each part of a run, so that a report of many ranks need not read their events.
//!
//! A run is a stored recording, and a part is one recorder's share of it, in a folder of its own.
//! The file is only a cache: one that is missing, damaged or of another layout is made again.
//!
//! It holds [`LAYOUT`] and a CRC-32 of the rest, both as little-endian `u32`, and then a
//! [`PartSummary`] in postcard's encoding.

use std::path::Path;

use kymo_store::{Category, Error, Name, Part, Result, Run, TimeRange};
use serde::{Deserialize, Serialize};

use super::accumulator::Accumulator;
use super::accumulators::{AllAccumulators, Summary};
use super::quota::share_of_one;
use crate::id_map::IdMap;

const FILE: &str = "summary";
/// The version of the file. Raise it with any change to what a summary holds or how that is counted.
const LAYOUT: u32 = 10;
const HEADER_BYTES: usize = 8;

/// The summary of one part, in the part's own ids and on its own clock.
#[derive(Serialize, Deserialize)]
struct PartSummary {
    /// The size of the events that were summed up.
    event_bytes: u64,
    /// The names that a reader adds after the part's own, for code without symbols.
    added_names: Vec<String>,
    summary: Summary,
}

impl PartSummary {
    /// Reads the events of the part in `folder`.
    fn compute(folder: &Path, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let run = Run::open_part(folder)?;
        let summary = Summary::of(&run, TimeRange::ALL, progress)?;
        // The caller must meet the damage itself, to tell of it.
        if run.is_damaged() || run.has_unknown_data() {
            return Err(Error::Changed(folder.into()));
        }
        let own_names = run.parts.first().map_or(0, |part| part.ids.names.len());
        let added = run.names.iter().skip(own_names);
        Ok(Self {
            event_bytes: run.event_bytes(),
            added_names: added.map(|name| name.text.clone()).collect(),
            summary,
        })
    }

    /// Reads the cache of `part`, if it has one that is whole and current.
    fn load(part: &Part) -> Option<Self> {
        let bytes = std::fs::read(part.folder.join(FILE)).ok()?;
        let (stored_header, body) = bytes.split_at_checked(HEADER_BYTES)?;
        if stored_header != header(body) {
            return None;
        }
        let cached: Self = postcard::from_bytes(body).ok()?;
        cached.describes(part).then_some(cached)
    }

    fn load_or_compute(part: &Part, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        if let Some(cached) = Self::load(part) {
            return Ok(cached);
        }
        tracing::debug!(part = %part.folder.display(), "no cached summary serves, so the events are read");
        let computed = Self::compute(&part.folder, progress)?;
        if !computed.describes(part) {
            return Err(Error::Changed(part.folder.clone()));
        }
        Ok(computed)
    }

    /// Whether this is of `part` as it was opened, and not from before or after it grew or was cut.
    fn describes(&self, part: &Part) -> bool {
        self.event_bytes == part.event_bytes()
            && self.summary.calls.by_name.len() == part.ids.names.len() + self.added_names.len()
            && self.summary.profile.threads.len() == part.ids.threads.len()
            && self.summary.stacks.threads.len() == part.ids.threads.len()
    }
}

fn header(body: &[u8]) -> Vec<u8> {
    [LAYOUT.to_le_bytes(), crc32fast::hash(body).to_le_bytes()].concat()
}

/// Sums up the closed part in the folder `part`, and stores the result there.
pub fn cache_summary(part: &Path) -> Result<()> {
    let summary = PartSummary::compute(part, &mut |_| ())?;
    let body = postcard::to_stdvec(&summary).expect("every length is known");
    let path = part.join(FILE);
    std::fs::write(&path, [header(&body), body].concat())
        .map_err(|cause| Error::Unwritable { path, cause })
}

impl Summary {
    /// Sums up all of `run` by merging the summaries of its parts. The run may have been opened as
    /// an outline, without its stacks, and none of its parts may be narrowed.
    ///
    /// [`Error::Changed`] means that a part is damaged or still growing. The caller should then open
    /// the whole run, and read its events.
    pub fn of_parts(run: &mut Run, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        if let Some(part) = run.parts.iter().find(|part| part.has_damaged_catalog()) {
            return Err(Error::Changed(part.folder.clone()));
        }
        // A run without parts has no events, which gives an empty summary of the right size.
        let parts = std::mem::take(&mut run.parts);
        let mut whole = Self::of(run, TimeRange::ALL, progress)?;
        for part in &parts {
            let PartSummary {
                added_names,
                mut summary,
                ..
            } = PartSummary::load_or_compute(part, progress)?;
            // A part may not have known how many others there are, as when runs are added up.
            summary.intervals.limit_to(share_of_one(parts.len()));
            summary.stacks.limit_to(share_of_one(parts.len()));
            let mut names = part.ids.names.clone();
            for text in added_names {
                names.push(run.intern(Name::new(Category::Symbol, text)));
            }
            let clock = part.ids.host.and_then(|host| run.alignments.get(host));
            AllAccumulators::merge(&mut whole, summary, &IdMap::new(&part.ids, &names, clock));
        }
        run.parts = parts;
        Ok(whole)
    }
}
