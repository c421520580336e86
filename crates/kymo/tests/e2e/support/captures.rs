//! Replays records that were captured on an H100 through the recorder's decoder.

use std::collections::HashMap;
use std::io::Read;

use kymo_gpu::{Context, Decoder, capture};
use kymo_store::{Anchor, Destination, Host, PartWriter, Process, Thread, ThreadId};

use super::{Folder, Recorded, repository};

/// Stands in for the recorder, with a clock on which a tick is a nanosecond.
struct Replay {
    part: PartWriter,
    threads: HashMap<u32, ThreadId>,
}

impl Context for Replay {
    fn part(&mut self) -> &mut PartWriter {
        &mut self.part
    }

    fn time(&mut self, ticks: u64) -> u64 {
        ticks
    }

    fn thread(&mut self, tid: u32, start: u64) -> ThreadId {
        let thread = Thread { tid, start, ..Thread::default() };
        *self.threads.entry(tid).or_insert_with(|| self.part.add_thread(&thread))
    }
}

/// `change` may damage the capture first.
pub fn replay<'a>(
    folder: &'a Folder,
    name: &str,
    change: impl FnOnce(&mut Vec<u8>),
) -> Recorded<'a> {
    let file =
        std::fs::File::open(repository(&format!("crates/kymo/tests/captures/{name}.gz"))).unwrap();
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    change(&mut bytes);

    let destination = Destination::at(&folder.path("run.kymo"), true).unwrap();
    destination.commit().unwrap();
    let mut part =
        PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX).unwrap();
    let process = part.add_process(&Process { pid: 7, name: name.into(), ..Process::default() });
    let (mut decoder, mut replay) =
        (Decoder::new(process), Replay { part, threads: HashMap::new() });
    capture::decode(&bytes)
        .for_each(|(message, payload)| decoder.message(message, payload, &mut replay));
    decoder.finish(0, &mut replay.part);
    replay.part.close(Anchor::default()).unwrap();
    folder.recorded()
}
