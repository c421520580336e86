//! [`Processes`]: all the processes of a recording, by their system ids.
//!
//! Two observers report them. The *agent*, which is Kymo's library in each process, says hello for each
//! *image* (each program that the process runs). The kernel reports forks, `exec`s and ends to the
//! sampler. The two are not in step, so either may be first, and a process that has ended stays until the
//! sampler is past its end.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::ExitStatus;

use kymo_linux::namespaces::{self, InnerIds, Preloaded};
use kymo_linux::proc::{self, Task};
use kymo_linux::{mapping, programs};
use kymo_store::{Gap, Nanos, PartWriter, Process, ThreadId, file_name};
use kymo_symbols::Binary;

use super::changes::{ImageStart, ProcessChange};
use super::command_line;
use super::image::Image;
use super::messages::MessageHandler;
use super::target::is_gone;
use super::tracked::TrackedProcess;
use crate::ipc::hello::{Hello, ImageMemory};
use crate::recording::Recording;

/// How long after its end a process may still get samples and counter readings.
const LINGER_NS: u64 = 1_000_000_000;

/// The processes that are running, or have just ended.
pub struct Processes {
    by_pid: BTreeMap<u32, TrackedProcess>,
    /// The process whose end ends the recording.
    root: u32,
    /// How many processes there have been in all.
    count: usize,
    /// The time up to which the sampler has reported, while there is one.
    pub sampled_until: Option<u64>,
    /// The agent that each new program is told to load, until one turns out to be cut off from it.
    preloaded: Option<Preloaded>,
    unannounced: Vec<ProcessChange>,
}

impl Processes {
    /// Stores the process that Kymo has launched or attached to.
    pub fn new(root: Process, preloaded: Option<Preloaded>, part: &mut PartWriter) -> Self {
        let mut processes = Self {
            by_pid: BTreeMap::new(),
            root: root.pid,
            count: 0,
            sampled_until: None,
            preloaded,
            unannounced: Vec::new(),
        };
        processes.find_or_add(root, part);
        processes
    }

    /// The last process that had this id.
    pub fn get(&self, pid: u32) -> Option<&TrackedProcess> {
        self.by_pid.get(&pid)
    }

    /// The last process that had this id, for changing.
    pub fn get_mut(&mut self, pid: u32) -> Option<&mut TrackedProcess> {
        self.by_pid.get_mut(&pid)
    }

    /// The recording's id for the last thread that had these system ids.
    pub fn thread(&self, task: Task) -> Option<ThreadId> {
        self.get(task.pid)?.threads.latest(task.tid)
    }

    /// The processes that have not been found to have ended.
    pub fn running(&self) -> impl Iterator<Item = &TrackedProcess> {
        self.by_pid
            .values()
            .filter(|process| process.ended_at.is_none())
    }

