//! Loads the agent into a running process, by borrowing one of its threads.

use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use kymo_abi::handshake::{ATTACH_FUNCTION, RECORDER_VARIABLE};
use kymo_store::file_name;
use kymo_symbols::Binary;

use super::freeze::Waits;
use super::memory::Memory;
use super::tracee::Tracee;
use super::tracer::as_tracer;
use crate::arch::{self, Attachment, Context, ReturnFrame};
use crate::mapping;
use crate::proc::{self, Mapped, Task};
use crate::remote_memory;

/// How long a thread in a safe place is looked for.
const SEARCH: Duration = Duration::from_secs(5);
const STOP: Duration = Duration::from_millis(500);
/// After this, the thread is left to finish the call and to recover alone.
const CALL: Duration = Duration::from_secs(20);
const SCRATCH_BYTES: u64 = 256 << 10;
/// A thread in one of these may hold a lock that loading needs.
const DELICATE: [&str; 6] = [
    "libc.",
    "libc-",
    "ld-",
    "libdl",
    "libpthread",
    "libkymo-agent",
];

/// Makes the process `pid` load the agent at `agent` and join at `socket`. The error says why not.
pub fn inject(pid: u32, agent: &Path, agent_bytes: &[u8], socket: &str) -> Result<(), String> {
    if proc::variable(pid, RECORDER_VARIABLE).is_some() {
        return Err("`kymo run` started it. Use `kymo control` on that run".into());
    }
    if proc::text(Task::main(pid).path("status"))
        .unwrap_or_default()
        .lines()
        .any(|it| it.starts_with("x86_Thread_features:") && it.contains("shstk"))
    {
        return Err("it uses a shadow stack. Start it with `kymo run`".into());
    }
    let maps = proc::maps(pid);
    let maps: Vec<_> = proc::mappings(&maps).collect();
    let libc = Libc::find(pid, &maps).ok_or("it does not use glibc. Start it with `kymo run`")?;
    let safe = safe_code(pid, &maps);
    let outcome = as_tracer(pid, || {
        let Some(mut thread) = Borrowed::find(pid, &safe, &libc)? else {
            return Ok(Err(
                "no thread was outside the C library and the allocator. Try again".into(),
            ));
        };
        let outcome = thread.load(&libc, agent, agent_bytes, socket);
        thread.give_back()?;
        outcome
    });
    outcome.unwrap_or_else(|error| Err(super::explain(&error)))
}

/// Addresses in the process.
struct Libc {
    sigreturn: u64,
    mmap: u64,
    munmap: u64,
    errno_location: u64,
    dlopen: u64,
    dlerror: u64,
}

impl Libc {
    fn find(pid: u32, maps: &[Mapped]) -> Option<Self> {
        let is_libc = |it: &&Mapped| {
            let path = it.path.to_string_lossy();
            it.offset == 0
                && ["libc.so.6", "libc-2."]
                    .iter()
                    .any(|name| file_name(&path).starts_with(name))
        };
        let mapped = maps.iter().find(is_libc)?;
        let file = mapping::code_file(mapped.path, mapped.open(pid).ok()?).ok()?;
        let (binary, bias) = (Binary::parse(file.bytes()).ok()?, mapped.addresses.start);
        let (text, function) = (binary.section(".text")?, |name| {
            Some(bias + binary.export(name)?)
        });
        let sigreturn = text
            .bytes
            .windows(arch::SIGRETURN.len())
            .position(|it| it == arch::SIGRETURN)?;
        Some(Self {
            sigreturn: bias + text.address + sigreturn as u64,
            mmap: function("mmap")?,
            munmap: function("munmap")?,
            errno_location: function("__errno_location")?,
            // Before glibc 2.34, `dlopen` is in a library that need not be loaded.
            dlopen: function("dlopen").or_else(|| function("__libc_dlopen_mode"))?,
            dlerror: function("dlerror").unwrap_or(0),
        })
    }
}

/// The code in which a running thread may be borrowed.
fn safe_code(pid: u32, maps: &[Mapped]) -> Vec<Range<u64>> {
    let is_safe = |it: &&Mapped| {
        let path = it.path.to_string_lossy();
        let is_allocator = || {
            let file = it
                .open(pid)
                .and_then(|file| mapping::code_file(it.path, file));
            file.is_ok_and(|it| {
                Binary::parse(it.bytes()).is_ok_and(|it| it.export("malloc").is_some())
            })
        };
        it.is_code
            && !path.is_empty()
            && !DELICATE
                .iter()
                .any(|name| file_name(&path).starts_with(name))
            && !is_allocator()
    };
    maps.iter()
        .filter(is_safe)
        .map(|it| it.addresses.clone())
        .collect()
}

struct Borrowed {
    tracee: Tracee,
    context: Context,
    vectors: Vec<u8>,
    signal_mask: u64,
    frame: ReturnFrame,
    memory: Memory,
    /// Whether it stands between two calls.
    is_idle: bool,
}

