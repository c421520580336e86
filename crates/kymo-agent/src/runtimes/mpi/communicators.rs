//! Tells the recorder which ranks of the world each communicator has. None of this communicates.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::mpi::CommunicatorOrigin;

use super::abi::{Abi, Handle, ask};
use super::world;
use crate::core::text::mix;
use crate::core::thread;

/// How many ranks one message holds.
const PIECE: usize = 256;

/// A cache of the handles that the recorder has been told of.
static KNOWN: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

fn entry(handle: Handle) -> Option<&'static AtomicU64> {
    KNOWN.get(mix(0, handle) as usize % KNOWN.len())
}

/// Announces a communicator that a call has just accepted, if it is new. Returns its handle.
///
/// # Safety
/// `handle` is a valid communicator.
#[inline(always)]
pub unsafe fn known(abi: &Abi, handle: Handle) -> Handle {
    // SAFETY: the caller's promise.
    unsafe {
        if handle != abi.handles.world
            && entry(handle).is_some_and(|slot| slot.load(Relaxed) != handle)
        {
            announce(abi, handle, CommunicatorOrigin::Found);
        }
        handle
    }
}

pub fn forget(handle: Handle) {
    if let Some(slot) = entry(handle) {
        let _ = slot.compare_exchange(handle, 0, Relaxed, Relaxed);
    }
}

/// # Safety
/// `handle` is a valid communicator, or the null one.
#[cold]
pub unsafe fn announce(abi: &Abi, handle: Handle, origin: CommunicatorOrigin) {
    // SAFETY: MPI gets only that communicator, the world, and their groups.
    unsafe {
        if handle == abi.handles.null_communicator {
            return;
        }
        let Some(world) = world::group(abi) else {
            return;
        };
        let (origin, group) = if ask(abi.is_between, handle) != 0 {
            (CommunicatorOrigin::Inter, abi.remote_group)
        } else {
            (origin, abi.group)
        };
        let own = ask(group, handle);
        let size = ask(abi.group_size, own) as usize;
        for first in (0..size).step_by(PIECE) {
            let ranks: [i32; PIECE] = core::array::from_fn(|offset| (first + offset) as i32);
            let mut found = [-1; PIECE];
            let count = PIECE.min(size - first);
            // Both groups are valid, and both arrays have that many ranks.
            (abi.translate)(own, count as i32, ranks.as_ptr(), world, found.as_mut_ptr());
            let head = kymo_abi::mpi::CommunicatorRanks {
                handle,
                origin: origin as u64,
                size: size as u64,
                first_rank: first as u64,
            };
            let found = bytemuck::cast_slice(found.get(..count).unwrap_or_default());
            thread::send(&head, &[found]);
        }
        for group in &mut [own, world] {
            // The group is ours.
            (abi.free_group)(group);
        }
        if let Some(slot) = entry(handle) {
            slot.store(handle, Relaxed);
        }
    }
}
