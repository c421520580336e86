//! Loads the agent, Kymo's in-process library, into a running process for `kymo attach`.
//!
//! One of the process's threads is *borrowed*: it is stopped where it holds no lock of libc's, made to
//! call `mmap`, `dlopen` and `munmap`, and then given back with all its state as it was.

use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use kymo_abi::config::RECORDER_VARIABLE;
use kymo_abi::handshake::ATTACH_FUNCTION;
use kymo_symbols::Binary;

use super::errors::explain;
use super::interrupted_waits::RestartedWaits;
use super::memory::Memory;
use super::remote_libc::{RemoteLibc, safe_code};
use super::tracee::Tracee;
use super::tracer::as_tracer;
use crate::arch::{self, Attachment, Context, ReturnFrame};
use crate::proc::{self, Task};
use crate::remote_memory::read_memory;

/// How long a thread in a safe place is looked for.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
const SEARCH_PAUSE: Duration = Duration::from_micros(200);
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a call may take. After that, the thread is left to finish it and to recover alone.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The memory in the process for the loading code, its argument and its stack.
const SCRATCH_BYTES: u64 = 256 << 10;

/// Makes the process `pid` load the agent and connect to the recorder's `socket`. `agent` is the path
/// of the agent's file, and `agent_bytes` its contents. The error says why not, for the user.
pub fn inject(pid: u32, agent: &Path, agent_bytes: &[u8], socket: &str) -> Result<(), String> {
    if proc::variable(pid, RECORDER_VARIABLE).is_some() {
        return Err("`kymo run` started it. Use `kymo control` on that run".into());
    }
    if has_shadow_stack(pid) {
        return Err("it uses a shadow stack. Start it with `kymo run`".into());
    }
    let maps = proc::maps(pid);
    let maps: Vec<_> = proc::mappings(&maps).collect();
    let libc =
        RemoteLibc::find(pid, &maps).ok_or("it does not use glibc. Start it with `kymo run`")?;
    let safe_code = safe_code(pid, &maps);
    let entry = Binary::parse(agent_bytes)
        .ok()
        .and_then(|binary| binary.export(ATTACH_FUNCTION))
        .expect("the agent exports its attach function");
    let outcome = as_tracer(pid, || {
        let Some(mut thread) = BorrowedThread::find(pid, &safe_code, &libc)? else {
            return Ok(Err(
                "no thread was outside the C library and the allocator. Try again".into(),
            ));
        };
        let outcome = thread.load_agent(&libc, agent, entry, socket);
        thread.give_back()?;
        outcome
    });
    outcome.unwrap_or_else(|error| Err(explain(&error)))
}

/// Whether the CPU checks the process's return addresses, which a made-up call would not pass.
fn has_shadow_stack(pid: u32) -> bool {
    let status = proc::text(Task::main(pid).path("status")).unwrap_or_default();
    status
        .lines()
        .any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"))
}

/// How readily a thread is borrowed. The first is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Suitability {
    /// A running thread has no wait that could be disturbed.
    Running,
    Waiting,
    /// A wait that was restarted once could not be restarted again if the tracer died.
    WaitingAgain,
}

impl Suitability {
    fn of(task: Task) -> Self {
        let call = proc::text(task.path("syscall")).unwrap_or_default();
        match call.split(' ').next().unwrap_or_default().parse::<i64>() {
            Err(_) => Self::Running,
            Ok(libc::SYS_restart_syscall) => Self::WaitingAgain,
            Ok(_) => Self::Waiting,
        }
    }
}

/// A stopped thread, with the state that it must get back.
struct BorrowedThread {
    tracee: Tracee,
    context: Context,
    vectors: Vec<u8>,
    signal_mask: u64,
    frame: ReturnFrame,
    memory: Memory,
    /// Whether the thread is in the middle of a call that it was made to make.
    is_calling: bool,
}

/// What a function that a borrowed thread has called has left behind.
struct CallResult {
    /// The result of the function's last system call.
    last_system_call: i64,
    /// The outcome that [`arch::attach_code`] describes.
    attach_outcome: i64,
}

impl BorrowedThread {
    fn find(pid: u32, safe_code: &[Range<u64>], libc: &RemoteLibc) -> io::Result<Option<Self>> {
        let began = Instant::now();
        while began.elapsed() < SEARCH_TIMEOUT {
            let mut tasks = proc::tasks(pid);
            if tasks.is_empty() {
                break;
            }
            tasks.sort_by_cached_key(|task| Suitability::of(*task));
            for task in tasks {
                if let Some(thread) = Self::take(task, safe_code, libc)? {
                    return Ok(Some(thread));
                }
            }
            std::thread::sleep(SEARCH_PAUSE);
        }
        Ok(None)
    }

