//! The group of all ranks, by which peers are named. A program gets it from `MPI_Init`, from a
//! session, or from both.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::abi::{Abi, Handle, ask};
use crate::core::thread;

/// `MPI_THREAD_SINGLE`, and `MPI_THREAD_FUNNELED` in the native interfaces and in the standard one.
const ONE_THREAD_LEVELS: [i32; 3] = [0, 1, 1024];

/// Whether `MPI_COMM_WORLD` is valid now.
static HAS_COMMUNICATOR: AtomicBool = AtomicBool::new(false);
/// Open sessions, and zero in free places. Any one of them gives the world.
static SESSIONS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_THREADED: AtomicBool = AtomicBool::new(false);

/// Whether a wrapper has seen MPI start, in either way.
pub fn has_started() -> bool {
    HAS_STARTED.load(Relaxed)
}

/// # Safety
/// `MPI_Init` has just succeeded.
pub unsafe fn initialise(abi: &Abi) {
    HAS_COMMUNICATOR.store(true, Relaxed);
    let mut level = 0;
    // SAFETY: MPI has started, and the call fills only `level`.
    unsafe { (abi.thread_level)(&mut level) };
    announce_rank(abi, !ONE_THREAD_LEVELS.contains(&level));
}

pub fn finalise() {
    HAS_COMMUNICATOR.store(false, Relaxed);
}

/// # Safety
/// `session` is valid until it is passed to [`close_session`].
pub unsafe fn open_session(abi: &Abi, session: Handle) {
    replace_session(0, session);
    // Each session has a thread level of its own, so the recorder must expect several threads.
    announce_rank(abi, true);
}

pub fn close_session(session: Handle) {
    replace_session(session, 0);
}

fn replace_session(old: Handle, new: Handle) {
    for place in &SESSIONS {
        if place.compare_exchange(old, new, Relaxed, Relaxed).is_ok() {
            return;
        }
    }
}

/// A new handle for the group of all ranks, which the caller must free. Getting it does not
/// communicate.
pub fn group(abi: &Abi) -> Option<Handle> {
    if HAS_COMMUNICATOR.load(Relaxed) {
        // SAFETY: the world is valid between `MPI_Init` and `MPI_Finalize`.
        return Some(unsafe { ask(abi.group, abi.handles.world) });
    }
    let session = SESSIONS
        .iter()
        .map(|place| place.load(Relaxed))
        .find(|handle| *handle != 0)?;
    let (group_of_session, mut group) = (abi.group_of_session?, 0);
    // SAFETY: the session is open, and the standard gives every session this process set.
    let error = unsafe { group_of_session(session, c"mpi://WORLD".as_ptr().cast(), &mut group) };
    (error == 0).then_some(group)
}

fn announce_rank(abi: &Abi, is_threaded: bool) {
    let Some(mut world) = group(abi) else { return };
    HAS_STARTED.store(true, Relaxed);
    let is_threaded = IS_THREADED.fetch_or(is_threaded, Relaxed) || is_threaded;
    // SAFETY: the group is valid, and ours to free.
    let (rank, size) = unsafe {
        let place = (ask(abi.group_rank, world), ask(abi.group_size, world));
        (abi.free_group)(&mut world);
        place
    };
    let started = kymo_abi::mpi::MpiStarted {
        world: abi.handles.world,
        rank,
        size,
        is_threaded: is_threaded.into(),
    };
    thread::send(&started, &[]);
}
