//! Replays records that were captured on an H100 through the recorder's decoder.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;

use kymo_devices::disassembly::{CodeCopies, Disassembly};
use kymo_gpu::{Context, Decoder, Definitions, Formulas, capture};
use kymo_store::{Anchor, Destination, Host, Nanos, PartWriter, Process, Thread, ThreadId, Ticks};

use super::{Folder, Recorded, repository, tool};

/// The recorder's period.
const FLUSH_NANOS: u64 = 100_000_000;

/// What a capture does not say itself.
#[derive(Clone, Copy)]
pub struct Capture<'a> {
    pub name: &'a str,
    /// As they were given to `--gpu-counters` or `--device-counters`.
    pub counters: &'a [&'a str],
    pub ticks_per_micro: u64,
}

/// Stands in for the recorder.
struct Replay {
    ticks_per_micro: u64,
    latest: u64,
    part: PartWriter,
    threads: HashMap<u32, ThreadId>,
}

impl Context for Replay {
    fn part(&mut self) -> &mut PartWriter {
        &mut self.part
    }

    fn time(&mut self, Ticks(ticks): Ticks) -> Nanos {
        let time = (u128::from(ticks) * 1000 / u128::from(self.ticks_per_micro)) as u64;
        self.latest = self.latest.max(time);
        Nanos(time)
    }

    fn thread(&mut self, tid: u32, start: Nanos) -> ThreadId {
        let thread = Thread {
            tid,
            start,
            ..Thread::default()
        };
        *self
            .threads
            .entry(tid)
            .or_insert_with(|| self.part.add_thread(&thread))
    }
}

pub fn captured(name: &str) -> Vec<u8> {
    let (path, mut bytes) = (
        repository(&format!("crates/kymo/tests/captures/{name}.gz")),
        Vec::new(),
    );
    flate2::read::GzDecoder::new(File::open(path).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

/// With a clock on which a tick is a nanosecond. `change` may damage the capture first.
pub fn replay<'a>(
    folder: &'a Folder,
    name: &str,
    change: impl FnOnce(&mut Vec<u8>),
) -> Recorded<'a> {
    Capture {
        name,
        counters: &[],
        ticks_per_micro: 1000,
    }
    .replay_changed(folder, change)
}

impl<'a> Capture<'a> {
    /// One whose durations are true, as its clock's rate is known.
    pub fn timed(name: &'a str, counters: &'a [&'a str]) -> Self {
        Self {
            name,
            counters,
            ticks_per_micro: 2000,
        }
    }

    pub fn replay(self, folder: &Folder) -> Recorded<'_> {
        self.replay_changed(folder, |_| ())
    }

    fn replay_changed(self, folder: &Folder, change: impl FnOnce(&mut Vec<u8>)) -> Recorded<'_> {
        let Self {
            name,
            counters,
            ticks_per_micro,
        } = self;
        let mut bytes = captured(name);
        change(&mut bytes);

        let destination = Destination::at(&folder.path("run.kymo"), true).unwrap();
        destination.commit().unwrap();
        let mut part =
            PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
        let process = Process {
            pid: 7,
            name: name.into(),
            ..Process::default()
        };
        let (mut decoder, mut copies) = (
            Decoder::new(part.add_process(&process)),
            CodeCopies::default(),
        );
        if !counters.is_empty() {
            let names = Vec::from_iter(counters.iter().map(|it| it.to_string()));
            let formulas = Formulas::new(
                &names,
                &Definitions::shipped().unwrap(),
                &["GH100", "nvidia"],
            );
            decoder.derive(formulas.unwrap().into());
        }
        let mut replay = Replay {
            ticks_per_micro,
            latest: 0,
            part,
            threads: HashMap::new(),
        };
        let mut flushed = 0;
        for (message, payload) in capture::decode(&bytes) {
            copies.take(message, payload);
            decoder.message(message, payload, &mut replay);
            if replay.latest > flushed + FLUSH_NANOS {
                flushed = replay.latest;
                decoder.flush(&mut replay.part);
            }
        }
        let mut disassembly = Disassembly::default();
        disassembly.add(decoder.finish(Nanos(0), &mut replay.part), copies);
        disassembly.store(Some(tool("cuda13/bin/nvdisasm").into()), &mut replay.part);
        replay.part.close(Anchor::default()).unwrap();
        folder.recorded()
    }
}
