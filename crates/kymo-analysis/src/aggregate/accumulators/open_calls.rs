//! Finds the traced call that each thread was in when its process or the recording ended.
//!
//! For a job that hung or was killed, this shows where each rank was stuck.

use std::collections::BTreeMap;

use kymo_store::{Category, Ending, NameId, Run, ThreadId};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, EndedRegion};
use crate::id_map::IdMap;

/// The innermost call of a thread that never returned.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OpenCall {
    /// What was called.
    pub name: NameId,
    /// How long the call had lasted by the end.
    pub open_ns: u64,
}

/// The open call of each thread that has one.
pub type OpenCalls = BTreeMap<ThreadId, OpenCall>;

/// The accumulator of [`OpenCalls`].
pub struct OpenCallFinder<'a> {
    run: &'a Run,
    calls: OpenCalls,
}

impl<'a> Accumulator<'a> for OpenCallFinder<'a> {
    type Output = OpenCalls;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            calls: OpenCalls::new(),
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        let name = ended.region.name;
        // The region that stands for a whole process is no call.
        if ended.region.ending == Ending::Unfinished
            && self.run.names[name.index()].category != Category::Process
        {
            // Open regions are closed from the inside, so the first is the innermost.
            self.calls.entry(ended.thread).or_insert(OpenCall {
                name,
                open_ns: ended.duration().0,
            });
        }
    }

    fn finish(self) -> OpenCalls {
        self.calls
    }

    fn merge(into: &mut OpenCalls, other: OpenCalls, ids: &IdMap) {
        for (thread, call) in other {
            into.insert(
                ids.thread(thread),
                OpenCall {
                    name: ids.name(call.name),
                    ..call
                },
            );
        }
    }
}