    /// The running programs that have ring buffers.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.by_pid
            .values()
            .filter_map(|process| process.image.as_ref())
    }

    /// The running programs that have ring buffers, for changing.
    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut Image> {
        self.by_pid
            .values_mut()
            .filter_map(|process| process.image.as_mut())
    }

    /// How many processes there have been in all.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether a program with ring buffers runs in a PID namespace below ours. It cannot wake the
    /// recorder, as our pid means nothing to it.
    pub fn has_nested(&self) -> bool {
        self.running()
            .any(|process| process.image.is_some() && process.threads.inner_ids.is_some())
    }

    /// Takes the changes since the last call, for the sources to hear.
    pub fn take_changes(&mut self) -> Vec<ProcessChange> {
        std::mem::take(&mut self.unannounced)
    }

    /// Returns the process that had the record's id at the record's start, which is added if it is new.
    fn find_or_add(&mut self, mut record: Process, part: &mut PartWriter) -> &mut TrackedProcess {
        let pid = record.pid;
        let last_end = self.get(pid).and_then(|process| process.ended_at);
        if last_end.is_some_and(|end| end < record.start.0) {
            self.by_pid.remove(&pid);
        }
        if record.rank.is_none()
            && let Some(ancestor) = self.get(record.parent_pid).or(self.get(self.root))
        {
            record.rank = ancestor.record.rank;
            record.ranks = ancestor.record.ranks;
        }
        self.by_pid.entry(pid).or_insert_with(|| {
            self.count += 1;
            self.unannounced.push(ProcessChange::Added {
                pid,
                is_root: pid == self.root,
            });
            TrackedProcess::new(record, part)
        })
    }

    /// Takes an agent's word of a new image, or of the rings that an idle image has now made.
    pub fn accept(
        &mut self,
        mut hello: Hello,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        let pid = hello.pid;
        let has_rings = matches!(hello.memory, ImageMemory::Rings(_));
        tracing::debug!(
            pid,
            hello.identity.executable,
            hello.forked_from,
            has_rings,
            hello.was_idle,
            "accepted a process"
        );
        if hello.was_idle
            && let Some(process) = self.get_mut(pid).filter(|process| process.is_idle())
            && let ImageMemory::Rings(memory) = hello.memory
        {
            process.give_rings(memory, recording);
            return;
        }
        if hello.inner_pid.is_some() {
            self.translate_relatives(&mut hello);
        }
        let time = recording.clock.time(hello.ticks);
        let record = self.describe(&hello, time);
        let is_rank = record.rank.is_some();
        let process = self.find_or_add(record.clone(), &mut recording.part);
        if process.threads.inner_ids.is_none() {
            process.threads.inner_ids = hello.inner_pid.map(|inner| InnerIds::new(pid, inner));
        }

        process.start_image(record, hello.memory, hello.forked_from, recording, handler);
        process.table_bytes = hello.table_bytes;
        let start = ImageStart {
            pid,
            time,
            executable: hello.identity.executable.into(),
            forked_from: hello.forked_from,

            has_rings,
            is_rank,
            shared_bytes: process.shared_bytes(),
        };
        self.unannounced.push(ProcessChange::ImageStarted(start));
    }

    /// The process that `hello` comes from, as it is to be stored.
    fn describe(&self, hello: &Hello, start: u64) -> Process {
        let identity = &hello.identity;
        let relatives = [Some(hello.pid), hello.forked_from].into_iter().flatten();
        let known_commands = relatives.filter_map(|pid| Some(&self.get(pid)?.record.arguments));
        let (rank, ranks) = kymo_config::job::rank_and_size(&identity.rank_variables).unzip();
        Process {
            pid: hello.pid,
            parent_pid: hello.parent_pid,
            name: file_name(&identity.executable).into(),
            arguments: command_line::complete(
                identity.arguments.clone(),
                hello.pid,
                known_commands,
            ),
            start: Nanos(start),
            rank,
            ranks: ranks.flatten(),
            ..Process::default()
        }
    }

    /// Replaces the ids that a process in another PID namespace gives for its relatives with ours.
    fn translate_relatives(&self, hello: &mut Hello) {
        let parent = match self
            .get(hello.pid)
            .filter(|process| process.ended_at.is_none())
        {
            Some(process) => Some(process.record.parent_pid),
            None => proc::stat(hello.pid).map(|stat| stat.ppid as u32),
        };
        let outer_pid = |inner_pid: u32| {
            let has_id = |process: &&TrackedProcess| {
                process
                    .threads
                    .inner_ids
                    .as_ref()
                    .is_some_and(|ids| ids.pid == inner_pid)
            };
            let records = self
                .by_pid
                .values()
                .filter(has_id)
                .map(|process| &process.record);
            // Namespaces side by side use the same ids, so the parent is preferred, and then the newest.
            let best = records.max_by_key(|record| (Some(record.pid) == parent, record.start.0));
            best.map(|record| record.pid)
        };
        // The first process in a namespace is a copy of one outside, whose id is ours already.
        hello.forked_from = hello.forked_from.map(|pid| outer_pid(pid).unwrap_or(pid));
        hello.parent_pid = parent
            .or_else(|| outer_pid(hello.parent_pid))
            .unwrap_or(self.root);
    }

    /// Takes the kernel's word that a process has been forked. It runs its parent's program for now.
    pub fn note_fork(&mut self, pid: u32, parent_pid: u32, time: u64, part: &mut PartWriter) {
        let (name, arguments) = match self.get(parent_pid) {
            Some(parent) => (parent.record.name.clone(), parent.record.arguments.clone()),
            None => proc::command(pid).unwrap_or_default(),
        };
        let start = Nanos(time);
        self.find_or_add(
            Process {
                pid,
                parent_pid,
                name,
                arguments,
                start,
                ..Process::default()
            },
            part,
        );
    }

    /// Takes the kernel's word that a process has called `exec`.
    pub fn note_exec(
        &mut self,
        pid: u32,
        name: String,
        arguments: Vec<String>,
        time: u64,
        part: &mut PartWriter,
    ) {
        let Some(process) = self.by_pid.get_mut(&pid) else {
            return;
        };
        let has_said_hello = process.has_image_since(time);
        process.exec(name, arguments, time, part);
        if has_said_hello {
            return;
        }
        if let Ok(executable) = std::fs::read_link(format!("/proc/{pid}/exe")) {
            let is_rank = process.record.rank.is_some();
            self.unannounced.push(ProcessChange::ProgramWithoutAgent {
                executable,
                is_rank,
            });
        }
        if let Some(preloaded) = &self.preloaded
            && let Some(text) = namespaces::container_barrier(&process.record, preloaded)
        {
            part.add_gap(Gap::new("process_cut_off", text));
            self.preloaded = None;
        }
    }

    /// Takes what the agents have written, and returns whether more is likely to be waiting already.
    pub fn drain(&mut self, recording: &mut Recording, handler: &mut impl MessageHandler) -> bool {
        let mut is_busy = false;
        for process in self.by_pid.values_mut() {
            is_busy |= process.drain(recording, handler);
        }
        is_busy
    }

    /// Writes the regions that have been drained, and forgets the processes that ended long ago.
    pub fn flush(&mut self, now: u64, part: &mut PartWriter) {
        for process in self.by_pid.values_mut() {
            process.flush(part);
        }
        let reported_until = self.sampled_until.unwrap_or(now);
        self.by_pid.retain(|_, process| {
            process
                .ended_at
                .is_none_or(|end| reported_until < end + LINGER_NS)
        });
    }

    /// Stores the end of a process, unless it is the root, whose end comes with that of the recording.
    ///
    /// A process whose time of exit is still to come from the sampler only loses its pidfd. So it is
    /// found gone again at a later flush.
    pub fn end(
        &mut self,
        pid: u32,
        now: u64,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        let Some(process) = self.by_pid.get_mut(&pid).filter(|_| pid != self.root) else {
            return;
        };
        let found_at = process.note_gone(now);
        let is_sampler_behind = self.sampled_until.is_none_or(|time| time < found_at);
        if !(process.lacks_end_time() && is_sampler_behind && now < found_at + LINGER_NS) {
            process.end(None, now, recording, handler);
        }
    }

    /// Stores the end of the root process, which Kymo has launched to run `program`.
    pub fn end_launched(
        &mut self,
        program: &Path,
        status: Option<ExitStatus>,
        now: u64,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        let Some(process) = self
            .by_pid
            .get_mut(&self.root)
            .filter(|root| root.ended_at.is_none())
        else {
            return;
        };
        if !process.has_image() {
            let executable = programs::locate(program);
            recording
                .part
                .add_gap(agent_not_loaded(program, &executable));
            let is_rank = process.record.rank.is_some();
            self.unannounced.push(ProcessChange::ProgramWithoutAgent {
                executable,
                is_rank,
            });
        }
        process.end(status, now, recording, handler);
    }

    /// Stops recording all processes that are left, and returns how many of them run on.
    pub fn end_all(
        &mut self,
        now: u64,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) -> u64 {
        let mut outliving = 0;
        for (pid, process) in &mut self.by_pid {
            if process.ended_at.is_some() {
                continue;
            }
            if process.exit_call().is_some() || process.last_thread_end.is_some() || is_gone(*pid) {
                process.end(None, now, recording, handler);
            } else {
                outliving += 1;
                process.abandon(now, recording, handler);
            }
        }
        outliving
    }
}

