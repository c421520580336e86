//! One recorded process, through its `exec`s to its end.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kymo_store::{Category, Ending, Nanos, PartWriter, Process, ProcessId};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::sched_getaffinity;

use crate::ipc::listener::Memory;
use crate::rings::IdleImage;
use crate::rings::Image;
use crate::rings::Shared;
use crate::rings::Sink;
use crate::rings::Threads;
use crate::sources::functions::Code;
use kymo_linux::proc;

pub struct Tracked {
    pub id: ProcessId,
    pub record: Process,
    /// When the name and the arguments in the record were true.
    named_at: u64,
    /// When the sampler saw its last thread end.
    pub last_seen: Option<u64>,
    /// When it was found to have ended.
    pub ended_at: Option<u64>,
    /// Readable once the process has ended. Old kernels have none, nor does a process long gone.
    handle: Option<OwnedFd>,
    pub threads: Threads,
    pub image: Option<Image>,
    /// In the place of `image`, while the running image has not joined.
    idle: Option<IdleImage>,
    pub code: Code,
    /// The size of the process table, if the process maps that.
    pub table_bytes: u64,
}

impl Tracked {
    pub fn new(record: Process, sink: &mut Sink) -> Self {
        let pid = Pid::from_raw(record.pid as i32);
        let record = Process {
            cpus: sched_getaffinity(pid).ok().map(|it| it.count()),
            ..record
        };
        let id = sink.part.add_process(&record);
        let handle = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let (named_at, last_seen, ended_at, image, code) = Default::default();
        Self {
            id,
            record,
            named_at,
            last_seen,
            ended_at,
            handle,
            threads: Threads::new(id),
            image,
            idle: None,
            code,
            table_bytes: 0,
        }
    }

    /// Ends the last image, if there is one, where the one that `next` describes starts.
    pub fn start_image(&mut self, next: Process, memory: Memory, is_fork: bool, sink: &mut Sink) {
        let mut start = self.record.start.0;
        if self.has_image() {
            self.finish_image(next.start.0, Ending::Returned, sink);
            self.code = Default::default();
            start = next.start.0;
        }
        next.rank
            .into_iter()
            .for_each(|rank| self.set_rank(rank, next.ranks, &mut sink.part));
        self.rename(next.name, next.arguments, next.start.0, &mut sink.part);
        let (pid, name) = (
            self.record.pid,
            sink.part.name(Category::Process, &self.record.name),
        );
        let root = (name, start);
        match memory {
            Memory::Rings(shared) => {
                self.image = Some(Image::new(shared, self.id, pid, is_fork, root));
            }
            Memory::Slot(slot) => self.idle = Some(IdleImage::new(slot, pid, is_fork, root)),
        }
    }

    /// How much of its address space is shared with the recorder.
    pub fn shared_bytes(&self) -> u64 {
        self.image
            .as_ref()
            .map_or(0, Image::shared_bytes)
            .saturating_add(self.table_bytes)
    }

    pub fn is_idle(&self) -> bool {
        self.idle.is_some()
    }

    /// Gives the idle image the rings with which it has now joined.
    pub fn continue_image(&mut self, shared: Shared, sink: &mut Sink) {
        if let Some(idle) = self.idle.take() {
            self.image = Some(Image::continuing(
                idle,
                shared,
                self.id,
                &mut self.threads,
                sink,
            ));
        }
    }

    fn finish_image(&mut self, time: u64, root: Ending, sink: &mut Sink) {
        if let Some(idle) = self.idle.take() {
            idle.finish(time, root, &mut self.threads, sink);
        }
        if let Some(image) = &mut self.image {
            image.finish(time, root, &mut self.threads, sink);
        }
        self.take_mpi_rank(&mut sink.part);
        self.image = None;
    }

    /// Whether an agent has told of the program that the process runs, or ran last.
    pub fn has_image(&self) -> bool {
        self.image.is_some() || self.is_idle()
    }

    pub fn has_joined_since(&self, time: u64) -> bool {
        self.has_image() && self.named_at >= time
    }

    /// The status and the ticks of the image's call to `exit`.
    pub fn exit(&self) -> Option<(i32, u64)> {
        match &self.idle {
            Some(idle) => idle.slot.exit(),
            None => self.image.as_ref()?.exit(),
        }
    }

