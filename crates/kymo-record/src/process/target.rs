//! The process whose end ends a recording: a command that Kymo ran, or one that it attached to.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::ptr::null_mut;

use crate::Error;
use crate::process::launch::Signals;
use kymo_linux::proc;

pub enum Target {
    Launched { child: Child, program: PathBuf },
    Attached { pid: u32 },
}

pub enum End {
    /// The child is not reaped yet, so its counters can still be read.
    Exited(ExitStatus, Box<libc::rusage>),
    Gone,
    /// It runs on.
    Left,
}

impl Target {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Launched { child, .. } => child.id(),
            Self::Attached { pid } => *pid,
        }
    }

    pub fn is_attached(&self) -> bool {
        matches!(self, Self::Attached { .. })
    }

    /// Deals with signals, and says whether the recording is over.
    pub fn check(
        &mut self,
        signals: &mut Signals,
        has_ended: bool,
        has_windows_left: bool,
    ) -> io::Result<Option<End>> {
        match self {
            Self::Launched { child, .. } => {
                if let Some(signal) = new_stop_of(child.id()) {
                    signals.stop_with(child.id(), signal);
                }
                signals.forward(child.id());
                if std::process::id() == 1 {
                    reap_orphans(child.id());
                }
                exit_of(child.id())
            }
            Self::Attached { .. } if has_ended => Ok(Some(End::Gone)),
            Self::Attached { .. } => {
                Ok((signals.has_any() || !has_windows_left).then_some(End::Left))
            }
        }
    }

    pub fn release(self) {
        if let Self::Launched { mut child, .. } = self {
            let _ = child.wait();
        }
    }
}

/// A container's first process inherits every orphan, and those that it leaves as zombies seem to live on.
fn reap_orphans(command: u32) {
    // SAFETY: a zeroed struct is valid, and the calls only fill it.
    unsafe {
        loop {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(
                libc::P_ALL,
                0,
                &mut info,
                libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
            );
            let pid = info.si_pid();
            if !has_ended(&info)
                || pid as u32 == command
                || libc::waitpid(pid, null_mut(), libc::WNOHANG) != pid
            {
                return;
            }
        }
    }
}

/// A child that another of our threads traces also reports its stops.
fn has_ended(info: &libc::siginfo_t) -> bool {
    [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.si_code)
}

/// The signal that has stopped the child, once for each stop.
fn new_stop_of(pid: u32) -> Option<i32> {
    // SAFETY: a zeroed struct is valid, and the calls only fill it.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WSTOPPED | libc::WNOHANG;
        // A stop for ptrace is left to the thread that traces it.
        libc::waitid(libc::P_PID, pid, &mut info, flags | libc::WNOWAIT);
        if info.si_code != libc::CLD_STOPPED {
            return None;
        }
        libc::waitid(libc::P_PID, pid, &mut info, flags);
        (info.si_code == libc::CLD_STOPPED).then(|| info.si_status())
    }
}

fn exit_of(pid: u32) -> io::Result<Option<End>> {
    // SAFETY: zeroed structs are valid, and the call only fills them. libc's wrapper has no usage.
    unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        if libc::syscall(
            libc::SYS_waitid,
            libc::P_PID,
            pid,
            &raw mut info,
            flags,
            &raw mut usage,
        ) < 0
        {
            return Err(io::Error::last_os_error());
        }
        let raw = info.si_status()
            << if info.si_code == libc::CLD_EXITED {
                8
            } else {
                0
            };
        Ok(has_ended(&info).then(|| End::Exited(ExitStatus::from_raw(raw), usage.into())))
    }
}

/// Describes the process `pid`, if it can be attached to.
pub fn examine(pid: u32) -> Result<kymo_store::Process, Error> {
    let status = proc::text(format!("/proc/{pid}/status"));
    let status = status
        .filter(|_| !is_gone(pid))
        .ok_or_else(|| Error::NoProcess(pid, own_processes(pid)))?;
    let number = |key| proc::field(&status, key).unwrap_or(0) as u32;
    if number("Tgid") != pid {
        return Err(Error::IsThread {
            tid: pid,
            pid: number("Tgid"),
        });
    }
    // Mappings need the same permission as perf does.
    if proc::maps(pid).is_empty() {
        return Err(Error::NotOurs(pid, own_processes(pid)));
    }
    let name = || proc::Task::main(pid).name();
    let (name, arguments) = proc::command(pid).unwrap_or_else(|| (name(), vec![name()]));
    Ok(kymo_store::Process {
        pid,
        parent_pid: number("PPid"),
        name,
        arguments,
        ..Default::default()
    })
}

pub fn is_gone(pid: u32) -> bool {
    // A main thread that has exited shows as a zombie while the others run on.
    proc::stat(pid).is_none_or(|stat| stat.state == 'Z' && stat.num_threads == 1)
}

/// The user's processes whose ids are closest to `pid`, in words.
fn own_processes(pid: u32) -> String {
    use std::os::unix::fs::MetadataExt;
    let user = rustix::process::geteuid().as_raw();
    let is_own =
        |it: &u32| std::fs::metadata(format!("/proc/{it}")).is_ok_and(|it| it.uid() == user);
    let mut all: Vec<u32> = proc::names_in("/proc")
        .iter()
        .filter_map(|it| it.parse().ok())
        .collect();
    all.retain(|it| *it != std::process::id() && is_own(it));
    all.sort_by_key(|it| it.abs_diff(pid));
    let named = all
        .into_iter()
        .filter_map(|it| Some(format!("{it} ({})", proc::command(it)?.0)));
    let nearest: Vec<_> = named.take(3).collect();
    match nearest.is_empty() {
        true => "`ps x` lists yours".into(),
        false => format!(
            "The nearest of yours: {}; `ps x` lists all",
            nearest.join(", ")
        ),
    }
}
