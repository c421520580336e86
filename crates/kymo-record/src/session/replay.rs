//! Stores made-up records as if a profiled process had written them into its ring buffer, so that the
//! recorder can be fuzzed. This exists only with the crate's feature `replay`, which Kymo itself lacks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use kymo_abi::record::{RECORD_BYTES, RingRecord};
use kymo_abi::shared::{ring_bytes, ring_offset};
use kymo_config::Options;
use kymo_linux::clock::{self, TscClock};
use kymo_store::{Nanos, PartWriter, Process};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::ipc::hello::{Hello, Identity, ImageMemory};
use crate::process::table::Processes;
use crate::recording::Recording;
use crate::rings::memory::RingMemory;
use crate::sources::list::Sources;
use crate::sources::source::Flush;

/// Stores the records that `make` returns, as far as they fit a ring, and closes `part`. `make` is told the
/// ticks at which the made-up process starts.
pub fn replay_records(
    part: PartWriter,
    make: impl FnOnce(u64) -> Vec<RingRecord>,
) -> io::Result<()> {
    let mut recording = Recording::new(part, TscClock::start());
    recording.settled_until = u64::MAX;
    let (pid, ticks) = (std::process::id(), kymo_abi::ticks());
    let hello = Hello {
        memory: ImageMemory::Rings(ring_holding(make(ticks))?),
        table_bytes: 0,
        was_idle: false,
        pid,
        inner_pid: None,
        parent_pid: 0,
        forked_from: None,
        ticks,
        identity: Identity {
            executable: "replay".into(),
            ..Identity::default()
        },
    };
    let mut sources = Sources::new(
        &Options {
            trigger: None,
            ..Options::default()
        },
        None,
    )?;
    let root = Process {
        pid,
        start: Nanos(recording.clock.time(ticks)),
        ..Process::default()
    };
    let mut processes = Processes::new(root, None, &mut recording.part);
    processes.accept(hello, &mut recording, &mut sources);
    processes.drain(&mut recording, &mut sources);
    processes.end_all(clock::now(), &mut recording, &mut sources);
    for source in sources.all() {
        source.flush(Flush::Complete, &processes, &mut recording);
        source.finish(&mut recording);
    }
    recording.finish();
    recording.part.close(clock::anchor())
}

fn ring_holding(mut records: Vec<RingRecord>) -> io::Result<RingMemory> {
    records.truncate(ring_bytes(0) / RECORD_BYTES);
    let bytes = Vec::from_iter(
        records
            .iter()
            .flat_map(|record| record.0)
            .flat_map(u64::to_le_bytes),
    );
    let file = File::from(memfd_create(
        "kymo",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    file.set_len(ring_offset(1) as u64)?;
    file.write_all_at(&bytes, ring_offset(0) as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
    let memory = RingMemory::map(&file.into(), 1)?;
    memory.header().rings_used.store(1, Relaxed);
    memory.header().rings[0]
        .head
        .store(bytes.len() as u64, Relaxed);
    Ok(memory)
}
