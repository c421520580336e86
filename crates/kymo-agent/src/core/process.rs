//! The process's link to the recorder: joining it, also after `fork`, and handing out rings.
//!
//! Joining is costly beside the life of a short process. So where the recorder offers a process
//! table, an image that is not expected to record stays [`idle`], and joins only if it does record.
//! Any other joins at its start, before it can lower its limits or enter a sandbox.

use core::ops::Deref;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use kymo_abi::handshake::{ControlRequest, Hello};
use kymo_abi::shared::{
    HEADER_BYTES, HEADER_RINGS, Header, MAX_RINGS, left_out, ring_bytes, ring_offset, starts_block,
};

use crate::core::connection::Connection;
use crate::core::extra_rings::ExtraRings;
use crate::core::lazy_table::LazyTable;
use crate::core::link::{self, FAILED, FORKED, JOINED, JOINING, Link};
use crate::core::ring::Writer;
use crate::core::ring_memory::{Anchor, RingChain};
use crate::core::sys::{self, Descriptor, Result, syscall};
use crate::core::thread_state::this_thread;
use crate::core::{config, idle, interrupts};

/// Lives in memory that reads as zero in a forked child, however that child was made. The child
/// then maps a new one, so pointers that its thread inherited stay valid and stay zero.
#[repr(C)]
pub struct Process {
    /// The tie to the recorder. As the first field, it lets [`link::CURRENT`] point to the process
    /// too.
    link: Link,
    ring_count: usize,
    /// What maps the rings, where they cannot be mapped piece by piece.
    chain: Option<RingChain>,
    has_admitted_tracer: AtomicBool,

    /// For threads that come when every ring is taken. It only counts.
    ringless: Writer,
    writers: [Writer; HEADER_RINGS],
    extra: LazyTable<ExtraRings>,
}

impl Deref for Process {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

/// The process that has joined last, which in a forked child may be its parent.
fn current() -> Option<&'static Process> {
    // SAFETY: a published link is the start of a `Process`, which is never unmapped.
    unsafe { link::CURRENT.load(Acquire).cast::<Process>().as_ref() }
}

/// The pid of the last process to join or to be published as idle. A forked child inherits it, even
/// if that parent has ended.
static LAST_PID: AtomicU32 = AtomicU32::new(0);
static STOPPED: AtomicBool = AtomicBool::new(false);
/// Whether this image has put off its first joining.
static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
/// The pid of the process in which a thread has begun that deferred joining.
static DEFERRED_JOINER: AtomicU32 = AtomicU32::new(0);
/// Whether the program's code can reach the agent in ways that do not show at its start.
static MAY_RECORD: AtomicBool = AtomicBool::new(false);
/// Whether the program has recorded, or has wrapped calls that will. Its forks are then not idle.
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
/// Whether the program has code that the recorder has changed.
static EXPECTS_TRACER: AtomicBool = AtomicBool::new(false);
/// Whether the program has called `PR_SET_PTRACER` itself, in this process or before a fork.
static HAS_OWN_TRACER: AtomicBool = AtomicBool::new(false);
/// Whether the program imports `clone`, whose children can run in its memory.
static MAY_CLONE: AtomicBool = AtomicBool::new(false);

/// Puts off joining until it is known whether the program can record.
pub fn defer_joining() {
    IS_DEFERRED.store(true, Relaxed);
}

/// Whether [`defer_joining`] has been called in this image.
pub fn is_deferred() -> bool {
    IS_DEFERRED.load(Relaxed)
}

/// Leaves a new image idle if it cannot come to record, and returns whether it is.
pub fn stay_idle_at_start() -> bool {
    !IS_ACTIVE.load(Relaxed) && !MAY_RECORD.load(Relaxed) && stay_idle(false)
}

/// Leaves a forked child idle if its parent has not recorded, and returns whether it is.
pub fn stay_idle_after_fork() -> bool {
    !IS_ACTIVE.load(Relaxed) && is_beside_parent() && stay_idle(true)
}

/// Wipes the parent's state in a forked child, if the kernel has not.
///
/// # Safety
/// The process has only the calling thread.
pub unsafe fn forget_parent() {
    let Some(inherited) = current().filter(|process| process.pid != 0 && process.pid != sys::pid())
    else {
        return;
    };
    // SAFETY: all zero is valid for both types, and no other thread can be using them.
    unsafe {
        if let Some(extra) = inherited.extra.get_if_mapped() {
            core::ptr::from_ref(extra).cast_mut().write_bytes(0, 1);
        }
        link::CURRENT
            .load(Acquire)
            .cast::<Process>()
            .write_bytes(0, 1);
    }
}

