//! Hands a process's GPU messages to their decoder.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use kymo_abi::gpu::{cupti_messages::CuptiStart, hardware::CuptiService, rocm_items::RocmItems};
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_store::{Nanos, Ticks};
use kymo_gpu::{Context, Decoder};
use kymo_store::{Device, DeviceId, PartWriter, ProcessId, Stack, ThreadId};

use crate::rings::Sink;
use crate::rings::Threads;
use kymo_devices::disassembly::{Copies, Disassembly};
use kymo_linux::proc::Task;

/// Names a file that also gets the messages, with the pid added to its name.
const CAPTURE_VARIABLE: &str = "KYMO_GPU_CAPTURE";

pub struct Gpu {
    pub decoder: Decoder,
    copies: Copies,
    capture: Option<File>,
    pub pid: u32,
    /// Whether GPU work is recorded, and not only markers.
    pub has_started: bool,
    /// How many stacks the sampler has yet to unwind.
    pub awaited: usize,
}

impl Gpu {
    pub fn new(
        process: ProcessId,
        pid: u32,
        Sink {
            part,
            counting,
            mangled_kernels,
            ..
        }: &mut Sink,
    ) -> Self {
        let mut decoder = Decoder::new(process);
        if *mangled_kernels {
            decoder.keep_symbols();
        }
        counting
            .iter()
            .filter_map(|it| it.formulas())
            .for_each(|it| decoder.derive(it));
        let capture = std::env::var_os(CAPTURE_VARIABLE).and_then(|mut path| {
            path.push(format!(".{pid}"));
            let failed = |error| {
                part.gap(format!(
                    "{CAPTURE_VARIABLE}: cannot create {path:?}: {error}"
                ))
            };
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)
                .map_err(failed)
                .ok()
        });
        Self {
            decoder,
            copies: Copies::default(),
            capture,
            pid,
            has_started: false,
            awaited: 0,
        }
    }

    /// Has the stack of a launch unwound. `state` holds the registers and then the stack, and any Python frames.
    pub fn unwind(
        &mut self,
        task: Task,
        key: u64,
        state: (Vec<u8>, Vec<kymo_abi::python::Activation>),
        time: u64,
        sink: &mut Sink,
    ) {
        let key = self.decoder.stack_key(key);
        if sink.hints.unwind_launch(time, task, key, state) {
            self.awaited += 1;
            self.decoder.await_stack(key);
        } else {
            sink.losses.lost_launch_stacks += 1;
        }
    }

    pub fn take_stack(&mut self, key: u64, stack: Option<Stack>) {
        self.awaited = self.awaited.saturating_sub(1);
        self.decoder.stack(key, stack);
    }

    /// The process ended at `time`.
    pub fn finish(self, time: u64, disassembly: &mut Disassembly, part: &mut PartWriter) {
        disassembly.add(self.decoder.finish(Nanos(time), part), self.copies);
    }

    pub fn message(
        &mut self,
        message: MessageId,
        payload: &[u8],
        threads: &mut Threads,
        sink: &mut Sink,
    ) {
        self.capture.take_if(|file| {
            file.write_all(&kymo_gpu::capture::encode(message, payload))
                .is_err()
        });
        self.has_started |= matches!(message, CuptiStart::ID | RocmItems::ID);
        sink.losses.is_counting_served |= matches!(message, CuptiService::ID | RocmItems::ID);
        self.copies.take(message, payload);
        self.decoder
            .message(message, payload, &mut Borrowed { threads, sink });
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

    fn time(&mut self, ticks: Ticks) -> Nanos { Nanos(self.sink.clock.time(ticks.0))
    }

    fn uses(&mut self, id: DeviceId, device: &Device) {
        self.sink.devices.watch(id, device);
    }

    fn thread(&mut self, tid: u32, Nanos(time): Nanos) -> ThreadId {
        let tid = self.threads.outer_id(tid);
        self.threads.find(tid, "", time, &mut self.sink.part)
    }
}
