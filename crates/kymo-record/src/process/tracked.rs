//! [`TrackedProcess`]: one recorded process, from its start through its `exec`s to its end.
//!
//! Each program that it runs is an *image*. The recorder hears of an image from the *agent*, which is
//! Kymo's library in the process, so a program that does not load that has none.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kymo_linux::proc;
use kymo_store::{Category, Ending, Nanos, PartWriter, Process, ProcessId};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::sched_getaffinity;

use super::idle_image::IdleImage;
use super::image::Image;
use super::messages::{MessageHandler, MpiRank};
use super::ordered::{MainThread, RootRegion};
use super::threads::Threads;
use crate::ipc::hello::ImageMemory;
use crate::ipc::process_table::ExitCall;
use crate::recording::Recording;
use crate::rings::handler::ImageId;
use crate::rings::memory::RingMemory;

/// What the recorder knows of one process.
pub struct TrackedProcess {
    /// The process's id in the recording.
    pub id: ProcessId,
    /// What has been stored of the process.
    pub record: Process,
    /// When the name and the arguments in the record were true.
    named_at: u64,
    /// When the kernel reported the end of the process's last thread.
    pub last_thread_end: Option<u64>,
    /// What was found when the process was first seen to be gone, until its end is stored.
    found_gone: Option<FoundGone>,
    /// When the recorder stored the end of the process.
    pub ended_at: Option<u64>,
    /// Becomes readable when the process ends. Old kernels have none, nor does a process long gone.
    pidfd: Option<OwnedFd>,
    pub threads: Threads,
    /// The running image, if it has ring buffers.
    pub image: Option<Image>,
    /// The running image, if it has had nothing to record.
    idle_image: Option<IdleImage>,
    /// How many images have had ring buffers.
    image_count: u32,
    /// The size of the table of idle processes, if this process maps that.
    pub(super) table_bytes: u64,
}

/// The moment at which the recorder found a process gone.
#[derive(Clone, Copy)]
struct FoundGone {
    time: u64,
    /// What the kernel said of its end then. It may no longer say so later.
    status: Option<ExitStatus>,
}