/// Sends all threads to the slow path. It takes no system call.
pub fn bar_all_writers() {
    if let Some(process) = current().filter(|process| process.state.load(Acquire) == JOINED) {
        process.bar_writers(process.header().rings_used.load(Relaxed) as usize);
    }
}

/// Notes that the recorder may change the program's code, also in a child that joins later.
pub fn expect_tracer() {
    EXPECTS_TRACER.store(true, Relaxed);
}

/// The process, unless the caller only borrows its memory, as a `vfork` child does.
pub fn joined() -> Option<&'static Process> {
    current().filter(|process| process.is_joined())
}

/// Notes that the program may start a process that shares its memory, without the agent's `vfork`.
pub fn allow_for_clones() {
    MAY_CLONE.store(true, Relaxed);
}

/// Whether the caller is known, without a system call, not to run in its parent's memory. The
/// thread of a `vfork` child is paused.
pub fn surely_owns_memory() -> bool {
    this_thread().paused.get() == 0 && !MAY_CLONE.load(Relaxed)
}

/// Notes that the program records, or has calls that will.
pub fn expect_records() {
    // Threads that record all the time should not fight over this cache line.
    if !IS_ACTIVE.load(Relaxed) {
        IS_ACTIVE.store(true, Relaxed);
    }
}

/// Notes that the program can load code or look functions up, and so may come to record.
pub fn allow_for_records() {
    MAY_RECORD.store(true, Relaxed);
}

/// Notes that the program says who may trace it. Yama keeps only one such choice, and Open MPI and
/// UCX need theirs to read each other's memory, so the agent must not replace it.
pub fn keep_programs_tracer() {
    HAS_OWN_TRACER.store(true, Relaxed);
}

/// Returns whether the image could be published in the process table.
fn stay_idle(is_fork: bool) -> bool {
    let is_published = idle::publish(is_fork);
    if is_published {
        LAST_PID.store(sys::pid(), Relaxed);
    }
    is_published
}

/// Whether the process has joined, or would if it had something to record.
pub fn can_record() -> bool {
    joined().is_some() || IS_DEFERRED.load(Relaxed)
}

/// A forked child in a new PID namespace sees no parent, and has an id that the table cannot use.
fn is_beside_parent() -> bool {
    sys::parent_pid() == LAST_PID.load(Relaxed)
}

/// Whether nothing more is recorded here, until a recorder attaches.
pub fn has_stopped() -> bool {
    STOPPED.load(Relaxed)
}

/// The process to record into. A forked child and an idle image join on first use.
pub fn recording() -> Option<&'static Process> {
    match current() {
        Some(inherited) => join_if_forked(inherited),
        None => join_if_deferred(),
    }
    let process = joined()?;
    if process.header().closed.load(Relaxed) != 0 {
        STOPPED.store(true, Relaxed);
        return None;
    }
    Some(process)
}

fn join_if_forked(inherited: &Process) {
    match inherited
        .state
        .compare_exchange(FORKED, JOINING, AcqRel, Acquire)
    {
        Ok(_) if !join_or_stop(true) => inherited.state.store(FAILED, Release),
        Err(JOINING) => wait_for_joiner(),
        _ => {}
    }
}

/// For an image in which no process has joined yet.
fn join_if_deferred() {
    if !IS_DEFERRED.load(Relaxed) {
        return;
    }
    let (pid, last_pid) = (sys::pid(), LAST_PID.load(Relaxed));
    if DEFERRED_JOINER.swap(pid, AcqRel) == pid {
        wait_for_joiner();
    } else {
        join_or_stop(last_pid != 0 && last_pid != pid);
    }
}

/// Waits for the other thread that is joining.
fn wait_for_joiner() {
    interrupts::wait_until(5000, || has_stopped() || joined().is_some());
}

/// Returns whether the process has joined. If not, nothing more is recorded in it.
fn join_or_stop(forked: bool) -> bool {
    let is_beside_parent = forked && is_beside_parent();
    let result = if has_stopped() {
        Err(libc::ENOTCONN)
    } else {
        join(forked).map(drop)
    };
    if let Err(error) = result {
        // A slot is the only way left to say so.
        if !has_stopped() && !idle::is_published() && (!forked || is_beside_parent) {
            stay_idle(forked);
        }
        idle::note_join_error(error);
        STOPPED.store(true, Relaxed);
    }
    result.is_ok()
}

