//! Writes records and messages into the calling thread's ring, by the slow path where it must.

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use kymo_abi::lifecycle::{CoreNotice, ProfilerSwitch, ThreadEnd};
use kymo_abi::message::{AgentMessage, MessageId, NoticeKind};
use kymo_abi::record::{MAX_PAYLOAD, RECORD_BYTES, RecordKind, RingRecord};
use kymo_abi::shared::left_out;

use crate::core::process::{self, Process};
use crate::core::ring::Writer;
use crate::core::sys::{self, SignalsBlocked};
use crate::core::thread_state::{Thread, this_thread};
use crate::core::{arch, config, idle, interrupts, link};

const SHORT_MESSAGE_RECORDS: usize = 12;
const NO_KEY: u32 = u32::MAX;
/// glibc stores the values of the first 32 keys without allocating.
const KEYS_WITHOUT_ALLOCATION: u32 = 32;
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);
static TOLD_NO_FAST_PATH: AtomicBool = AtomicBool::new(false);

/// What sends its own message before each entry and exit. See [`set_before_record`].
type BeforeRecord = fn(&Process, &Writer);
static BEFORE_RECORD: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// Has `hook` run before each entry and exit. All records then take the slow path.
pub fn set_before_record(hook: Option<BeforeRecord>) {
    let address = hook.map_or(core::ptr::null_mut(), |hook| hook as *mut ());
    BEFORE_RECORD.store(address, Relaxed);
}

fn before_record() -> Option<BeforeRecord> {
    // SAFETY: only `set_before_record` stores it, and a null function pointer is `None`.
    unsafe { core::mem::transmute::<*mut (), Option<BeforeRecord>>(BEFORE_RECORD.load(Relaxed)) }
}

/// Has `on_exit` called as each thread that has claimed a ring ends.
pub fn watch_exits(on_exit: unsafe extern "C" fn(*mut c_void)) {
    let mut key = NO_KEY;
    // SAFETY: `key` outlives the call, and the destructor has the right type.
    unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) };
    if key < KEYS_WITHOUT_ALLOCATION {
        EXIT_KEY.store(key, Relaxed);
    }
}

/// Tells the recorder that the calling thread is ending, and offers its ring to later threads.
pub fn end() {
    let name = sys::thread_name();
    send(&ThreadEnd { name }, &[]);
    if let Some(writer) = this_thread().writer.get() {
        writer.retire();
    }
}

/// The process, for code that is about to record. An idle image joins first.
pub fn joined_or_joining() -> Option<&'static Process> {
    if idle::is_published() {
        inside_agent(|thread| _ = thread.announce());
    }
    process::joined()
}

/// Ends the recording of all threads, as reading the time-stamp counter would now crash one of
/// them. `ticks` is the last reading. It takes no system call.
pub fn stop_without_clock(ticks: u64) {
    kymo_abi::freeze_ticks(ticks);
    pause_for_good();
    process::bar_all_writers();
    link::note_left_out(left_out::NO_CLOCK);
}

/// Runs `work` safe from signal handlers and from the probes in any libc function that it calls.
pub fn inside_agent(work: impl FnOnce(&Thread)) {
    if kymo_abi::are_ticks_frozen() {
        return pause_for_good();
    }
    let signals = SignalsBlocked::new();
    let thread = this_thread();
    if thread.paused.get() != 0 {
        return;
    }
    thread.paused.set(1);
    thread.fast.set(None);
    interrupts::of_this_thread().enter(signals.earlier_mask());
    work(thread);
    interrupts::of_this_thread().leave();
    // Another recorder may attach later.
    if !process::has_stopped() || !config::get().is_launched() {
        thread.fast.set(thread.writer.get());
        thread.paused.set(0);
    }
}

/// Makes the calling thread drop all its later events at once.
pub fn pause_for_good() {
    this_thread().paused.set(1);
    this_thread().fast.set(None);
}

/// Sends a message through the calling thread's ring. A short one takes no system call.
pub fn send<M: AgentMessage>(message: &M, tail: &[&[u8]]) -> bool {
    let mut parts = [message.encode(), &[], &[], &[], &[], &[], &[], &[]];
    for (part, more) in parts.iter_mut().skip(1).zip(tail) {
        *part = more;
    }
    send_parts(M::ID, &parts)
}

