//! The process's link to the recorder: joining it, also after `fork`, and handing out rings.
//!
//! Joining is costly beside the life of a short process. So where the recorder offers a process
//! table, an image that is not expected to record stays [`idle`], and joins only if it does record.
//! Any other joins at its start, before it can lower its limits or enter a sandbox.

use core::num::NonZeroUsize;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use kymo_abi::handshake::{ControlRequest, Hello};
use kymo_abi::shared::{DOORBELL_SIGNAL, Header, MAX_RINGS, left_out, ring_bytes, ring_offset};

use crate::core::connection::Connection;
use crate::core::ring::Writer;
use crate::core::ring_memory::{self, Anchor};
use crate::core::sys::{self, Descriptor, Result, syscall};
use crate::core::{config, idle, thread};
use crate::tracing::patching;

// `Process::state`. The kernel's wipe leaves zero.
const FORKED: u32 = 0;
const JOINING: u32 = 1;
const JOINED: u32 = 2;
const FAILED: u32 = 3;

/// Lives in memory that reads as zero in a forked child, however that child was made. The child
/// then maps a new one, so pointers that its thread inherited stay valid and stay zero.
#[repr(C)]
pub struct Process {
    state: AtomicU32,
    pid: u32,
    recorder_pid: u32,
    /// Whether the kernel does that wipe. If not, every event has to check the pid.
    pub wiped_on_fork: bool,
    header: *const Header,
    ring_count: usize,
    /// The address of the whole shared file, where rings cannot be mapped piece by piece.
    whole_file: Option<NonZeroUsize>,
    has_admitted_tracer: AtomicBool,
    /// One more than the heartbeat at which a writer last gave up on the recorder.
    gave_up_at: AtomicU64,
    /// For threads that come when every ring is taken. It only counts.
    ringless: Writer,
    writers: [Writer; MAX_RINGS],
}

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(null_mut());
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
/// Whether the program has called `PR_SET_PTRACER` itself, in this process or before a fork.
static HAS_OWN_TRACER: AtomicBool = AtomicBool::new(false);

/// Joins the recorder as a new process image and has the selected functions patched, or else leaves
/// the choice to [`finish_start`].
pub fn start() {
    let has_table = idle::open_table();
    if has_table && patching::skip_all() {
        IS_DEFERRED.store(true, Relaxed);
        return;
    }
    expect_records();
    thread::inside_agent(|thread| {
        let Ok((process, connection)) = join(false) else {
            return;
        };
        thread.announce();
        patching::offer_all(&connection, process, false);
    });
}

/// Joins or stays idle, now that the imports have shown whether the program can record.
pub fn finish_start() {
    if !IS_DEFERRED.load(Relaxed) {
        return;
    }
    thread::inside_agent(|thread| {
        let is_needed = IS_ACTIVE.load(Relaxed) || MAY_RECORD.load(Relaxed);
        if is_needed || !stay_idle(false) {
            thread.claim_ring();
        }
    });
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
    let is_published = idle::publish(is_fork).is_some();
    if is_published {
        LAST_PID.store(sys::pid(), Relaxed);
    }
    is_published
}

/// Whether the process has joined, or would if it had something to record.
pub fn can_record() -> bool {
    joined().is_some() || IS_DEFERRED.load(Relaxed)
}

/// The process, for code that is about to record. An idle image joins first.
pub fn joined_or_joining() -> Option<&'static Process> {
    if idle::is_published() {
        thread::inside_agent(|thread| _ = thread.announce());
    }
    joined()
}

/// Runs in the child of libc's `fork`, so that children that record nothing are still known.
pub extern "C" fn after_fork() {
    crate::core::seccomp::gate::forget_other_threads();
    thread::inside_agent(|thread| {
        let inherited = CURRENT.load(Acquire);
        // SAFETY: a published `Process` is never unmapped, and a forked child has one thread.
        unsafe {
            if inherited
                .as_ref()
                .is_some_and(|it| it.pid != 0 && it.pid != sys::pid())
            {
                inherited.write_bytes(0, 1);
            }
        }
        if IS_ACTIVE.load(Relaxed) || !is_beside_parent() || !stay_idle(true) {
            thread.claim_ring();
        }
    });
    crate::timer::start();
    crate::causal::start_thread(crate::causal::settled());
}