    /// Stops a thread, and keeps it if it is in a safe place. Otherwise it runs on.
    fn take(task: Task, safe_code: &[Range<u64>], libc: &RemoteLibc) -> io::Result<Option<Self>> {
        let Some(mut tracee) = Tracee::seize(task)? else {
            return Ok(None);
        };
        tracee.interrupt();
        let Some(mut context) = tracee.wait(Instant::now() + STOP_TIMEOUT)? else {
            return Ok(None);
        };
        RestartedWaits::default().restart(&RestartedWaits::default(), &tracee, &mut context)?;
        let waits_safely = context.is_waiting() && !context.may_hold_lock();
        let runs_safely = safe_code.iter().any(|code| code.contains(&context.pc()));
        if !(waits_safely || runs_safely) || tracee.has_signal() {
            return Ok(None);
        }

        let vectors = tracee.vectors()?;
        let signal_mask = tracee.signal_mask()?;
        let memory = Memory::open(task.pid)?;
        let Some(frame) = ReturnFrame::new(context, &vectors, signal_mask, libc.sigreturn) else {
            return Ok(None);
        };
        if memory.write(frame.address, &frame.bytes).is_err() {
            return Ok(None);
        }
        Ok(Some(Self {
            tracee,
            context,
            vectors,
            signal_mask,
            frame,
            memory,
            is_calling: false,
        }))
    }

    /// Lets the thread run to the start or the end of its next system call.
    fn next_stop(&mut self, deadline: Instant) -> io::Result<Context> {
        self.tracee.run_to_call()?;
        let context = self.tracee.wait(deadline)?;
        context.ok_or(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Makes the thread call `function`, with all signals blocked, and waits for its return.
    fn call(&mut self, function: u64, arguments: [u64; 6]) -> io::Result<CallResult> {
        self.tracee
            .set_context(&self.frame.calling(function, arguments))?;
        self.is_calling = true;
        self.tracee.set_signal_mask(u64::MAX)?;
        let deadline = Instant::now() + CALL_TIMEOUT;
        let mut last_system_call = 0;
        loop {
            let now = self.next_stop(deadline)?;
            if let Some(returned) = self.frame.returned(now) {
                self.tracee.set_context(&returned.postponed)?;
                self.next_stop(deadline)?;
                self.is_calling = false;
                return Ok(CallResult {
                    last_system_call,
                    attach_outcome: returned.outcome,
                });
            }
            last_system_call = now.result();
        }
    }

    /// Loads the agent, and calls its function at the offset `entry`. The outer error is ptrace's,
    /// and the inner one the process's.
    fn load_agent(
        &mut self,
        libc: &RemoteLibc,
        agent: &Path,
        entry: u64,
        socket: &str,
    ) -> io::Result<Result<(), String>> {
        let access = (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        let no_file = u64::MAX;
        let mapped = self.call(libc.mmap, [0, SCRATCH_BYTES, access, flags, no_file, 0])?;
        if mapped.last_system_call < 0 {
            let error = io::Error::from_raw_os_error(-mapped.last_system_call as i32);
            return Ok(Err(format!("it may not map code: {error}")));
        }
        let scratch = mapped.last_system_call as u64;

        // The scratch memory holds the `Attachment`, its two strings and the code, and then the stack.
        let mut contents = vec![0; size_of::<Attachment>()];
        let mut append = |bytes: &[u8]| {
            let address = scratch + contents.len() as u64;
            contents.extend(bytes);
            contents.push(0);
            address
        };
        let attachment = Attachment {
            stack_top: scratch + SCRATCH_BYTES,
            errno_location: libc.errno_location,
            dlopen: libc.dlopen,
            path: append(agent.as_os_str().as_bytes()),
            flags: (libc::RTLD_NOW | libc::RTLD_GLOBAL) as u64,
            dlerror: libc.dlerror,
            entry,
            socket: append(socket.as_bytes()),
        };
        let code = append(arch::attach_code());
        contents[..size_of::<Attachment>()].copy_from_slice(bytemuck::bytes_of(&attachment));
        self.memory.write(scratch, &contents)?;

        let attached = self.call(code, [scratch, 0, 0, 0, 0, 0])?;
        let outcome = self.explain_outcome(attached.attach_outcome);
        self.call(libc.munmap, [scratch, SCRATCH_BYTES, 0, 0, 0, 0])?;
        Ok(outcome)
    }

    fn explain_outcome(&self, outcome: i64) -> Result<(), String> {
        const CONTAINER_ADVICE: &str = "If it is in a container, run Kymo there too";
        match outcome {
            0 => Ok(()),
            ..0 => {
                let mut bytes = [0; 256];
                let _ = read_memory(self.tracee.task.tid, !outcome as u64, &mut bytes);
                let before_nul = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
                let text = String::from_utf8_lossy(before_nul);
                Err(format!(
                    "it cannot load Kymo's agent ({text}). {CONTAINER_ADVICE}"
                ))
            }
            _ if outcome == i64::from(libc::EBUSY) => {
                Err("another Kymo is tracing it. End that one first".into())
            }
            _ => {
                let error = io::Error::from_raw_os_error(outcome as i32);
                Err(format!(
                    "it cannot reach the recorder: {error}. {CONTAINER_ADVICE}"
                ))
            }
        }
    }

    /// Restores the thread. One whose call has not returned restores itself, through its frame.
    fn give_back(mut self) -> io::Result<()> {
        if self.is_calling {
            return Ok(());
        }
        // The kernel restarts a wait only from the kind of stop in which the thread was found.
        self.tracee.interrupt();
        self.next_stop(Instant::now() + CALL_TIMEOUT)?;
        self.tracee.set_vectors(&self.vectors)?;
        self.tracee.set_signal_mask(self.signal_mask)?;
        self.tracee.set_context(&self.context)
    }
}