    /// An `exec` as the sampler saw it. The agent's word is better, and comes later.
    pub fn exec(&mut self, name: String, arguments: Vec<String>, time: u64, part: &mut PartWriter) {
        // Without arguments, the name is the kernel's, which is cut short.
        let is_news = !arguments.is_empty() || !self.record.name.starts_with(&name);
        if time > self.named_at && is_news {
            let arguments = if arguments.is_empty() {
                vec![name.clone()]
            } else {
                arguments
            };
            self.rename(name, arguments, time, part);
        }
    }

    fn rename(&mut self, name: String, arguments: Vec<String>, time: u64, part: &mut PartWriter) {
        self.named_at = time;
        if (&name, &arguments) != (&self.record.name, &self.record.arguments) {
            (self.record.name, self.record.arguments) = (name, arguments);
            part.update_process(self.id, &self.record);
        }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.handle.as_ref().map(AsFd::as_fd)
    }

    pub fn drain(&mut self, sink: &mut Sink) -> bool {
        if let Some(idle) = &mut self.idle {
            idle.drain(&mut self.threads, sink);
        }
        let is_busy = self
            .image
            .as_mut()
            .is_some_and(|image| image.drain(&mut self.threads, sink));
        self.take_mpi_rank(&mut sink.part);
        is_busy
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        if let Some(idle) = &mut self.idle {
            idle.flush(sink);
        }
        if let Some(image) = &mut self.image {
            image.flush(sink);
        }
    }

    /// MPI's word counts for more than the environment's.
    fn take_mpi_rank(&mut self, part: &mut PartWriter) {
        // A program that starts MPI alone is its rank 0 of 1, whatever job it runs in.
        let place = self
            .image
            .as_ref()
            .and_then(Image::mpi_place)
            .filter(|[_, size]| *size > 1 || self.record.rank.is_none());
        place
            .into_iter()
            .for_each(|[rank, size]| self.set_rank(rank, Some(size), part));
    }

    fn set_rank(&mut self, rank: u32, ranks: Option<u32>, part: &mut PartWriter) {
        if (self.record.rank, self.record.ranks) != (Some(rank), ranks) {
            (self.record.rank, self.record.ranks) = (Some(rank), ranks);
            part.update_process(self.id, &self.record);
        }
    }

    /// How a process that is not our child ended. It shows in `/proc` until it is reaped, and from
    /// Linux 6.15 on its descriptor afterwards.
    fn status_from_kernel(&self) -> Option<ExitStatus> {
        const GET_INFO: libc::Ioctl = 0xc040_ff0b;
        const INFO_EXIT: u32 = 1 << 3;
        let as_zombie = proc::stat(self.record.pid).filter(|stat| stat.state == 'Z');
        let raw = as_zombie.and_then(|stat| stat.exit_code).or_else(|| {
            let mut info = [0u32; 16];
            info[0] = INFO_EXIT;
            // SAFETY: the request names a struct of 64 bytes: a mask first, the status last.
            let result =
                unsafe { libc::ioctl(self.handle.as_ref()?.as_raw_fd(), GET_INFO, &mut info) };
            (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
        });
        raw.map(ExitStatus::from_raw)
    }

    /// Stores the end of a process that was found ended at `now`.
    pub fn end(&mut self, status: Option<ExitStatus>, now: u64, sink: &mut Sink) {
        let exit = self.exit();
        let by_agent = exit.map(|(code, _)| ExitStatus::from_raw(code << 8));
        let status = status
            .or_else(|| {
                self.status_from_kernel()
                    .filter(|it| !it.success() || by_agent.is_none())
            })
            .or(by_agent);
        self.record.exit_code = status.and_then(|it| it.code());
        self.record.signal = status.and_then(|it| it.signal());
        (self.ended_at, self.handle) = (Some(now), None);
        let end = exit.map_or(self.last_seen.unwrap_or(now), |(_, ticks)| {
            sink.clock.time(ticks)
        });
        let root = if self.record.signal.is_some() {
            Ending::Unfinished
        } else {
            Ending::Returned
        };
        self.record.end = Some(Nanos(end));
        sink.part.update_process(self.id, &self.record);
        self.finish_image(end, root, sink);
    }

    /// Stops recording a process that runs on.
    pub fn abandon(&mut self, now: u64, sink: &mut Sink) {
        if let Some(idle) = self.idle.take() {
            idle.finish(now, Ending::Unfinished, &mut self.threads, sink);
        }
        if let Some(image) = self.image.take() {
            image.abandon(now, &mut self.threads, sink);
        }
    }
}
