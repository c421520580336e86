//! [`GpuProgram`]: hands the GPU messages of one running program to its decoder, and has the CPU stacks
//! from which it launches work unwound.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use kymo_abi::gpu::launch_stack::{LaunchStack, PythonFrames, StackPiece, StackWords};
use kymo_abi::message::AgentMessage;
use kymo_devices::counting::GpuCounting;
use kymo_devices::disassembly::{CodeCopies, Disassembly};
use kymo_devices::metrics::DeviceMonitor;
use kymo_gpu::{Context, Decoder};
use kymo_store::{Device, DeviceId, Gap, Nanos, PartWriter, Stack, ThreadId, Ticks};
use rustc_hash::FxHashMap;

use super::launch_stack::ArrivingStack;
use crate::process::messages::{BadMessage, ImageState, Message, Sender};
use crate::process::threads::Threads;
use crate::recording::Recording;

/// Names a file that also gets the messages, with the pid added to its name. Such a capture lets the
/// decoder be debugged on a machine that has no GPU.
const CAPTURE_VARIABLE: &str = "KYMO_GPU_CAPTURE";

/// The user's choices that a decoder must know.
pub struct DecoderSettings<'a> {
    /// Whether kernels keep their mangled names.
    pub keeps_symbols: bool,
    pub counting: Option<&'a GpuCounting>,
}

/// What is kept for one program that has sent GPU messages.
pub struct GpuProgram {
    pub pid: u32,
    pub decoder: Decoder,
    /// Whether GPU work is recorded, and not only marked ranges.
    pub has_started: bool,
    /// How many launches have no stack, as too many were waiting to be unwound.
    pub lost_stacks: u64,
    /// How many stacks are being unwound.
    awaited_stacks: usize,
    /// The stack that each thread is sending, by the index of its ring buffer.
    arriving_stacks: FxHashMap<usize, ArrivingStack>,
    code_copies: CodeCopies,
    capture: Option<File>,
}

impl GpuProgram {
    /// The state of a program whose first GPU message has come.
    pub fn new(image: &ImageState, settings: DecoderSettings, part: &mut PartWriter) -> Self {
        let mut decoder = Decoder::new(image.id.process);
        if settings.keeps_symbols {
            decoder.keep_symbols();
        }
        if let Some(formulas) = settings.counting.and_then(GpuCounting::formulas) {
            decoder.derive(formulas);
        }
        Self {
            pid: image.pid,
            decoder,
            has_started: false,
            lost_stacks: 0,
            awaited_stacks: 0,
            arriving_stacks: FxHashMap::default(),
            code_copies: CodeCopies::default(),
            capture: create_capture(image.pid, part),
        }
    }

    /// Takes any GPU message but a notice.
    pub fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        monitor: &mut DeviceMonitor,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        let Message { id, payload, .. } = message;
        match id {
            StackPiece::ID => self.arriving_stack(sender).add_bytes(payload),
            StackWords::ID => self.arriving_stack(sender).add_words(payload)?,
            PythonFrames::ID => self.arriving_stack(sender).add_python_frames(payload),
            LaunchStack::ID => self.unwind(message, sender, recording)?,
            _ => {
                self.capture.take_if(|file| {
                    file.write_all(&kymo_gpu::capture::encode(id, payload))
                        .is_err()
                });
                self.code_copies.take(id, payload);
                let mut context = DecoderContext {
                    threads: sender.threads,
                    monitor,
                    recording,
                };
                self.decoder.message(id, payload, &mut context);
            }
        }
        Ok(())
    }

    fn arriving_stack(&mut self, sender: &Sender) -> &mut ArrivingStack {
        self.arriving_stacks.entry(sender.ring).or_default()
    }

    /// Sends the stack that a thread has just completed to the sampler's thread, which unwinds it.
    fn unwind(
        &mut self,
        message: Message,
        sender: &Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        let task = sender.task()?;
        let (LaunchStack { key }, registers) = message.decode()?;
        let key = self.decoder.stack_key(key);
        let ArrivingStack {
            bytes,
            python_frames,
        } = std::mem::take(self.arriving_stack(sender));
        let state = [registers, &bytes].concat();
        if recording
            .sampler
            .unwind_launch(message.time, task, key, state, python_frames)
        {
            self.awaited_stacks += 1;
            self.decoder.await_stack(key);
        } else {
            self.lost_stacks += 1;
        }
        Ok(())
    }

    /// Whether some launch's stack is still being unwound.
    pub fn awaits_stacks(&self) -> bool {
        self.awaited_stacks > 0
    }

    /// Takes the unwound stack of the launch with this `key`.
    pub fn take_stack(&mut self, key: u64, stack: Option<Stack>) {
        self.awaited_stacks = self.awaited_stacks.saturating_sub(1);
        self.decoder.stack(key, stack);
    }

    /// Stores all that is left of a program that ended at `end`.
    pub fn finish(self, end: u64, disassembly: &mut Disassembly, part: &mut PartWriter) {
        disassembly.add(self.decoder.finish(Nanos(end), part), self.code_copies);
    }
}

fn create_capture(pid: u32, part: &mut PartWriter) -> Option<File> {
    let mut path = std::env::var_os(CAPTURE_VARIABLE)?;
    path.push(format!(".{pid}"));
    let created = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path);
    if let Err(error) = &created {
        part.add_gap(Gap::new(
            "gpu_capture_failed",
            format!("{CAPTURE_VARIABLE}: cannot create {path:?}: {error}"),
        ));
    }
    created.ok()
}

/// The parts of the recording that a decoder uses while it takes one message.
struct DecoderContext<'a> {
    threads: &'a mut Threads,
    monitor: &'a mut DeviceMonitor,
    recording: &'a mut Recording,
}

impl Context for DecoderContext<'_> {
    fn part(&mut self) -> &mut PartWriter {
        &mut self.recording.part
    }

    fn time(&mut self, ticks: Ticks) -> Nanos {
        Nanos(self.recording.clock.time(ticks.0))
    }

    fn uses(&mut self, id: DeviceId, device: &Device) {
        self.monitor.watch(id, device);
    }

    fn thread(&mut self, tid: u32, Nanos(time): Nanos) -> ThreadId {
        let tid = self.threads.outer_id(tid);
        self.threads
            .find_or_add(tid, "", time, &mut self.recording.part)
    }
}