impl Borrowed {
    fn find(pid: u32, safe: &[Range<u64>], libc: &Libc) -> io::Result<Option<Self>> {
        let began = Instant::now();
        while began.elapsed() < SEARCH {
            // A running thread comes first, as it has no wait to be disturbed.
            let mut tasks = proc::tasks(pid);
            // Last is one whose wait has been disturbed before, which could not go on without us.
            tasks.sort_by_cached_key(|task| {
                let call = proc::text(task.path("syscall")).unwrap_or_default();
                let number = call.split(' ').next().and_then(|it| it.parse().ok());
                number.map(|it: i64| it == libc::SYS_restart_syscall)
            });
            if tasks.is_empty() {
                break;
            }
            for task in tasks {
                if let Some(thread) = Self::take(task, safe, libc)? {
                    return Ok(Some(thread));
                }
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(None)
    }

    fn take(task: Task, safe: &[Range<u64>], libc: &Libc) -> io::Result<Option<Self>> {
        let Some(mut tracee) = Tracee::seize(task)? else {
            return Ok(None);
        };
        tracee.interrupt();
        let Some(mut context) = tracee.wait(Instant::now() + STOP)? else {
            return Ok(None);
        };
        Waits::default().mend(&Waits::default(), &tracee, &mut context)?;
        let is_safe = context.is_waiting() && !context.may_hold_lock()
            || safe.iter().any(|it| it.contains(&context.pc()));
        if !is_safe || tracee.has_signal() {
            return Ok(None);
        }
        let (vectors, signal_mask, memory) = (
            tracee.vectors()?,
            tracee.signal_mask()?,
            Memory::open(task.pid)?,
        );
        let frame = ReturnFrame::new(context, &vectors, signal_mask, libc.sigreturn);
        let frame = frame.filter(|it| memory.write(it.address, &it.bytes).is_ok());
        Ok(frame.map(|frame| Self {
            tracee,
            context,
            vectors,
            signal_mask,
            frame,
            memory,
            is_idle: true,
        }))
    }

    fn next_stop(&mut self, deadline: Instant) -> io::Result<Context> {
        self.tracee.run_to_call()?;
        self.tracee
            .wait(deadline)?
            .ok_or(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// The result of the function's last system call, and what [`arch::attach_code`] says.
    fn call(&mut self, function: u64, arguments: [u64; 6]) -> io::Result<[i64; 2]> {
        self.tracee
            .set_context(&self.frame.calling(function, arguments))?;
        self.is_idle = false;
        self.tracee.set_signal_mask(u64::MAX)?;
        let (deadline, mut result) = (Instant::now() + CALL, 0);
        loop {
            let now = self.next_stop(deadline)?;
            if let Some((later, said)) = self.frame.put_off(now) {
                self.tracee.set_context(&later)?;
                self.next_stop(deadline)?;
                self.is_idle = true;
                return Ok([result, said]);
            }
            result = now.result();
        }
    }

    fn load(
        &mut self,
        libc: &Libc,
        agent: &Path,
        agent_bytes: &[u8],
        socket: &str,
    ) -> io::Result<Result<(), String>> {
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let arguments = [
            0,
            SCRATCH_BYTES,
            access as u64,
            (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64,
            u64::MAX,
            0,
        ];
        let scratch = match self.call(libc.mmap, arguments)? {
            [error @ ..0, _] => {
                return Ok(Err(format!(
                    "it may not map code: {}",
                    io::Error::from_raw_os_error(-error as i32)
                )));
            }
            [address, _] => address as u64,
        };
        let mut contents = vec![0; size_of::<Attachment>()];
        let mut place = |bytes: &[u8]| {
            contents.extend(bytes.iter().chain([&0]));
            scratch + (contents.len() - bytes.len() - 1) as u64
        };
        let attachment = Attachment {
            stack_top: scratch + SCRATCH_BYTES,
            errno_location: libc.errno_location,
            dlopen: libc.dlopen,
            path: place(agent.as_os_str().as_bytes()),
            flags: (libc::RTLD_NOW | libc::RTLD_GLOBAL) as u64,
            dlerror: libc.dlerror,
            entry: Binary::parse(agent_bytes)
                .ok()
                .and_then(|it| it.export(ATTACH_FUNCTION))
                .expect("the agent has it"),
            socket: place(socket.as_bytes()),
        };
        let code = place(arch::attach_code());
        contents[..size_of::<Attachment>()].copy_from_slice(&attachment.to_bytes());
        self.memory.write(scratch, &contents)?;
        let [_, said] = self.call(code, [scratch, 0, 0, 0, 0, 0])?;
        let outcome = self.explain(said);
        self.call(libc.munmap, [scratch, SCRATCH_BYTES, 0, 0, 0, 0])?;
        Ok(outcome)
    }

    fn explain(&self, said: i64) -> Result<(), String> {
        const SHARE: &str = "If it is in a container, run Kymo there too";
        let mut text = [0; 256];
        match said {
            0 => Ok(()),
            ..0 => {
                let _ = remote_memory::read_memory(self.tracee.task.tid, !said as u64, &mut text);
                let text = String::from_utf8_lossy(
                    text.split(|byte| *byte == 0).next().unwrap_or_default(),
                );
                Err(format!("it cannot load Kymo's agent ({text}). {SHARE}"))
            }
            _ if said == i64::from(libc::EBUSY) => {
                Err("another Kymo is tracing it. End that one first".into())
            }
            _ => Err(format!(
                "it cannot reach the recorder: {}. {SHARE}",
                io::Error::from_raw_os_error(said as i32)
            )),
        }
    }

    /// The kernel restarts a wait only from the kind of stop in which the thread was found.
    fn give_back(mut self) -> io::Result<()> {
        if !self.is_idle {
            return Ok(());
        }
        self.tracee.interrupt();
        self.next_stop(Instant::now() + CALL)?;
        self.tracee.set_vectors(&self.vectors)?;
        self.tracee.set_signal_mask(self.signal_mask)?;
        self.tracee.set_context(&self.context)
    }
}
