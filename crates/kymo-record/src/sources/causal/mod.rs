//! Causal profiling. A thread of its own chooses experiments, and measures progress during each.

pub(crate) mod address_map;
pub(crate) mod planner;
pub(crate) mod points;
pub(crate) mod runner;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use crate::sources::causal::runner::Bench;
use kymo_abi::causal::ExperimentState;
use kymo_config::Experiments;
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

use crate::news::Mailbox;
use crate::sources::functions::Modules;

/// The memory that the agents share.
pub struct SharedLab {
    file: OwnedFd,
    mapping: MmapRaw,
}

impl SharedLab {
    pub fn create(wishes: &Experiments) -> io::Result<Self> {
        let file = memfd_create(
            "kymo-causal",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        ftruncate(&file, size_of::<ExperimentState>() as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let shared = Self {
            mapping: MmapRaw::map_raw(&file)?,
            file,
        };
        shared
            .lab()
            .wants_timers
            .store(wishes.wants_timers.into(), Relaxed);
        Ok(shared)
    }

    /// The path by which agents open the file.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    fn lab(&self) -> &ExperimentState {
        // SAFETY: the mapping is aligned and cannot shrink, and any bytes are valid for atomics.
        unsafe { &*self.mapping.as_ptr().cast() }
    }
}

pub struct Experimenter {
    /// Hears when the program has ended.
    end: Sender<u64>,
    thread: JoinHandle<()>,
}

impl Experimenter {
    /// `start` is the time of the program's.
    pub fn start(
        wishes: Experiments,
        shared: SharedLab,
        start: u64,
        modules: Arc<Modules>,
        mailbox: Mailbox,
    ) -> io::Result<Self> {
        let (end, ended) = mpsc::channel();
        let work = move || Bench::new(shared.lab(), wishes, start, &modules, mailbox, ended).run();
        Ok(Self {
            end,
            thread: std::thread::Builder::new()
                .name("kymo-causal".into())
                .spawn(work)?,
        })
    }

    /// Returns once all results have been posted.
    pub fn finish(self, mailbox: &Mailbox) {
        let _ = self.end.send(kymo_linux::clock::now());
        if self.thread.join().is_err() {
            mailbox
                .gap("The experiments ended early, by a fault in Kymo. Please report this".into());
        }
    }
}
