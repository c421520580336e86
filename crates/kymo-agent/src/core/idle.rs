//! Makes a process image known to the recorder without joining it, through a slot of the
//! [`ProcessTable`]. That takes a fraction of the time, which matters to programs that fork often.
//!
//! An idle image still joins if it comes to record something. By then it may have shut itself off
//! from the recorder, so `process` keeps only those images idle that are not expected to.

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

use kymo_abi::process_table::{IDENTITY_BYTES, ProcessTable, Slot};
use kymo_abi::shared::DOORBELL_SIGNAL;

use crate::core::sys::{self, Descriptor, syscall};
use crate::core::text::Text;
use crate::core::{config, text};

/// A forked child inherits the mapping.
static TABLE: AtomicPtr<ProcessTable> = AtomicPtr::new(null_mut());
/// Taken from the table's path, as another process could overwrite a copy in the table.
static RECORDER_PID: AtomicU32 = AtomicU32::new(0);
/// The slot of this image. Unless [`IS_WIPED_ON_FORK`], it may be that of an ancestor.
static SLOT: OwnPage = OwnPage(AtomicPtr::new(null_mut()));
/// Whether the kernel clears [`SLOT`] in a forked child, however that child was made.
static IS_WIPED_ON_FORK: AtomicBool = AtomicBool::new(false);

/// A pointer that shares its page with nothing else.
#[repr(C, align(4096))]
struct OwnPage(AtomicPtr<Slot>);

/// Maps the table, if the recorder has one and this process may use it. Returns whether it did.
pub fn open_table() -> bool {
    let Some(table) = map_table() else {
        return false;
    };
    TABLE.store(table, Relaxed);
    // SAFETY: the page holds only a pointer, which may be null.
    let advised = unsafe {
        syscall!(
            SYS_madvise,
            &raw const SLOT,
            size_of::<OwnPage>(),
            libc::MADV_WIPEONFORK
        )
    };
    IS_WIPED_ON_FORK.store(advised.is_ok(), Relaxed);
    true
}

/// The recorder holds the table open, and `/proc` lets only its own user and root reach it there.
fn map_table() -> Option<*mut ProcessTable> {
    let config = config::get();
    let mut path = Text::<64>::EMPTY;
    path.try_push(config.settings.process_table?).ok()?;
    let recorder_pid = path
        .as_bytes()
        .strip_prefix(b"/proc/")?
        .split(|byte| *byte == b'/')
        .next();
    RECORDER_PID.store(text::parse_number(recorder_pid?)? as u32, Relaxed);
    // SAFETY: a text ends with a zero byte.
    let path = unsafe { CStr::from_ptr(path.as_ptr()) };

    // After the recorder's end the path may lead to any file of another process, and in a container
    // too. The table is named after the socket, whose name is random.
    let mut buffer = [0; 128];
    let name = sys::read_link(path, &mut buffer)
        .ok()?
        .strip_prefix(b"/memfd:")?;
    if !name.starts_with(config.settings.socket?) {
        return None;
    }
    // So `/proc` is the recorder's. It has another id for a process in a nested PID namespace.
    let outer_pid = text::parse_number(sys::read_link(c"/proc/self", &mut buffer).ok()?)?;
    if outer_pid != sys::pid() as usize {
        return None;
    }

    let (bytes, access) = (
        size_of::<ProcessTable>(),
        libc::PROT_READ | libc::PROT_WRITE,
    );
    // SAFETY: the path is terminated, and without MAP_FIXED no existing mapping is replaced.
    unsafe {
        let flags = libc::O_RDWR | libc::O_CLOEXEC;
        let file = Descriptor(syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags).ok()?);
        let address = syscall!(SYS_mmap, 0, bytes, access, libc::MAP_SHARED, file.0).ok()?;
        let _ = syscall!(SYS_madvise, address, bytes, libc::MADV_DONTDUMP);
        Some(address as *mut ProcessTable)
    }
}

/// Stops this process and its future children from using the table.
pub fn leave_table() {
    TABLE.store(null_mut(), Relaxed);
    SLOT.0.store(null_mut(), Relaxed);
}

/// Publishes this image in a slot. Returns false if there is no table, or no room in it.
pub fn publish(is_fork: bool) -> bool {
    // SAFETY: the table is never unmapped, its file cannot shrink, and it holds only atomics.
    let Some(table) = (unsafe { TABLE.load(Relaxed).as_ref() }) else {
        return false;
    };
    let identity = config::get().identity();
    if identity.len() > IDENTITY_BYTES {
        return false;
    }
    let Some(index) = table.claim() else {
        return false;
    };
    let Some(slot) = table.slots.get(index) else {
        return false;
    };
    slot.start_ticks.store(kymo_abi::ticks(), Relaxed);
    slot.exit_ticks.store(0, Relaxed);
    slot.join_error.store(0, Relaxed);
    slot.pid.store(sys::pid(), Relaxed);
    slot.parent_pid.store(sys::parent_pid(), Relaxed);
    slot.is_fork.store(is_fork.into(), Relaxed);
    slot.identity_bytes.store(identity.len() as u32, Relaxed);
    fill(&slot.identity, identity);
    fill(&slot.thread_name, &sys::thread_name());
    SLOT.0.store(core::ptr::from_ref(slot).cast_mut(), Relaxed);

    // The recorder can learn which signal ended a process only if it finds the process alive. That
    // is all that is urgent, so it is not woken again for the `exec` after a `fork`.
    table.publish(index);
    if !table.has_taken(sys::pid()) && table.must_wake() {
        // SAFETY: the signal is ignored by default, so a reused pid comes to no harm.
        let _ = unsafe { syscall!(SYS_kill, RECORDER_PID.load(Relaxed), DOORBELL_SIGNAL) };
    }
    true
}

fn fill(shared: &[AtomicU8], bytes: &[u8]) {
    for (target, byte) in shared.iter().zip(bytes) {
        target.store(*byte, Relaxed);
    }
}

/// The slot that was published last in this memory.
fn last_slot() -> Option<&'static Slot> {
    // SAFETY: a slot lies in the table, which is never unmapped.
    unsafe { SLOT.0.load(Relaxed).as_ref() }
}

/// This image's slot. A child that has not published one of its own has none.
fn own_slot() -> Option<&'static Slot> {
    last_slot().filter(|slot| slot.pid.load(Relaxed) == sys::pid())
}

pub fn is_published() -> bool {
    own_slot().is_some()
}

/// Notes the image's exit. That takes no system call if the caller `owns_memory`, and so is not a
/// child that runs in its parent's.
pub fn note_exit(code: u32, ticks: u64, owns_memory: bool) {
    let slot = if owns_memory && IS_WIPED_ON_FORK.load(Relaxed) {
        last_slot()
    } else {
        own_slot()
    };
    if let Some(slot) = slot {
        slot.exit_code.store(code, Relaxed);
        slot.exit_ticks.store(ticks, Release);
    }
}

/// Tells the recorder that this image's records are lost, as it could not join.
pub fn note_join_error(error: i32) {
    if let Some(slot) = own_slot() {
        slot.join_error.store(error as u32, Relaxed);
    }
}

pub fn note_left_out(reason: u32) {
    // SAFETY: the table is never unmapped, its file cannot shrink, and it holds only atomics.
    if let Some(table) = unsafe { TABLE.load(Relaxed).as_ref() } {
        table.left_out.fetch_or(reason, Relaxed);
    }
}
