//! Records *floating* regions, which are matched by name or by library and not by a stack pointer,
//! and the details of wrapped calls.

use kymo_abi::record::{RecordKind, RingRecord};
use kymo_abi::runtime::{BY_NAME, CallInfo, FIRST_SLOT, IF_ANY, Library};
use kymo_abi::ticks;

use super::names::Name;
use crate::core::{arch, thread};

/// Sends what the innermost call has done, such as the size of its message.
#[inline(always)]
pub fn tell(info: CallInfo, now: u64) {
    let site = RecordKind::Message.site(CallInfo::ID.to_wire());
    let words = info.encode();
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
pub fn push(name: Name) {
    push_at(name, ticks());
}

#[inline(always)]
pub fn push_at(name: Name, now: u64) {
    name.record(RecordKind::Enter, BY_NAME, now);
}

#[inline(always)]
pub fn pop_named(name: Name) {
    name.record(RecordKind::Exit, BY_NAME, ticks());
}

/// Ends a library's innermost floating region.
#[inline(always)]
pub fn pop(library: Library) {
    thread::record(RecordKind::Exit.site(FIRST_SLOT), library.number(), ticks());
}

/// Ends a library's innermost floating region, if it has one. Its start may have had no hook.
pub fn pop_if_any(library: Library) {
    thread::record(
        RecordKind::Exit.site(FIRST_SLOT),
        library.number() + IF_ANY,
        ticks(),
    );
}

/// A floating region that takes no time.
pub fn mark(name: Name) {
    let now = ticks();
    name.record(RecordKind::Enter, BY_NAME, now);
    name.record(RecordKind::Exit, BY_NAME, now);
}