/// The gap that says why the command `program`, which is the file `executable`, never loaded the agent.
fn agent_not_loaded(program: &Path, executable: &Path) -> Gap {
    let file = File::open(executable).and_then(|file| mapping::code_file(executable, file));
    let is_static =
        file.is_ok_and(|file| Binary::parse(file.bytes()).is_ok_and(|binary| binary.is_static()));
    let cause = if is_static {
        "it is statically linked. Link it dynamically"
    } else {
        "it is set-uid or 32-bit, or it ended before its libraries were loaded. Run a 64-bit copy \
         that is not set-uid"
    };
    let text = format!(
        "The functions and GPU work of {} are not recorded, as it did not load Kymo's agent: {cause}",
        program.display()
    );
    Gap::new("agent_not_loaded", text)
}

#[cfg(test)]
mod tests {
    use kymo_linux::namespaces::PID_LIMIT;

    use super::*;
    use crate::testing::TestRun;

    /// These ids are above those of real processes.
    const ROOT: u32 = PID_LIMIT + 1;
    const CHILD: u32 = PID_LIMIT + 2;

    fn with_child(part: &mut PartWriter) -> Processes {
        let root = Process {
            pid: ROOT,
            name: "launcher-of-jobs".into(),
            rank: Some(3),
            ..Process::default()
        };
        let mut processes = Processes::new(root, None, part);
        processes.note_fork(CHILD, ROOT, 10, part);
        processes
    }

