//! Drains a ring that no process writes, so that the decoder can be fuzzed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use kymo_abi::record::{RECORD_BYTES, RingRecord};
use kymo_abi::shared::{ring_bytes, ring_offset};
use kymo_store::{Category, Ending, Nanos, PartWriter, Process};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::Options;
use crate::news::Mailbox;
use crate::rings::Image;
use crate::rings::Shared;
use crate::rings::Sink;
use crate::rings::Threads;
use crate::rings::region_names::Names;
use crate::sources::functions::Functions;
use crate::sources::functions::Modules;
use kymo_devices::metrics::Monitor;
use kymo_linux::clock::{self, Clock};

/// Stores records as those of this process, as far as they fit a ring. `make` is told the ticks of its start.
pub fn drain_records(
    mut part: PartWriter,
    make: impl FnOnce(u64) -> Vec<RingRecord>,
) -> io::Result<()> {
    let (mut clock, mailbox, pid) = (Clock::start(), Mailbox::default(), std::process::id());
    let ticks = kymo_abi::ticks();
    let mut records = make(ticks);
    records.truncate(ring_bytes(0) / RECORD_BYTES);
    let bytes = Vec::from_iter(
        records
            .iter()
            .flat_map(|it| it.0)
            .flat_map(u64::to_le_bytes),
    );

    let file = File::from(memfd_create(
        "kymo",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    file.set_len(ring_offset(1) as u64)?;
    file.write_all_at(&bytes, ring_offset(0) as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
    let shared = Shared::map(&file.into(), 1)?;
    shared.header().rings_used.store(1, Relaxed);
    shared.header().rings[0]
        .head
        .store(bytes.len() as u64, Relaxed);

    let start = clock.time(ticks);
    let process = part.add_process(&Process {
        pid,
        start: Nanos(start),
        ..Process::default()
    });
    let root = (part.name(Category::Process, "detached"), start);
    let mut sink = Sink {
        part,
        clock,
        functions: Functions::new(Modules::new(&Options::default(), Vec::new()), None),
        hints: Default::default(),
        losses: Default::default(),
        names: Names::new(mailbox.clone()),
        budget: None,
        counting: None,
        mangled_kernels: false,
        devices: Monitor::new(mailbox.devices, None),
        ended_gpus: Vec::new(),
        disassembly: Default::default(),
        settled_until: u64::MAX,
    };
    let (mut image, mut threads) = (
        Image::new(shared, process, pid, false, root),
        Threads::new(process),
    );
    image.drain(&mut threads, &mut sink);
    image.flush(&mut sink);
    image.finish(clock::now(), Ending::Returned, &mut threads, &mut sink);
    for (gpu, end) in sink.ended_gpus.drain(..) {
        gpu.finish(end, &mut sink.disassembly, &mut sink.part);
    }
    sink.losses.store(&sink.names, None, &mut sink.part);
    sink.part.close(clock::anchor())
}