impl TrackedProcess {
    /// Stores a new process.
    pub(super) fn new(mut record: Process, part: &mut PartWriter) -> Self {
        let pid = Pid::from_raw(record.pid as i32);
        record.cpus = sched_getaffinity(pid).ok().map(|cpus| cpus.count());
        let id = part.add_process(&record);
        Self {
            id,
            record,
            named_at: 0,
            last_thread_end: None,
            found_gone: None,
            ended_at: None,
            pidfd: pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()),
            threads: Threads::new(id),
            image: None,
            idle_image: None,
            image_count: 0,
            table_bytes: 0,
        }
    }

    /// Starts the image that `next` describes, and ends the last one there.
    pub(super) fn start_image(
        &mut self,
        next: Process,
        memory: ImageMemory,
        forked_from: Option<u32>,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        // The first image takes in the time before its agent was loaded.
        let mut start = self.record.start.0;
        if self.has_image() {
            start = next.start.0;
            self.finish_image(start, Ending::Returned, recording, handler);
        }
        let part = &mut recording.part;
        if let Some(rank) = next.rank {
            self.set_rank(rank, next.ranks, part);
        }
        self.rename(next.name, next.arguments, next.start.0, part);
        let root = RootRegion {
            name: part.name(Category::Process, &self.record.name),
            start,
        };
        let is_fork = forked_from.is_some();
        match memory {
            ImageMemory::Rings(memory) => {
                self.set_image(
                    memory,
                    MainThread {
                        root: Some(root),
                        idle_stack: None,
                        is_fork,
                    },
                );
            }
            ImageMemory::Slot(slot) => self.idle_image = Some(IdleImage::new(slot, is_fork, root)),
        }
    }

    /// Gives the idle image the rings that it has now sent.
    pub(super) fn give_rings(&mut self, memory: RingMemory, recording: &mut Recording) {
        if let Some(idle) = self.idle_image.take() {
            let main_thread = idle.into_main_thread(&mut self.threads, recording);
            self.set_image(memory, main_thread);
        }
    }

    fn set_image(&mut self, memory: RingMemory, main_thread: MainThread) {
        let id = ImageId {
            process: self.id,
            number: self.image_count,
        };
        self.image_count += 1;
        self.image = Some(Image::new(id, self.record.pid, memory, main_thread));
    }

    fn finish_image(
        &mut self,
        time: u64,
        root_ending: Ending,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        if let Some(idle) = self.idle_image.take() {
            idle.finish(time, root_ending, &mut self.threads, recording);
        }
        if let Some(image) = &mut self.image {
            image.finish(time, root_ending, &mut self.threads, recording, handler);
        }
        self.take_mpi_rank(&mut recording.part);
        self.image = None;
    }

    /// How much of the process's address space is shared with the recorder.
    pub fn shared_bytes(&self) -> u64 {
        let rings = self.image.as_ref().map_or(0, Image::shared_bytes);
        rings.saturating_add(self.table_bytes)
    }

    /// Whether the running image has had nothing to record.
    pub(super) fn is_idle(&self) -> bool {
        self.idle_image.is_some()
    }

    /// Whether an agent has told of the program that the process runs, or ran last.
    pub(super) fn has_image(&self) -> bool {
        self.image.is_some() || self.is_idle()
    }

    /// Whether an agent has told of a program that began at `time` or later.
    pub(super) fn has_image_since(&self, time: u64) -> bool {
        self.has_image() && self.named_at >= time
    }

    /// The running program's call of `exit`, once it has made that.
    pub(super) fn exit_call(&self) -> Option<ExitCall> {
        match &self.idle_image {
            Some(idle) => idle.exit_call(),
            None => self.image.as_ref()?.exit_call(),
        }
    }

    /// Takes the kernel's word of an `exec`. The agent's word is better, and comes later.
    pub(super) fn exec(
        &mut self,
        name: String,
        mut arguments: Vec<String>,
        time: u64,
        part: &mut PartWriter,
    ) {
        // Without arguments, the name is the kernel's, which is cut short.
        let says_nothing_new = arguments.is_empty() && self.record.name.starts_with(&name);
        if time <= self.named_at || says_nothing_new {
            return;
        }
        if arguments.is_empty() {
            arguments.push(name.clone());
        }
        self.rename(name, arguments, time, part);
    }

    fn rename(&mut self, name: String, arguments: Vec<String>, time: u64, part: &mut PartWriter) {
        self.named_at = time;
        if name != self.record.name || arguments != self.record.arguments {
            self.record.name = name;
            self.record.arguments = arguments;
            part.update_process(self.id, &self.record);
        }
    }

    /// The descriptor that becomes readable when the process ends, if there is one.
    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// Takes what the process has written, and returns whether more is likely to be waiting already.
    pub(super) fn drain(
        &mut self,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) -> bool {
        if let Some(idle) = &mut self.idle_image {
            idle.open_root_if_settled(&mut self.threads, recording);
        }
        let Some(image) = &mut self.image else {
            return false;
        };
        let is_busy = image.drain(&mut self.threads, recording, handler);
        self.take_mpi_rank(&mut recording.part);
        is_busy
    }

    /// Writes the regions that have been drained.
    pub(super) fn flush(&mut self, part: &mut PartWriter) {
        if let Some(idle) = &mut self.idle_image {
            idle.flush(part);
        }
        if let Some(image) = &mut self.image {
            image.flush(part);
        }
    }

    /// Stores the rank that MPI gives the process, which counts for more than its environment's.
    fn take_mpi_rank(&mut self, part: &mut PartWriter) {
        let Some(MpiRank { rank, size }) = self.image.as_ref().and_then(Image::mpi_rank) else {
            return;
        };
        // A program that starts MPI alone is its rank 0 of 1, whatever job it runs in.
        if size > 1 || self.record.rank.is_none() {
            self.set_rank(rank, Some(size), part);
        }
    }

    fn set_rank(&mut self, rank: u32, ranks: Option<u32>, part: &mut PartWriter) {
        if self.record.rank != Some(rank) || self.record.ranks != ranks {
            self.record.rank = Some(rank);
            self.record.ranks = ranks;
            part.update_process(self.id, &self.record);
        }
    }

    /// Notes that the process is gone at `now`, and returns when that was first found.
    pub(super) fn note_gone(&mut self, now: u64) -> u64 {
        let found = self.found_gone.unwrap_or_else(|| FoundGone {
            time: now,
            status: self.status_from_kernel(),
        });
        self.found_gone = Some(found);
        self.pidfd = None;
        found.time
    }

    /// Whether the process has exited without reading the clock, and the sampler has yet to say when.
    pub(super) fn lacks_end_time(&self) -> bool {
        self.last_thread_end.is_none() && self.exit_call().is_some_and(|call| call.ticks.is_none())
    }

    /// Stores the end of a process that was found ended at `now`. Its `status` is known only if it is
    /// the recorder's child.
    pub fn end(
        &mut self,
        status: Option<ExitStatus>,
        now: u64,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        let exit_call = self.exit_call();
        let found_at = self.note_gone(now);
        let from_kernel = self.found_gone.and_then(|found| found.status);
        let status = status.or_else(|| best_status(from_kernel, exit_call));
        tracing::debug!(self.record.pid, ?status, "a process has ended");
        let end = match exit_call.and_then(|call| call.ticks) {
            Some(ticks) => recording.clock.time(ticks),
            None => self.last_thread_end.unwrap_or(found_at),
        };
        self.record.exit_code = status.and_then(|status| status.code());
        self.record.signal = status.and_then(|status| status.signal());
        self.record.end = Some(Nanos(end));
        recording.part.update_process(self.id, &self.record);
        self.ended_at = Some(now);
        let root_ending = if self.record.signal.is_some() {
            Ending::Unfinished
        } else {
            Ending::Returned
        };
        self.finish_image(end, root_ending, recording, handler);
    }

    /// How a process that is not our child has ended. That shows in `/proc` until it is reaped, and from
    /// Linux 6.15 on in its pidfd afterwards.
    fn status_from_kernel(&self) -> Option<ExitStatus> {
        let zombie = proc::stat(self.record.pid).filter(|stat| stat.state == 'Z');
        let raw = zombie
            .and_then(|stat| stat.exit_code)
            .or_else(|| status_of_reaped(self.pidfd()?));
        raw.map(ExitStatus::from_raw)
    }

    /// Stops recording a process that runs on.
    pub(super) fn abandon(
        &mut self,
        now: u64,
        recording: &mut Recording,
        handler: &mut impl MessageHandler,
    ) {
        tracing::debug!(self.record.pid, "a process outlives the recording");
        if let Some(idle) = self.idle_image.take() {
            idle.finish(now, Ending::Unfinished, &mut self.threads, recording);
        }
        if let Some(image) = self.image.take() {
            image.abandon(now, &mut self.threads, recording, handler);
        }
    }
}

