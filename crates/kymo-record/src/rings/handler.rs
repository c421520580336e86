//! What the loop that drains a thread's ring buffer needs from the *sources*, each of which records one
//! kind of data: the names of traced functions, and the meaning of MPI's calls.
//!
//! That loop takes tens of millions of records a second. So it is generic over [`CallHandler`], and
//! makes no virtual call.

use kymo_abi::runtime::CallInfo;
use kymo_store::{NameId, Note, PartWriter, ProcessId, RegionDuration};

/// Names from this one up, in [`CallHandler::known_functions`], are placeholders. A call of such a
/// function leaves the fast path, and goes to [`CallHandler::function_name`].
pub const FIRST_PLACEHOLDER: NameId = NameId(u32::MAX - 1);

/// Identifies an *image*, which is one process from its start or an `exec` to the next `exec` or its
/// end. Sources keep their state for each program under this key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId {
    /// The process, by its id in the recording.
    pub process: ProcessId,
    /// Tells the images of that process apart.
    pub number: u32,
}

/// When a wrapped library call ran.
#[derive(Clone, Copy)]
pub struct CallTimes {
    pub start: u64,
    pub end: u64,
}

/// Gives meaning to the entries and exits in the rings.
pub trait CallHandler {
    /// The names of the traced functions, by the probe id that their records carry.
    fn known_functions(&self) -> &[NameId];

    /// Returns the name of a traced function, which is defined if it is new. Returns `None` if its
    /// calls are no longer recorded.
    fn function_name(&mut self, probe_id: u32, part: &mut PartWriter) -> Option<NameId>;

    /// Returns what follows the MPI calls of an image.
    fn call_tracker(&mut self, image: ImageId) -> &mut impl CallTracker;

    /// Takes the regions that have ended in one of an image's rings. There are some only while
    /// [`Recording::reports_ended_regions`](crate::recording::Recording) is set.
    fn regions_ended(&mut self, image: ImageId, ring: usize, ended: &[RegionDuration]);
}

/// Follows the wrapped calls of one image whose meaning depends on earlier calls.
pub trait CallTracker {
    /// Whether only one thread makes such calls, so that its ring can be read without regard to others.
    fn is_funneled(&self) -> bool;

    /// Follows what a call has done, and returns the note for its region.
    fn track(&mut self, call: CallInfo, times: CallTimes, part: &mut PartWriter) -> Option<Note>;
}