/// A forked child in a new PID namespace sees no parent, and has an id that the table cannot use.
fn is_beside_parent() -> bool {
    sys::parent_pid() == LAST_PID.load(Relaxed)
}

/// Tells the recorder one of the reasons in [`left_out`]. It takes no system call and no ring, so
/// it works in a sandbox and in a `vfork` child.
pub fn note_left_out(reason: u32) {
    match header() {
        Some(header) => _ = header.left_out.fetch_or(reason, Relaxed),
        None => idle::note_left_out(reason),
    }
}

/// Ends the recording of all threads, as reading the time-stamp counter would now crash one of
/// them. `ticks` is the last reading. It takes no system call.
pub fn stop_without_clock(ticks: u64) {
    kymo_abi::freeze_ticks(ticks);
    thread::pause_for_good();
    // SAFETY: a published `Process` is never unmapped.
    let process = unsafe { CURRENT.load(Acquire).as_ref() };
    if let Some(process) = process.filter(|process| process.state.load(Acquire) == JOINED) {
        process.bar_writers(process.header().rings_used.load(Relaxed) as usize);
    }
    note_left_out(left_out::NO_CLOCK);
}

/// Whether nothing more is recorded here, until a recorder attaches.
pub fn has_stopped() -> bool {
    STOPPED.load(Relaxed)
}

/// The process, unless the caller only borrows its memory, as a `vfork` child does.
pub fn joined() -> Option<&'static Process> {
    // SAFETY: a published `Process` is never unmapped.
    let process = unsafe { CURRENT.load(Acquire).as_ref()? };
    (process.state.load(Acquire) == JOINED && process.pid == sys::pid()).then_some(process)
}

/// Whether the mapping at this address is the one that holds the [`Process`].
pub fn is_state_at(address: usize) -> bool {
    CURRENT.load(Relaxed) as usize == address
}

/// The shared header, without a system call. `None` in a forked child until it has joined.
#[inline(always)]
pub fn header() -> Option<&'static Header> {
    // SAFETY: a published `Process` is never unmapped.
    let process = unsafe { CURRENT.load(Acquire).as_ref()? };
    (process.wiped_on_fork && process.state.load(Acquire) == JOINED).then(|| process.header())
}

/// Whether a window is open or near. Each GPU launch asks, so it takes no system call.
#[inline(always)]
pub fn is_awake() -> bool {
    let header = header().or_else(|| Some(joined()?.header()));
    header.is_some_and(|it| it.resting.load(Relaxed) == 0)
}

