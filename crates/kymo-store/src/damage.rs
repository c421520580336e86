//! The stretches of a run's files that fail their checksums. Readers skip them, and note them here
//! for the run's gaps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Run, directory};

/// The damage that has been found in one part. Events are checked only as they are read, so it
/// grows during a replay. Its clones share one list.
#[derive(Clone, Default)]
pub struct DamageLog(Arc<Mutex<TimeRangeSet>>);

/// For each file, the end of each damaged stretch by its start.
type TimeRangeSet = BTreeMap<PathBuf, BTreeMap<u64, u64>>;

impl DamageLog {
    fn files(&self) -> MutexGuard<'_, TimeRangeSet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a damaged stretch. One that is found again counts once.
    pub fn note(&self, file: &Path, bytes: Range<u64>) {
        self.files()
            .entry(file.into())
            .or_default()
            .insert(bytes.start, bytes.end);
    }

    pub fn is_empty(&self) -> bool {
        self.files().is_empty()
    }

    pub fn has(&self, file: &Path) -> bool {
        self.files().contains_key(file)
    }
}

impl Run {
    /// Whether damage has been found in what has been read so far.
    pub fn is_damaged(&self) -> bool {
        self.parts.iter().any(|part| !part.damage.is_empty())
    }

    /// A gap for each file in which damage has been found. Call it after reading the events.
    pub fn damage_gaps(&self) -> Vec<crate::Gap> {
        let mut gaps = Vec::new();
        for part in &self.parts {
            for (file, stretches) in part.damage.files().iter() {
                let bytes: u64 = stretches.iter().map(|(start, end)| end - start).sum();
                let first = stretches.keys().next().copied().unwrap_or_default();
                let effect = match *file == directory::catalog(&part.folder) {
                    true => "What was defined there is missing, or stands as [damaged …]",
                    false => "The events there are missing",
                };
                gaps.push(crate::Gap::new("damaged_file", format!(
                    "{} is damaged: {bytes} bytes in {} place(s) are skipped, the first at byte \
                     {first}. {effect}, and the rest is read. Copy the run again, if it is whole elsewhere",
                    file.display(),
                    stretches.len())));
            }
        }
        gaps
    }
}
