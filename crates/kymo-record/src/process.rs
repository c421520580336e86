//! One recorded process, through its `exec`s to its end.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kymo_store::{Category, Ending, Process, ProcessId};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::drain::{Image, Shared, Sink, Threads};

pub struct Tracked {
    id: ProcessId,
    record: Process,
    /// Readable once the process has ended. Old kernels have none, nor does a process long gone.
    handle: Option<OwnedFd>,
    pub threads: Threads,
    pub image: Option<Image>,
}

impl Tracked {
    pub fn new(record: Process, sink: &mut Sink) -> Self {
        let id = sink.part.add_process(&record);
        let pid = Pid::from_raw(record.pid as i32);
        let handle = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        Self { id, record, handle, threads: Threads::new(id), image: None }
    }

    /// Ends the last image, if there is one, where the one that `next` describes starts.
    pub fn start_image(&mut self, next: Process, shared: Shared, is_fork: bool, sink: &mut Sink) {
        let start = match self.image.take() {
            Some(image) => {
                image.finish(next.start, Ending::Returned, &mut self.threads, sink);
                next.start
            }
            None => self.record.start,
        };
        if (&next.name, &next.arguments) != (&self.record.name, &self.record.arguments) {
            (self.record.name, self.record.arguments) = (next.name, next.arguments);
            sink.part.update_process(self.id, &self.record);
        }
        let root = (sink.part.name(Category::Process, &self.record.name), start);
        self.image = Some(Image::new(shared, self.id, self.record.pid, is_fork, root));
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.handle.as_ref().map(AsFd::as_fd)
    }

    pub fn drain(&mut self, sink: &mut Sink) -> bool {
        self.image.as_mut().is_some_and(|image| image.drain(&mut self.threads, sink))
    }

    /// For a process without a descriptor, this is the only way to know.
    pub fn is_gone(&self) -> bool {
        // A main thread that has exited shows as a zombie while the others run on.
        self.stat_fields().is_none_or(|it| {
            it.first().is_some_and(|state| state == "Z")
                && it.get(17).is_some_and(|threads| threads == "1")
        })
    }

    /// The fields of `/proc/PID/stat` from the third, the state, on.
    fn stat_fields(&self) -> Option<Vec<String>> {
        let stat = std::fs::read(format!("/proc/{}/stat", self.record.pid)).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Some(stat.rsplit_once(')')?.1.split_whitespace().map(Into::into).collect())
    }

    /// How a process that is not our child ended. It shows in `/proc` until it is reaped, and from
    /// Linux 6.15 on its descriptor afterwards.
    fn status_from_kernel(&self) -> Option<ExitStatus> {
        const GET_INFO: libc::Ioctl = 0xc040_ff0b;
        const INFO_EXIT: u32 = 1 << 3;
        let as_zombie =
            self.stat_fields().filter(|it| it.first().is_some_and(|state| state == "Z"));
        let raw = as_zombie.and_then(|fields| fields.get(49)?.parse().ok()).or_else(|| {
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
    pub fn end(mut self, status: Option<ExitStatus>, now: u64, sink: &mut Sink) {
        let exit = self.image.as_ref().and_then(Image::exit);
        let by_agent = exit.map(|(code, _)| ExitStatus::from_raw(code << 8));
        let status =
            status.or_else(|| self.status_from_kernel().filter(|it| !it.success())).or(by_agent);
        self.record.exit_code = status.and_then(|it| it.code());
        self.record.signal = status.and_then(|it| it.signal());
        let end = exit.map_or(now, |(_, ticks)| sink.clock.time(ticks));
        let root = if self.record.signal.is_some() { Ending::Unfinished } else { Ending::Returned };
        self.record.end = Some(end);
        sink.part.update_process(self.id, &self.record);
        if let Some(image) = self.image {
            image.finish(end, root, &mut self.threads, sink);
        }
    }

    /// Stops recording a process that runs on.
    pub fn abandon(mut self, now: u64, sink: &mut Sink) {
        if let Some(image) = self.image {
            image.close();
            image.finish(now, Ending::Unfinished, &mut self.threads, sink);
        }
    }
}
