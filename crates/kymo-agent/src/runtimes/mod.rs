//! Records the calls of parallel runtimes, and the regions that a program names.

pub mod imports;
mod kokkos;
mod locks;
pub mod mpi;
mod names;
mod ompt;
mod polls;
mod tables;
mod thunks;
mod user;
pub mod wrappers;

use core::cell::Cell;

pub use crate::loader::elf::find as find_symbol;

use kymo_abi::record::{RecordKind, RingRecord};
use kymo_abi::runtime::{BY_NAME, CallInfo, FIRST_SLOT, IF_ANY, Library};
use kymo_abi::ticks;
pub use names::Name;
use polls::FailedPolls;
pub use tables::Shape;
pub use user::send_roctx;

use crate::core::{arch, thread};

/// What a thread knows of its wrapped calls. All zero is valid.
pub struct Calls {
    /// The stack pointer of the library call that it is in. What that calls is not recorded.
    /// After an exception it is stale, which shows once a call comes from as far up.
    pub outer: Cell<u64>,
    pub polls: FailedPolls,
}

#[inline(always)]
fn tell(detail: CallInfo, now: u64) {
    let (site, words) = (
        RecordKind::Message.site(CallInfo::ID.to_wire()),
        detail.encode(),
    );
    if !arch::try_append_with(RingRecord::new(site, CallInfo::BYTES as u64, now), words) {
        thread::write_slowly(
            site,
            CallInfo::BYTES as u64,
            &[words.map(u64::to_le_bytes).as_flattened()],
        );
    }
}

/// Begins a floating region.
#[inline(always)]
fn push(name: Name) {
    push_at(name, ticks());
}

#[inline(always)]
fn push_at(name: Name, now: u64) {
    name.record(RecordKind::Enter, BY_NAME, now);
}

#[inline(always)]
fn pop_named(name: Name) {
    name.record(RecordKind::Exit, BY_NAME, ticks());
}

/// Ends a library's innermost floating region.
#[inline(always)]
fn pop(library: Library) {
    thread::record(RecordKind::Exit.site(FIRST_SLOT), library.number(), ticks());
}

/// The same where its start may have had no hook.
fn pop_if_any(library: Library) {
    thread::record(
        RecordKind::Exit.site(FIRST_SLOT),
        library.number() + IF_ANY,
        ticks(),
    );
}

/// A floating region that takes no time.
fn mark(name: Name) {
    let now = ticks();
    [RecordKind::Enter, RecordKind::Exit]
        .into_iter()
        .for_each(|kind| name.record(kind, BY_NAME, now));
}

/// A function of any loaded module.
///
/// # Safety
/// `F` is its pointer type.
pub unsafe fn find_function<F>(symbol: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    find_symbol(symbol.as_bytes()).map(|it| unsafe { core::mem::transmute_copy(&it) })
}
