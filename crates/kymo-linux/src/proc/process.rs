//! What `/proc` says of a process and its threads: ids, states, names and command lines.

use std::fs;

use procfs::FromRead;
use procfs::process::Stat;

use super::files::{names_in, text};

/// A thread, by its system ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    /// The id of the thread's process.
    pub pid: u32,
    /// The thread's own id. For a main thread it equals `pid`.
    pub tid: u32,
}

impl Task {
    /// The main thread of a process.
    pub fn main(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    /// The path of one of the thread's files in `/proc`.
    pub fn path(self, file: &str) -> String {
        format!("/proc/{}/task/{}/{file}", self.pid, self.tid)
    }

    /// The thread's own `stat` file.
    pub fn stat(self) -> Option<Stat> {
        Stat::from_file(self.path("stat")).ok()
    }

    /// Whether the thread is gone or a zombie.
    pub fn has_ended(self) -> bool {
        self.stat().is_none_or(|stat| has_exited(&stat))
    }

    /// The thread's name, which is empty if the thread is gone.
    pub fn name(self) -> String {
        let line = text(self.path("comm")).unwrap_or_default();
        line.trim_end_matches('\n').into()
    }
}

/// The `stat` file of a process, whose times and faults are the sums of all its threads.
pub fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Whether a `stat` file is that of a zombie (`Z`) or of a thread that is being removed (`X`).
pub fn has_exited(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X')
}

/// The value of an environment variable with which a process was started.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let environment = text(format!("/proc/{pid}/environ"))?;
    let value = environment
        .split('\0')
        .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?;
    Some(value.into())
}

/// The threads of a process: the main thread first, and the others in order of creation.
pub fn tasks(pid: u32) -> Vec<Task> {
    let mut tasks = Vec::new();
    for name in names_in(format!("/proc/{pid}/task")) {
        if let Ok(tid) = name.parse() {
            tasks.push(Task { pid, tid });
        }
    }
    // Ids wrap around, so those below the process's own are the youngest.
    tasks.sort_by_key(|task| task.tid.wrapping_sub(pid));
    tasks
}

/// The file name of a process's executable, and its arguments. Unlike the `procfs` crate, this keeps
/// empty arguments and accepts any bytes.
pub fn command(pid: u32) -> Option<(String, Vec<String>)> {
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let command_line = text(format!("/proc/{pid}/cmdline"))?;
    if command_line.is_empty() {
        return None;
    }
    let name = executable.file_name()?.to_string_lossy().into();
    let arguments = command_line
        .split_terminator('\0')
        .map(Into::into)
        .collect();
    Some((name, arguments))
}

/// The ids of this process, its parent, and so on, without the first process of the namespace.
pub fn ancestry() -> impl Iterator<Item = u32> {
    const MAX_DEPTH: usize = 16;
    let parent_of = |pid: &u32| {
        let parent = stat(*pid)?.ppid as u32;
        (parent > 1).then_some(parent)
    };
    std::iter::successors(Some(std::process::id()), parent_of).take(MAX_DEPTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_whose_name_has_brackets_and_invalid_utf8_is_still_read() {
        let thread = std::thread::spawn(|| {
            rustix::thread::set_name(c") Z \xff (").unwrap();
            let task = Task {
                pid: std::process::id(),
                tid: rustix::thread::gettid().as_raw_pid() as u32,
            };
            assert_eq!(task.name(), ") Z \u{fffd} (");
            assert_eq!(task.stat().unwrap().state, 'R');
            assert!(!task.has_ended());
        });
        thread.join().unwrap();
    }

    #[test]
    fn the_main_thread_is_listed_first() {
        let pid = std::process::id();
        assert_eq!(tasks(pid)[0], Task::main(pid));
    }

    #[test]
    fn a_process_that_does_not_exist_is_absent() {
        let impossible_pid = u32::MAX;
        assert!(Task::main(impossible_pid).has_ended());
        assert_eq!(tasks(impossible_pid), []);
        assert_eq!(command(impossible_pid), None);
    }
}
