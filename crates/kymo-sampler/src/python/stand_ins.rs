//! Python frames for the few samples whose own were not read in time.
//!
//! Such a sample gets the frames of the thread's last confirmed sample in the same native call.
//! Over many samples that gives each caller its due share. The stack is marked all the same.

use std::hash::{Hash, Hasher};

use kymo_store::LocationId;
use rustc_hash::{FxHashMap, FxHasher};

use super::interpreter::Role;
use super::merging::{NativeFrame, PythonLocations};
use super::snapshot::innermost_call;

const MAX_CALLS: usize = 256;

/// Of one thread.
#[derive(Default)]
pub struct StandIns(FxHashMap<u64, PythonLocations>);

impl StandIns {
    pub fn remember(&mut self, native: &[NativeFrame], python: &PythonLocations) {
        if self.0.len() >= MAX_CALLS {
            self.0.clear();
        }
        self.0.insert(key(native), python.clone());
    }

    pub fn find(&self, native: &[NativeFrame], doubt: LocationId) -> Option<PythonLocations> {
        Some(PythonLocations {
            doubt: Some(doubt),
            ..self.0.get(&key(native))?.clone()
        })
    }
}

/// A hash of the native call that Python has made, if any, and of the number of evaluators.
fn key(native: &[NativeFrame]) -> u64 {
    let mut hasher = FxHasher::default();
    native
        .iter()
        .filter(|frame| frame.role == Role::Evaluator)
        .count()
        .hash(&mut hasher);
    for frame in innermost_call(native).unwrap_or_default() {
        frame
            .return_slot
            .map(|(_, address)| address)
            .hash(&mut hasher);
    }
    hasher.finish()
}
