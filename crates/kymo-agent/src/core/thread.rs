//! Each thread's state, and the slow path that every kind of record can take.

use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use kymo_abi::lifecycle::CoreNotice;
use kymo_abi::lifecycle::{ProfilerSwitch, ThreadEnd};
use kymo_abi::message::{AgentMessage, MessageId, NoticeKind};
use kymo_abi::record::{MAX_PAYLOAD, Message, RECORD_BYTES, RecordKind, RingRecord};

use crate::core::interrupts::Interrupts;
use crate::core::process::{self, Process};
use crate::core::ring::Writer;
use crate::core::sys::{self, SignalsBlocked};
use crate::core::{arch, config};
use crate::timer::{self, Timer};
use crate::tracing::meter::{self, Meter};

/// Thread-local, and all zero in a new thread.
#[repr(C)]
pub struct Thread {
    /// The writer that the probe uses; none while `paused`.
    pub fast: Cell<Option<&'static Writer>>,
    /// Not zero while nothing may be recorded: in the agent, in a `vfork` child, after the end.
    pub paused: Cell<u64>,
    writer: Cell<Option<&'static Writer>>,
    /// Registered with the kernel where libc has not registered its own.
    pub rseq: arch::RseqArea,
    pub interrupts: Interrupts,
    /// How many passes through the seccomp gate the thread holds.
    pub gate_depth: Cell<u32>,
    pub timer: Timer,
    pub causal: crate::causal::Subject,
    meter: Meter,
    /// How many NVTX ranges it has pushed.
    pub range_depth: Cell<i32>,
    /// The correlation id of the last launch whose stack it sent.
    pub last_launch: Cell<u32>,
    /// Whether it is reading a kernel's counts from CUPTI.
    pub is_collecting: Cell<bool>,
    /// Whether it is in the wrapper of a ROCTx call, which rocprofiler-sdk then reports again.
    pub is_in_roctx: Cell<bool>,
    /// That of the HIP call that it is in.
    pub hip_stream: Cell<u32>,
    pub calls: crate::runtimes::Calls,
    pub python: crate::python::Tracer,
    pub torch: crate::gpu::torch::Ranges,
    /// The address and the size of its stack, once they have been needed.
    pub stack: Cell<[usize; 2]>,
}

const SHORT_MESSAGE_RECORDS: usize = 12;
const NO_KEY: u32 = u32::MAX;
/// glibc stores the values of the first 32 keys without allocating.
const KEYS_WITHOUT_ALLOCATION: u32 = 32;
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);
static TOLD_NO_FAST_PATH: AtomicBool = AtomicBool::new(false);

/// Arranges to hear when threads end.
pub fn watch_exits() {
    let mut key = NO_KEY;
    // SAFETY: `key` outlives the call, and the destructor has the right type.
    unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) };
    if key < KEYS_WITHOUT_ALLOCATION {
        EXIT_KEY.store(key, Relaxed);
    }
}

unsafe extern "C" fn on_exit(_: *mut c_void) {
    timer::stop();
    crate::causal::end_thread();
    arch::thread().calls.polls.flush(kymo_abi::ticks());
    inside_agent(|thread| thread.meter.close());
    send(
        &ThreadEnd {
            name: sys::thread_name(),
        },
        &[],
    );
    arch::thread()
        .writer
        .get()
        .inspect(|writer| writer.retire());
}

/// Runs `work` safe from signal handlers and from the probes in any libc function that it calls.
pub fn inside_agent(work: impl FnOnce(&Thread)) {
    if kymo_abi::are_ticks_frozen() {
        return pause_for_good();
    }
    let signals = SignalsBlocked::new();
    let thread = arch::thread();
    if thread.paused.get() != 0 {
        return;
    }
    thread.paused.set(1);
    thread.fast.set(None);
    thread.interrupts.enter(signals.earlier_mask());
    work(thread);
    thread.interrupts.leave();
    // Another recorder may attach later.
    if !process::has_stopped() || !config::get().is_launched() {
        thread.fast.set(thread.writer.get());
        thread.paused.set(0);
    }
}

/// Makes the calling thread drop all its later events at once.
pub fn pause_for_good() {
    arch::thread().paused.set(1);
    arch::thread().fast.set(None);
}

/// Sends a message through the calling thread's ring. A short one takes no system call.
pub fn send<M: AgentMessage>(message: &M, tail: &[&[u8]]) -> bool {
    let mut parts = [message.encode(), &[], &[], &[], &[], &[], &[], &[]];
    for (part, more) in parts.iter_mut().skip(1).zip(tail) {
        *part = more;
    }
    send_parts(M::ID, &parts)
}

pub fn send_untyped(message: Message, parts: &[&[u8]]) -> bool {
    send_parts(message.id(), parts)
}

pub fn send_parts(message: MessageId, parts: &[&[u8]]) -> bool {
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
    let (thread, mut is_written) = (arch::thread(), false);
    if thread.paused.get() != 0 || thread.fast.get().is_some_and(Writer::drops_at_once) {
        return false;
    }
    inside_agent(|thread| {
        let Some((process, writer)) = thread.announce() else {
            return;
        };
        if meter::is_on() {
            if parts.is_empty() {
                thread.meter.report(process, writer);
            }
        } else if writer.critical_section.load(Relaxed).is_null() {
            match arch::critical_section_field(thread).filter(|_| process.wiped_on_fork) {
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
    arch::thread()
        .fast
        .get()
        .map(Writer::owner)
        .filter(|it| *it != 0)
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
