//! Ties function tracing to the life of each thread.

use crate::source::Source;

/// The source of traced functions. Patching itself is part of joining the recorder.
pub struct Tracing;

impl Source for Tracing {
    fn thread_ending(&self) {
        super::meter::end_thread();
    }
}