/// Sends a notice that may come very often, and so takes no system call as [`notify`] does.
pub fn send_notice<N: NoticeKind>(notice: N) -> bool {
    send_parts(N::ID, &[bytemuck::bytes_of(&notice.with_number(0))])
}

/// Sends a message whose payload is `parts`, one after the other.
fn send_parts(message: MessageId, parts: &[&[u8]]) -> bool {
    let (site, bytes) = (
        RecordKind::Message.site(message.to_wire()),
        parts.iter().map(|part| part.len()).sum::<usize>(),
    );
    let mut records =
        [RingRecord::new(site, bytes as u64, kymo_abi::ticks()); SHORT_MESSAGE_RECORDS];
    if let Some(all @ [_, ..]) = records.get_mut(..1 + bytes.div_ceil(RECORD_BYTES)) {
        let mut to = all.as_mut_ptr().wrapping_add(1).cast::<u8>();
        for part in parts {
            // SAFETY: `all` has room for every part after its first record.
            unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            to = to.wrapping_add(part.len());
        }
        if arch::try_append(all) {
            return true;
        }
    }
    bytes <= MAX_PAYLOAD && write_slowly(site, bytes as u64, parts)
}

/// Passes on that the program has told profilers to record, or not to.
pub fn switch_profiler(is_on: bool) {
    send(
        &ProfilerSwitch {
            is_on: is_on.into(),
        },
        &[],
    );
}

/// Writes an entry or an exit.
#[inline(always)]
pub fn record(site: u32, value: u64, ticks: u64) {
    if !arch::try_append_one(RingRecord::new(site, value, ticks)) {
        write_slowly(site, value, &[]);
    }
}

#[cold]
pub fn write_slowly(site: u32, value: u64, parts: &[&[u8]]) -> bool {
    let (thread, mut is_written) = (this_thread(), false);
    if thread.paused.get() != 0 || thread.fast.get().is_some_and(Writer::drops_at_once) {
        return false;
    }
    inside_agent(|thread| {
        let Some((process, writer)) = thread.announce() else {
            return;
        };
        if let Some(hook) = before_record() {
            if parts.is_empty() {
                hook(process, writer);
            }
        } else if writer.critical_section.load(Relaxed).is_null() {
            match arch::critical_section_field().filter(|_| process.wiped_on_fork) {
                Some(field) => writer.critical_section.store(field, Relaxed),
                None if !parts.is_empty() || TOLD_NO_FAST_PATH.swap(true, Relaxed) => {}
                None => writer.notice(process, CoreNotice::NoFastPath, 0),
            }
        }
        is_written = writer.write(process, site, value, parts);
    });
    is_written
}

/// The calling thread's system id.
pub fn id() -> u32 {
    this_thread()
        .fast
        .get()
        .map(Writer::owner)
        .filter(|owner| *owner != 0)
        .unwrap_or_else(sys::tid)
}

pub fn notify(notice: impl NoticeKind, number: u64) {
    inside_agent(|thread| {
        thread
            .announce()
            .inspect(|(process, writer)| writer.notice(process, notice, number));
    });
}

/// Writes the record that the probe could not. The probe has saved every register.
pub extern "C" fn slow_path(site: u32, stack_pointer: u64) {
    write_slowly(site, stack_pointer, &[]);
}

impl Thread {
    /// This thread's ring, for a record that is about to be written.
    pub fn announce(&self) -> Option<(&'static Process, &'static Writer)> {
        process::expect_records();
        self.claim_ring()
    }

    /// This thread's ring, claimed and made known to the recorder if it is not yet.
    pub fn claim_ring(&self) -> Option<(&'static Process, &'static Writer)> {
        let process = process::recording()?;
        let own = self.writer.get().filter(|writer| process.owns(writer));
        let writer = own.unwrap_or_else(|| {
            let key = EXIT_KEY.load(Relaxed);
            if key != NO_KEY {
                // SAFETY: the key is ours, and any pointer but null makes its destructor run.
                unsafe { libc::pthread_setspecific(key, core::ptr::dangling()) };
            }
            process.claim()
        });
        self.writer.set(Some(writer));
        writer.announce(process).then_some((process, writer))
    }
}