/// Chooses between the kernel's status and the program's own call of `exit`. A failure in the kernel's
/// word wins, as a program can be killed while it exits. A success does not, as `/proc` also shows that
/// for a process which we may not inspect.
fn best_status(from_kernel: Option<ExitStatus>, exit_call: Option<ExitCall>) -> Option<ExitStatus> {
    match (from_kernel, exit_call) {
        (Some(status), _) if !status.success() => Some(status),
        (_, Some(call)) => Some(ExitStatus::from_raw(call.code << 8)),
        (status, None) => status,
    }
}

/// The wait status of a process that its parent has reaped, from the ioctl `PIDFD_GET_INFO`.
fn status_of_reaped(pidfd: BorrowedFd) -> Option<i32> {
    const PIDFD_GET_INFO: libc::Ioctl = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    /// The kernel's `struct pidfd_info`, in its first version.
    #[derive(Default)]
    #[repr(C)]
    struct PidfdInfo {
        mask: u64,
        ids: [u32; 13],
        exit_code: i32,
    }
    let mut info = PidfdInfo {
        mask: PIDFD_INFO_EXIT,
        ..PidfdInfo::default()
    };
    // SAFETY: the request's number says that the struct has 64 bytes, as `info` does.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO, &raw mut info) };
    (result == 0 && info.mask & PIDFD_INFO_EXIT != 0).then_some(info.exit_code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_during_exit_wins_and_the_kernels_zero_does_not() {
        let exit_3 = Some(ExitCall {
            code: 3,
            ticks: None,
        });
        let (killed, zero) = (ExitStatus::from_raw(libc::SIGKILL), ExitStatus::from_raw(0));
        assert_eq!(best_status(Some(killed), exit_3), Some(killed));
        assert_eq!(best_status(Some(zero), exit_3).unwrap().code(), Some(3));
        assert_eq!(best_status(Some(zero), None), Some(zero));
    }
}