    #[test]
    fn a_fork_has_its_parents_name_and_rank_and_is_announced_once() {
        let (_run, mut part) = TestRun::create();
        let mut processes = with_child(&mut part);
        processes.note_fork(CHILD, ROOT, 11, &mut part);
        let child = &processes.get(CHILD).unwrap().record;
        assert_eq!((&*child.name, child.rank), ("launcher-of-jobs", Some(3)));
        assert_eq!((processes.count(), processes.take_changes().len()), (2, 2));
    }

    #[test]
    fn an_id_that_is_used_again_is_a_new_process() {
        let (_run, mut part) = TestRun::create();
        let mut processes = with_child(&mut part);
        processes.get_mut(CHILD).unwrap().ended_at = Some(20);
        processes.note_fork(CHILD, ROOT, 15, &mut part);
        assert_eq!(processes.count(), 2);
        processes.note_fork(CHILD, ROOT, 21, &mut part);
        assert_eq!(processes.count(), 3);
    }

    #[test]
    fn an_ended_process_stays_until_the_sampler_is_past_it() {
        let (_run, mut part) = TestRun::create();
        let mut processes = with_child(&mut part);
        processes.get_mut(CHILD).unwrap().ended_at = Some(20);
        for (sampled_until, is_known) in [(LINGER_NS, true), (2 * LINGER_NS, false)] {
            processes.sampled_until = Some(sampled_until);
            processes.flush(9 * LINGER_NS, &mut part);
            assert_eq!(processes.get(CHILD).is_some(), is_known);
        }
    }

    #[test]
    fn the_kernels_shortened_name_does_not_replace_the_whole_one() {
        let (_run, mut part) = TestRun::create();
        let mut processes = with_child(&mut part);
        processes.note_exec(CHILD, "launcher-of-job".into(), Vec::new(), 11, &mut part);
        assert_eq!(
            processes.get(CHILD).unwrap().record.name,
            "launcher-of-jobs"
        );
        processes.note_exec(CHILD, "cc".into(), Vec::new(), 12, &mut part);
        assert_eq!(processes.get(CHILD).unwrap().record.arguments, ["cc"]);
    }
}
