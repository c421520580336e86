//! Hands a process's GPU messages to their decoder.

use std::fs::File;
use std::io::Write;

use kymo_abi::record::Message;
use kymo_gpu::{Context, CuptiDecoder};
use kymo_store::{PartWriter, ProcessId, ThreadId};

use super::{Sink, Threads};

/// Names a file that also gets the messages, with the pid added to its name.
const CAPTURE_VARIABLE: &str = "KYMO_GPU_CAPTURE";

pub struct Gpu {
    pub decoder: CuptiDecoder,
    capture: Option<File>,
}

impl Gpu {
    pub fn new(process: ProcessId, pid: u32, part: &mut PartWriter) -> Self {
        let capture = std::env::var_os(CAPTURE_VARIABLE).and_then(|mut path| {
            path.push(format!(".{pid}"));
            let failed =
                |error| part.gap(format!("{CAPTURE_VARIABLE}: cannot create {path:?}: {error}"));
            File::create_new(&path).map_err(failed).ok()
        });
        Self { decoder: CuptiDecoder::new(process), capture }
    }

    pub fn message(
        &mut self,
        message: Message,
        payload: &[u8],
        threads: &mut Threads,
        sink: &mut Sink,
    ) {
        self.capture
            .take_if(|file| file.write_all(&kymo_gpu::capture::encode(message, payload)).is_err());
        self.decoder.message(message, payload, &mut Borrowed { threads, sink });
    }
}

struct Borrowed<'a> {
    threads: &'a mut Threads,
    sink: &'a mut Sink,
}

impl Context for Borrowed<'_> {
    fn part(&mut self) -> &mut PartWriter {
        &mut self.sink.part
    }

    fn time(&mut self, ticks: u64) -> u64 {
        self.sink.clock.time(ticks)
    }

    fn thread(&mut self, tid: u32, time: u64) -> ThreadId {
        self.threads.find(tid, "", time, &mut self.sink.part)
    }
}
