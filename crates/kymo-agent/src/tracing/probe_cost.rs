//! Measures what the probes add to a call, so that reports can take it out of traced times.
//!
//! It times the real probe on the program's own thread, in about 100 µs. The records go to a
//! scratch buffer, so the recorder never sees them.

use core::hint::black_box;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use kymo_abi::handshake::CallCost;
use kymo_abi::record::RingRecord;
use kymo_abi::shared::RingControl;
use kymo_abi::ticks;

use crate::core::arch;
use crate::core::ring::Writer;
use crate::core::sys::{self, syscall};
use crate::core::thread_state::this_thread;
use crate::tracing::meter;

const CALLS: usize = 250;
/// The median round counts, which leaves out those with a page fault or an interrupt.
const ROUNDS: usize = 15;

static IS_MEASURED: AtomicBool = AtomicBool::new(false);

/// A ring that no recorder reads. All zero is valid.
#[repr(C)]
struct Scratch {
    control: RingControl,
    writer: Writer,
    /// Stands in for the kernel's `rseq_cs`. Nothing else writes here, so no restart is needed.
    critical_section: AtomicU64,
    /// An entry and an exit for each call of one round.
    records: [[AtomicU64; 2]; 2 * CALLS],
}

/// Measures once for each process image. Call it inside the agent, where signals are blocked.
pub fn measure_once() -> Option<CallCost> {
    // With metrics or without restartable sequences, calls take the slow path, which this would not
    // time.
    if IS_MEASURED.swap(true, Relaxed) || meter::is_on() {
        return None;
    }
    let thread = this_thread();
    arch::critical_section_field()?;
    let address = sys::map_private(0, size_of::<Scratch>()).ok()?;
    // SAFETY: the mapping is new and zeroed. The only reference that is kept, in `thread.fast`, is
    // taken back before it is unmapped.
    let scratch = unsafe { &*(address as *const Scratch) };
    scratch.writer.control.set(Some(&scratch.control));
    scratch
        .writer
        .critical_section
        .store(scratch.critical_section.as_ptr(), Relaxed);
    scratch.writer.origin.set(scratch.records.as_ptr() as u64);
    scratch
        .writer
        .negated_limit
        .set((size_of_val(&scratch.records) as u64).wrapping_neg());

    let mut rounds = [CallCost::default(); ROUNDS];
    for round in &mut rounds {
        scratch.control.head.store(0, Relaxed);
        let untraced = time_calls(arch::empty_function);
        let own_writer = thread.fast.replace(Some(&scratch.writer));
        let traced = time_calls(arch::traced_empty_function);
        thread.fast.set(own_writer);
        *round = CallCost::of(
            CALLS,
            traced.saturating_sub(untraced),
            ticks_inside(scratch),
        );
    }
    // SAFETY: the mapping is ours, and nothing refers to it any more.
    let _ = unsafe { syscall!(SYS_munmap, address, size_of::<Scratch>()) };
    let (_, median, _) = rounds.select_nth_unstable_by_key(ROUNDS / 2, |round| round.whole);
    Some(*median)
}

#[inline(never)]
fn time_calls(function: extern "C" fn()) -> u64 {
    let (function, start) = (black_box(function), ticks());
    for _ in 0..CALLS {
        function();
    }
    ticks().wrapping_sub(start)
}

/// The sum of the times from each entry's record to its exit's.
fn ticks_inside(scratch: &Scratch) -> u64 {
    let now = ticks();
    let time = |[low, high]: &[AtomicU64; 2]| {
        RingRecord([low.load(Relaxed), high.load(Relaxed)]).ticks(now)
    };
    let calls = scratch.records.as_chunks().0.iter();
    calls.fold(0, |sum, [entry, exit]| {
        sum.saturating_add(time(exit).saturating_sub(time(entry)))
    })
}