/// Connects to the recorder, and hands it the shared memory of a new process image.
pub fn join(forked: bool) -> Result<(&'static Process, Connection)> {
    let (config, connection) = (config::get(), Connection::open()?);
    let ring_count = affordable_rings();
    let file = sealed_file(ring_offset(ring_count))?;
    let origin = LAST_PID.swap(sys::pid(), Relaxed) * u32::from(forked);
    let inner_pid = if connection.recorder_pid == 0 {
        sys::pid()
    } else {
        0
    };
    if inner_pid != 0 {
        idle::leave_table();
    }
    let hello = Hello {
        ring_count: ring_count as u64,
        ticks: kymo_abi::ticks(),
        parent_pid: sys::parent_pid(),
        inner_pid,
        forked_from: origin,
        was_idle: idle::is_published().into(),
    };
    connection.send_with(&hello, config.identity(), Some(&file))?;

    let private = sys::map_private(0, size_of::<Process>())?;
    // SAFETY: both mappings are new and ours alone, and a zeroed `Process` is valid.
    unsafe {
        // Each ring is mapped from this header when it is claimed, and inherits the advice.
        let (bytes, access) = (HEADER_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        let shared = syscall!(SYS_mmap, 0, bytes, access, libc::MAP_SHARED, file.0)?;
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            let _ = syscall!(SYS_madvise, shared, bytes, advice);
        }
        let process = &mut *(private as *mut Process);
        let wiped_on_fork = syscall!(
            SYS_madvise,
            private,
            size_of::<Process>(),
            libc::MADV_WIPEONFORK
        )
        .is_ok();
        let header = &*(shared as *const Header);
        process.link = Link::new(header, connection.recorder_pid, wiped_on_fork);
        process.ring_count = ring_count;
        process.chain = RingChain::start_if_needed(&file, header);
        process.ringless.only_count(&process.header().ringless);
        link::CURRENT.store(private as *mut Link, Release);
        STOPPED.store(false, Relaxed);
        if EXPECTS_TRACER.load(Relaxed) {
            process.admit_tracer();
        }
        Ok((process, connection))
    }
}

/// As many rings as fit in the file-size limit and in a sixteenth of the address-space limit.
fn affordable_rings() -> usize {
    let budget = (sys::limit(libc::RLIMIT_AS) / 16).min(sys::limit(libc::RLIMIT_FSIZE));
    let mut count = MAX_RINGS;
    while count > 0 && ring_offset(count) as u64 > budget {
        count /= 2;
    }
    count
}

fn sealed_file(bytes: usize) -> Result<Descriptor> {
    // Growing a file past the limit would raise SIGXFSZ.
    if bytes as u64 > sys::limit(libc::RLIMIT_FSIZE) {
        return Err(libc::EFBIG);
    }
    // SAFETY: the name is terminated, and the other arguments are numbers.
    unsafe {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let file = Descriptor(syscall!(SYS_memfd_create, c"kymo".as_ptr(), flags)?);
        syscall!(SYS_ftruncate, file.0, bytes)?;
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        syscall!(SYS_fcntl, file.0, libc::F_ADD_SEALS, seals)?;
        Ok(file)
    }
}