/// The process to record into. A forked child and an idle image join on first use.
pub fn recording() -> Option<&'static Process> {
    // SAFETY: a published `Process` is never unmapped.
    match unsafe { CURRENT.load(Acquire).as_ref() } {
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
    sys::wait_until(5000, || has_stopped() || joined().is_some());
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
        let (bytes, access) = (ring_offset(0), libc::PROT_READ | libc::PROT_WRITE);
        let shared = syscall!(SYS_mmap, 0, bytes, access, libc::MAP_SHARED, file.0)?;
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            let _ = syscall!(SYS_madvise, shared, bytes, advice);
        }
        let process = &mut *(private as *mut Process);
        process.wiped_on_fork = syscall!(
            SYS_madvise,
            private,
            size_of::<Process>(),
            libc::MADV_WIPEONFORK
        )
        .is_ok();
        process.pid = sys::pid();
        process.recorder_pid = connection.recorder_pid;
        process.header = shared as *const Header;
        process.ring_count = ring_count;
        process.whole_file =
            ring_memory::map_whole_if_needed(&file, ring_offset(ring_count), process.header());
        process.ringless.only_count(&process.header().ringless);
        process.state.store(JOINED, Relaxed);
        CURRENT.store(process, Release);
        STOPPED.store(false, Relaxed);
        if crate::tracing::areas::any() {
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
    pub fn header(&self) -> &'static Header {
        // SAFETY: a joined process maps the header for good.
        unsafe { &*self.header }
    }

    /// The recorder's id, or zero if it is outside this PID namespace.
    pub fn recorder_pid(&self) -> u32 {
        self.recorder_pid
    }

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

    /// Whether no window is open or near.
    pub fn is_resting(&self) -> bool {
        self.header().resting.load(Relaxed) != 0
    }

    /// Stops waiting for the recorder, until it shows a sign of life.
    pub fn give_up(&self) {
        self.gave_up_at
            .store(self.header().heartbeat.load(Relaxed) + 1, Relaxed);
    }

    pub fn has_given_up(&self) -> bool {
        self.gave_up_at.load(Relaxed) == self.header().heartbeat.load(Relaxed) + 1
    }

    /// Whether the recorder is there, and still wants records.
    pub fn has_recorder(&self) -> bool {
        let lives = || match self.recorder_pid {
            // It is outside our PID namespace. It ignores this request, which asks for nothing.
            0 => Connection::open()
                .and_then(|it| it.send(&ControlRequest { command: u64::MAX }))
                .is_ok(),
            pid => !sys::thread_is_gone(pid, pid),
        };
        self.header().closed.load(Relaxed) == 0 && lives()
    }

    pub fn owns(&self, writer: &Writer) -> bool {
        self.writers.as_ptr_range().contains(&(writer as _))
            || core::ptr::eq(writer, &self.ringless)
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
        self.writers
            .iter()
            .take(count)
            .chain([&self.ringless])
            .for_each(Writer::bar);
    }

    /// Wakes the recorder if it sleeps.
    pub fn ring_doorbell(&self) {
        if self.recorder_pid != 0 && self.header().asleep.swap(0, Relaxed) != 0 {
            // SAFETY: the signal is ignored by default, so a reused pid comes to no harm.
            let _ = unsafe { syscall!(SYS_kill, self.recorder_pid, DOORBELL_SIGNAL) };
        }
    }

    /// A ring for the calling thread. Rings of ended threads come first, so that memory follows
    /// the number of live threads.
    pub fn claim(&'static self) -> &'static Writer {
        let tid = sys::tid();
        let used = self.header().rings_used.load(Relaxed) as usize;
        let reuse = |also_unretired| {
            self.writers
                .iter()
                .take(used)
                .find(|it| it.take_over(self.pid, tid, also_unretired))
        };
        reuse(false)
            .or_else(|| self.unused_ring(tid))
            .or_else(|| reuse(true))
            .unwrap_or(&self.ringless)
    }

    fn unused_ring(&'static self, tid: u32) -> Option<&'static Writer> {
        let header = self.header();
        let next = |used: u32| ((used as usize) < self.ring_count).then_some(used + 1);
        let index = header.rings_used.fetch_update(AcqRel, Acquire, next).ok()? as usize;
        let writer = self.writers.get(index)?;
        // The nearer the anchor, the less is mapped in passing.
        let earlier = self
            .writers
            .get(..index)?
            .iter()
            .rev()
            .find_map(|ring| ring.memory.anchor());
        let anchor = earlier.unwrap_or(Anchor::of_header(header));
        if let Some(file) = self.whole_file {
            writer
                .memory
                .open_mapped(file.get() + ring_offset(index), ring_bytes(index));
        } else if writer
            .memory
            .open(anchor, ring_offset(index), header)
            .is_err()
        {
            // A later thread may try this ring again.
            let _ =
                header
                    .rings_used
                    .compare_exchange(index as u32 + 1, index as u32, AcqRel, Relaxed);
            header.left_out.fetch_or(left_out::NO_MEMORY, Relaxed);
            return None;
        }
        writer.open(header.rings.get(index)?, ring_bytes(index), tid);
        Some(writer)
    }
}
