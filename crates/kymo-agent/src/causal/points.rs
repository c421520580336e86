//! Counts visits to *progress points*, which a program marks so that causal profiling can measure
//! its throughput or latency. Programs are built against the exported functions, which must keep
//! their names and types.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::causal::Visit;

use super::{catch_up, experiments};
use crate::core::text::{bytes, list};

/// Counts a visit to the point with this name. Returns whether this is a causal run.
#[inline]
pub fn visit(kind: Visit, name: &[u8]) -> bool {
    let Some(experiments) = experiments() else {
        return false;
    };
    catch_up();
    if let Some(point) = experiments.point(kind, name) {
        point.visits.fetch_add(1, Relaxed);
    }
    true
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_progress(text: *const u8, length: usize) {
    // SAFETY: the header and the crate pass a name with its length.
    visit(Visit::Throughput, unsafe { list(text, length) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_arrive(text: *const u8, length: usize) {
    // SAFETY: the same.
    visit(Visit::Arrival, unsafe { list(text, length) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kymo_agent_depart(text: *const u8, length: usize) {
    // SAFETY: the same.
    visit(Visit::Departure, unsafe { list(text, length) });
}

/// Coz's header looks for this, and does nothing if it gets null.
#[unsafe(no_mangle)]
unsafe extern "C" fn _coz_get_counter(
    kind: c_int,
    name: *const c_char,
) -> Option<&'static AtomicU64> {
    // SAFETY: it passes a C string.
    Some(
        &experiments()?
            .point(Visit::from_wire(kind as u32)?, unsafe { bytes(name) })?
            .visits,
    )
}
