//! Runs the work that needs ptrace in a process of its own.
//!
//! When a tracer dies, the kernel lets its threads go as they are: a wait that it has interrupted
//! fails with `EINTR`, and a patch may be half written. So the recorder forks a child for each such
//! step. The child leaves the recorder's session, and finishes its step even if the recorder is killed.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::inherited;
use crate::proc::{self, Task};

/// The tracer's process name. It lacks "kymo", so that `pkill kymo` does not reach it.
const NAME: &std::ffi::CStr = c"ptrace-helper";
const REAP_PERIOD: Duration = Duration::from_millis(50);

/// An `io::Error` on its way from the tracer to the recorder.
#[derive(Serialize, Deserialize)]
enum Failure {
    System(i32),
    TimedOut,
    Other(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(number) => Self::System(number),
            None if error.kind() == io::ErrorKind::TimedOut => Self::TimedOut,
            None => Self::Other(error.to_string()),
        }
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::System(number) => Self::from_raw_os_error(number),
            Failure::TimedOut => io::ErrorKind::TimedOut.into(),
            Failure::Other(message) => Self::other(message),
        }
    }
}

/// Runs `work`, which traces threads of the process `pid`. They are all let go when this returns.
///
/// `work` gets a copy of the recorder's memory and none of its descriptors, so only its result
/// comes back. It may allocate, but must take no lock that another thread of the recorder may hold.
pub fn as_tracer<T: Send + Serialize + DeserializeOwned>(
    pid: u32,
    work: impl Fn() -> io::Result<T> + Sync,
) -> io::Result<T> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    match in_child(pid, &work) {
        // Yama may admit only the program's ancestors, and a limit may forbid another process.
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::EPERM | libc::EAGAIN | libc::ENOMEM)
            ) =>
        {
            in_thread(pid, &work)
        }
        result => result,
    }
}

fn in_child<T: Serialize + DeserializeOwned>(
    pid: u32,
    work: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    let (mut results, sender) = io::pipe()?;
    // SAFETY: glibc's allocator works in the child of a threaded process, which takes no other lock
    // and ends without returning.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => be_tracer(pid, sender.into(), work),
        child => child,
    };
    drop(sender);
    let mut bytes = Vec::new();
    let read = results.read_to_end(&mut bytes);
    // The child's end lets go of the threads that never stopped.
    // SAFETY: it is our child, and no status is asked for.
    unsafe { libc::waitpid(child, null_mut(), 0) };
    read?;
    let result: Result<T, Failure> =
        postcard::from_bytes(&bytes).map_err(|_| io::Error::other("Kymo's tracer was killed"))?;
    Ok(result?)
}

/// The body of the forked child: runs `work`, and writes its result to `sender`.
fn be_tracer<T: Serialize>(pid: u32, sender: OwnedFd, work: impl Fn() -> io::Result<T>) -> ! {
    extern "C" fn keep_reaping(pid: *mut c_void) -> *mut c_void {
        loop {
            std::thread::sleep(REAP_PERIOD);
            reap_threads(pid as u32);
        }
    }
    // SAFETY: this process never reads its arguments, and uses no inherited descriptor but `sender`.
    // The thread is made by libc alone, as Rust's runtime has locks that the fork may have copied.
    unsafe {
        libc::setsid();
        let mut all_signals = std::mem::zeroed();
        libc::sigfillset(&mut all_signals);
        libc::sigprocmask(libc::SIG_SETMASK, &all_signals, null_mut());
        libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
        inherited::retitle(NAME.to_bytes());
        // With the recorder's socket open here, an agent could not tell that the recorder has died.
        for name in proc::names_in("/proc/self/fd") {
            if let Some(descriptor) = name
                .parse()
                .ok()
                .filter(|number| *number != sender.as_raw_fd())
            {
                libc::close(descriptor);
            }
        }
        libc::pthread_create(&mut 0, null(), keep_reaping, pid as usize as *mut c_void);
    }
    if let Ok(result) = catch_unwind(AssertUnwindSafe(work)) {
        let bytes = postcard::to_stdvec(&result.map_err(Failure::from)).unwrap_or_default();
        let _ = File::from(sender).write_all(&bytes);
    }
    // SAFETY: nothing of the recorder's is to be flushed or dropped here.
    unsafe { libc::_exit(0) }
}

/// The last resort: a thread of the recorder, whose end lets go of whatever it still traces.
fn in_thread<T: Send>(pid: u32, work: impl Fn() -> io::Result<T> + Send) -> io::Result<T> {
    let (sender, results) = mpsc::channel();
    let work = move || {
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let _ = sender.send((work(), tid));
    };
    let (result, tid) = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, work)?;
        loop {
            match results.recv_timeout(REAP_PERIOD) {
                Err(mpsc::RecvTimeoutError::Timeout) => reap_threads(pid),
                result => return result.map_err(io::Error::other),
            }
        }
    })?;
    // The kernel lets a thread's tracees go some time after the thread can be joined.
    let tracer = Task {
        pid: std::process::id(),
        tid,
    };
    while !tracer.has_ended() {
        std::thread::sleep(Duration::from_micros(20));
    }
    result
}

/// Reaps the traced threads that have ended. An `exec` in the process waits for that, and blocks
/// ptrace meanwhile, so the tracer and the process would otherwise wait for each other.
fn reap_threads(pid: u32) {
    for task in proc::tasks(pid)
        .into_iter()
        .filter(|task| task.tid != pid && task.has_ended())
    {
        // SAFETY: no status is asked for.
        unsafe { libc::waitpid(task.tid as i32, null_mut(), libc::__WALL | libc::WNOHANG) };
    }
}