impl Process {
    /// Lets the recorder's child stop this process to change its patches. Yama would otherwise
    /// admit only the recorder itself, as the program's ancestor. A forked child has to ask again.
    /// It asks only once, as the program may name its own tracer in a way that no hook sees.
    pub fn admit_tracer(&self) {
        let is_settled =
            self.has_admitted_tracer.swap(true, Relaxed) || HAS_OWN_TRACER.load(Relaxed);
        if !is_settled && config::get().is_launched() && self.recorder_pid != 0 {
            // SAFETY: it takes only numbers, and fails without Yama.
            let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_PTRACER, self.recorder_pid) };
        }
    }

    /// Whether the recorder is there, and still wants records.
    pub fn has_recorder(&self) -> bool {
        let lives = || match self.recorder_pid {
            // It is outside our PID namespace. It ignores this request, which asks for nothing.
            0 => Connection::open()
                .and_then(|connection| connection.send(&ControlRequest { command: u64::MAX }))
                .is_ok(),
            pid => !sys::thread_is_gone(pid, pid),
        };
        self.header().closed.load(Relaxed) == 0 && lives()
    }

    /// Whether the writer is of this process, and not of its parent or of an earlier recording.
    pub fn owns(&self, writer: &Writer) -> bool {
        let is_among = |writers: &[Writer]| writers.as_ptr_range().contains(&(writer as _));
        is_among(&self.writers)
            || is_among(self.extra_writers())
            || core::ptr::eq(writer, &self.ringless)
    }

    fn extra_writers(&self) -> &[Writer] {
        self.extra
            .get_if_mapped()
            .map_or(&[], |extra| &extra.writers)
    }

    /// The writers of the first `count` rings.
    fn first_writers(&self, count: usize) -> impl Iterator<Item = &Writer> {
        self.writers.iter().chain(self.extra_writers()).take(count)
    }

    /// Sends every thread to the slow path, where it finds the process that has replaced this one.
    /// Rings that were claimed stay mapped, as a thread may be stopped in the middle of a record.
    pub fn retire(&self) {
        let used = self
            .header()
            .rings_used
            .swap(self.ring_count as u32, AcqRel) as usize;
        self.bar_writers(used);
        for (index, writer) in self.writers.iter().take(used).enumerate() {
            writer.memory.discard(ring_bytes(index));
        }
    }

    /// Keeps the probe off the first `count` rings.
    fn bar_writers(&self, count: usize) {
        self.first_writers(count)
            .chain([&self.ringless])
            .for_each(Writer::bar);
    }

    /// A ring for the calling thread. Rings of ended threads come first, so that memory follows
    /// the number of live threads.
    pub fn claim(&'static self) -> &'static Writer {
        let tid = sys::tid();
        let used = self.header().rings_used.load(Relaxed) as usize;
        let reuse = |also_unretired| {
            self.first_writers(used)
                .find(|writer| writer.take_over(self.pid, tid, also_unretired))
        };
        // Finding threads that ended without their destructors takes a system call for each ring.
        // That is worth it only to save a new block, or when no ring is left.
        reuse(false)
            .or_else(|| starts_block(used).then(|| reuse(true)).flatten())
            .or_else(|| self.unused_ring(tid))
            .or_else(|| reuse(true))
            .unwrap_or(&self.ringless)
    }

    fn unused_ring(&'static self, tid: u32) -> Option<&'static Writer> {
        let header = self.header();
        let next = |used: u32| ((used as usize) < self.ring_count).then_some(used + 1);
        let index = header.rings_used.fetch_update(AcqRel, Acquire, next).ok()?;
        let opened = self.open_ring(index as usize, tid);
        if opened.is_err() {
            // A later thread may try this ring again.
            let _ = header
                .rings_used
                .compare_exchange(index + 1, index, AcqRel, Relaxed);
            header.left_out.fetch_or(left_out::NO_MEMORY, Relaxed);
        }
        opened.ok()
    }

    /// Maps ring `index`, and hands it to the thread `tid`.
    fn open_ring(&'static self, index: usize, tid: u32) -> Result<&'static Writer> {
        let header = self.header();
        // The nearer the anchor, the less is mapped in passing.
        let mut earlier = self.writers.iter().take(index).rev();
        let anchor = earlier
            .find_map(|writer| writer.memory.anchor())
            .unwrap_or(Anchor::of_header(header));
        let (Some(writer), Some(control)) = (self.writers.get(index), header.rings.get(index))
        else {
            return self.map_extra()?.open(index, tid, anchor, header);
        };
        match &self.chain {
            Some(chain) => writer
                .memory
                .open_mapped(chain.map(index, header)?, ring_bytes(index)),
            None => writer.memory.open(anchor, ring_offset(index), header)?,
        }
        writer.open(control, ring_bytes(index), tid);
        Ok(writer)
    }

    /// The writers of the rings in blocks. Like the process itself, they read as zero in a forked
    /// child.
    fn map_extra(&self) -> Result<&ExtraRings> {
        let extra = self.extra.get().ok_or(libc::ENOMEM)?;
        // Each thread gives the advice, so that it holds before any of them uses its writer.
        // SAFETY: the mapping is private and anonymous, and all zero is valid for it.
        let advised = unsafe {
            syscall!(
                SYS_madvise,
                core::ptr::from_ref(extra),
                size_of::<ExtraRings>(),
                libc::MADV_WIPEONFORK
            )
        };
        if self.wiped_on_fork {
            advised?;
        }
        Ok(extra)
    }
}
