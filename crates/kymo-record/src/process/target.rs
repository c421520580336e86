//! [`Target`]: the process whose end ends a recording. It is a command that Kymo has launched, or a
//! process that Kymo has attached to.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::ptr::null_mut;

use kymo_linux::proc;
use kymo_store::Process;

use super::launch::signals::Signals;
use crate::error::Error;

/// The first process of a recording.
pub enum Target {
    /// Kymo has started `program` as its child.
    Launched { child: Child, program: PathBuf },
    /// Kymo observes a process that was running already.
    Attached { pid: u32 },
}

/// How a launched command has ended. It is not reaped yet, so its counters can still be read.
#[derive(Clone, Copy)]
pub struct CommandExit {
    pub status: ExitStatus,
    /// What the command has used, with the children that it has waited for.
    pub usage: libc::rusage,
}

impl Target {
    /// The process's system id.
    pub fn pid(&self) -> u32 {
        match self {
            Self::Launched { child, .. } => child.id(),
            Self::Attached { pid } => *pid,
        }
    }

    /// Whether the process was running before the recording, and is to run on after it.
    pub fn is_attached(&self) -> bool {
        matches!(self, Self::Attached { .. })
    }

    /// Reaps a launched command.
    pub fn release(self) {
        if let Self::Launched { mut child, .. } = self {
            let _ = child.wait();
        }
    }
}

/// Does a parent's duties for the launched command `pid`, and returns its exit once it has ended.
pub fn tend_command(pid: u32, signals: &mut Signals) -> io::Result<Option<CommandExit>> {
    if let Some(signal) = new_stop_of(pid) {
        signals.stop_with(pid, signal);
    }
    signals.forward(pid);
    if std::process::id() == 1 {
        reap_orphans(pid);
    }
    exit_of(pid)
}

/// Calls `waitid` without blocking. The result is all zeros if no child has anything to report.
fn poll_children(id_type: libc::idtype_t, id: u32, flags: i32) -> libc::siginfo_t {
    // SAFETY: a zeroed struct is valid, and the call only fills it.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::waitid(id_type, id, &mut info, flags | libc::WNOHANG);
        info
    }
}

/// Whether a child's report is of its end. One that another of our threads traces also reports its stops.
fn has_ended(info: &libc::siginfo_t) -> bool {
    [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.si_code)
}

/// Reaps the ended children other than `command`. A container's first process inherits every orphan,
/// and those that it leaves as zombies seem to live on.
fn reap_orphans(command: u32) {
    loop {
        let info = poll_children(libc::P_ALL, 0, libc::WEXITED | libc::WNOWAIT);
        // SAFETY: `waitid` has set this field, or left it zero.
        let pid = unsafe { info.si_pid() };
        if !has_ended(&info) || pid as u32 == command {
            return;
        }
        // SAFETY: the call takes only numbers, and may be given no place for the status.
        if unsafe { libc::waitpid(pid, null_mut(), libc::WNOHANG) } != pid {
            return;
        }
    }
}

/// The signal that has stopped the child `pid`, once for each stop.
fn new_stop_of(pid: u32) -> Option<i32> {
    // A stop for ptrace is left to the thread that traces the child, so the first call only looks.
    if poll_children(libc::P_PID, pid, libc::WSTOPPED | libc::WNOWAIT).si_code != libc::CLD_STOPPED
    {
        return None;
    }
    let info = poll_children(libc::P_PID, pid, libc::WSTOPPED);
    // SAFETY: `waitid` sets this field for a stop.
    (info.si_code == libc::CLD_STOPPED).then(|| unsafe { info.si_status() })
}

fn exit_of(pid: u32) -> io::Result<Option<CommandExit>> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: both structs hold only integers.
    let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = unsafe { std::mem::zeroed() };
    // SAFETY: the call only fills the structs. It is made directly, as libc's wrapper gives no usage.
    let result = unsafe {
        libc::syscall(
            libc::SYS_waitid,
            libc::P_PID,
            pid,
            &raw mut info,
            flags,
            &raw mut usage,
        )
    };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    if !has_ended(&info) {
        return Ok(None);
    }
    // SAFETY: `waitid` sets this field for a child that has ended.
    let code_or_signal = unsafe { info.si_status() };
    // A wait status has a signal in its low byte, and an exit code in the next.
    let raw = if info.si_code == libc::CLD_EXITED {
        code_or_signal << 8
    } else {
        code_or_signal
    };
    Ok(Some(CommandExit {
        status: ExitStatus::from_raw(raw),
        usage,
    }))
}

/// Describes the process `pid`, if it can be attached to.
pub fn examine(pid: u32) -> Result<Process, Error> {
    let status = proc::text(format!("/proc/{pid}/status")).filter(|_| !is_gone(pid));
    let status = status.ok_or_else(|| Error::NoProcess(pid, suggest_own_processes(pid)))?;
    let number = |key| proc::field(&status, key).unwrap_or(0) as u32;
    if number("Tgid") != pid {
        return Err(Error::IsThread {
            tid: pid,
            pid: number("Tgid"),
        });
    }
    // Reading a process's mappings needs the same permission as perf does.
    if proc::maps(pid).is_empty() {
        return Err(Error::NotOurs(pid, suggest_own_processes(pid)));
    }
    let (name, arguments) = proc::command(pid).unwrap_or_else(|| {
        let name = proc::Task::main(pid).name();
        (name.clone(), vec![name])
    });
    Ok(Process {
        pid,
        parent_pid: number("PPid"),
        name,
        arguments,
        ..Process::default()
    })
}

/// Whether all threads of the process `pid` have ended.
pub fn is_gone(pid: u32) -> bool {
    // A main thread that has exited shows as a zombie while the others run on.
    proc::stat(pid).is_none_or(|stat| stat.state == 'Z' && stat.num_threads == 1)
}

/// The user that the process `pid` belongs to.
pub fn owner_of(pid: u32) -> Option<u32> {
    Some(std::fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// Names the user's processes whose ids are closest to a `mistaken` one.
fn suggest_own_processes(mistaken: u32) -> String {
    const MAX_NAMED: usize = 3;
    let user = rustix::process::geteuid().as_raw();
    let names = proc::names_in("/proc");
    let mut pids: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
    pids.retain(|pid| *pid != std::process::id() && owner_of(*pid) == Some(user));
    pids.sort_by_key(|pid| pid.abs_diff(mistaken));
    let describe = |pid| proc::command(pid).map(|(name, _)| format!("{pid} ({name})"));
    let nearest = Vec::from_iter(pids.into_iter().filter_map(describe).take(MAX_NAMED));
    if nearest.is_empty() {
        return "`ps x` lists yours".into();
    }
    format!(
        "The nearest of yours: {}; `ps x` lists all",
        nearest.join(", ")
    )
}
