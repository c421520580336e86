//! Python frames for the few samples whose own were not read in time.
//!
//! Such a sample gets the frames of the thread's last confirmed sample in the same native call.
//! A short thread also gets those of its siblings. Over many samples that gives each caller its due share. The stack is marked all the same.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::merging::{NativeFrame, PythonLocations};
use super::role::Role;
use super::snapshot::innermost_call;

const MAX_CALLS: usize = 256;

/// One thread's last confirmed Python frames in each native call, by a hash of that call.
#[derive(Default)]
pub struct FallbackFrames(FxHashMap<u64, PythonLocations>);

impl FallbackFrames {
    /// Keeps the confirmed Python frames of a sample with these native frames.
    pub fn remember(&mut self, native: &[NativeFrame], python: &PythonLocations) {
        if self.0.len() >= MAX_CALLS {
            self.0.clear();
        }
        self.0.insert(key(native), python.clone());
    }

    /// The Python frames of the last confirmed sample in the same native call.
    pub fn find(&self, native: &[NativeFrame]) -> Option<&PythonLocations> {
        self.0.get(&key(native))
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
        frame.return_slot.map(|slot| slot.value).hash(&mut hasher);
    }
    hasher.finish()
}
