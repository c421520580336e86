//! The stretches of a run's files that fail their checksums. Readers skip them, and note them here
//! for the run's gaps. They do the same with data of kinds that only a later Kymo knows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The damage that has been found in one part. Events are checked only as they are read, so it
/// grows during a replay. Its clones share one list.
#[derive(Clone, Default)]
pub struct DamageLog {
    files: Arc<Mutex<DamagedStretches>>,
    has_unknown_data: Arc<AtomicBool>,
}

/// For each file, the end of each damaged stretch by its start.
type DamagedStretches = BTreeMap<PathBuf, BTreeMap<u64, u64>>;

impl DamageLog {
    pub(crate) fn files(&self) -> MutexGuard<'_, DamagedStretches> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a damaged stretch. One that is found again counts once.
    pub fn note(&self, file: &Path, bytes: Range<u64>) {
        self.files()
            .entry(file.into())
            .or_default()
            .insert(bytes.start, bytes.end);
    }

    /// Notes that a whole chunk or entry has been skipped, as its kind is unknown.
    pub fn note_unknown(&self) {
        self.has_unknown_data.store(true, Relaxed);
    }

    /// Whether anything of an unknown kind has been met.
    pub fn has_unknown_data(&self) -> bool {
        self.has_unknown_data.load(Relaxed)
    }

    /// Whether no damage has been found.
    pub fn is_empty(&self) -> bool {
        self.files().is_empty()
    }

    pub fn has(&self, file: &Path) -> bool {
        self.files().contains_key(file)
    }
}
