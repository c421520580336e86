//! What the agent (Kymo's library in the profiled process) and the recorder must agree on to trace
//! calls of VA-API, the library for video acceleration.

use crate::runtime::Library;

/// The library that VA-API's calls are recorded under.
pub const LIBRARY: Library = Library::new(8);
