//! Stores GPU work, the calls and marked ranges that launch it, and the GPUs' metrics such as power.
//!
//! `kymo-gpu` decodes the vendors' records, and `kymo-devices` polls the metrics. This source gives each
//! program a decoder, and connects those to the recording.

mod gaps;
mod launch_stack;
mod program;

use kymo_abi::config::AgentConfig;
use kymo_abi::gpu::cupti_messages::CuptiStart;
use kymo_abi::gpu::hardware::CuptiService;
use kymo_abi::gpu::rocm_items::RocmItems;
use kymo_abi::gpu::{self, GpuNotice};
use kymo_abi::handshake::{KernelAnswer, KernelQuery, Step};
use kymo_abi::message::{AgentMessage, NoticeKind};
use kymo_config::Options;
use kymo_devices::counting::GpuCounting;
use kymo_devices::disassembly::Disassembly;
use kymo_devices::metrics::{DeviceEvent, DeviceMonitor, DeviceQueue};
use kymo_linux::proc;
use kymo_store::Owner;
use rustc_hash::FxHashMap;

use super::source::{Flush, Losses, Source, Start};
use crate::ipc::frames;
use crate::ipc::listener::AgentRequest;
use crate::process::messages::{BadMessage, Message, Sender};
use crate::process::table::Processes;
use crate::process::target::CommandExit;
use crate::recording::counted_gap::add_counted_gap;
use crate::recording::{Recording, UnwoundLaunch};
use crate::rings::handler::ImageId;
use program::{DecoderSettings, GpuProgram};

/// The source of GPU work.
pub struct GpuSource {
    choices: Choices,
    running: FxHashMap<ImageId, GpuProgram>,
    /// The programs that have ended, and may still wait for the stacks of their launches.
    ended: Vec<EndedProgram>,
    monitor: DeviceMonitor,
    queue: DeviceQueue,
    fetched: Vec<DeviceEvent>,
    /// The GPU code whose sampled instructions get their texts at the end.
    disassembly: Disassembly,
    dropped_by_cupti: u64,
    /// How many launches had no room in the queue for unwinding, in the programs that have ended.
    lost_launch_stacks: u64,
    /// Whether a process has used a GPU that can count what was asked for.
    is_counting_served: bool,
}

/// What the user has asked for.
struct Choices {
    all_calls: bool,
    launch_stacks: bool,
    torch_operators: bool,
    mangled_kernels: bool,
    counting: Option<GpuCounting>,
    /// Whether this is a causal run, in which the GPU's hardware counters are not read.
    is_causal: bool,
}

struct EndedProgram {
    program: GpuProgram,
    end: u64,
}

impl GpuSource {
    /// A source that has seen no GPU.
    pub fn new(options: &Options) -> Self {
        let queue = DeviceQueue::default();
        Self {
            choices: Choices {
                all_calls: options.all_gpu_calls,
                launch_stacks: options.launch_stacks,
                torch_operators: options.torch,
                mangled_kernels: options.mangled_kernels,
                counting: options.gpu_counting.clone(),
                is_causal: options.experiments.is_some(),
            },
            running: FxHashMap::default(),
            ended: Vec::new(),
            monitor: DeviceMonitor::new(queue.clone(), options.job.map(|job| job.id)),
            queue,
            fetched: Vec::new(),
            disassembly: Disassembly::default(),
            dropped_by_cupti: 0,
            lost_launch_stacks: 0,
            is_counting_served: false,
        }
    }

    /// Whether a running program records GPU work, and not only marked ranges.
    pub fn is_in_use(&self) -> bool {
        self.running.values().any(|program| program.has_started)
    }

    /// Gives the stack of a launch to the program that has asked for it.
    fn take_stack(&mut self, UnwoundLaunch { pid, key, stack }: UnwoundLaunch) {
        // Answers come in order, so those for a process's earlier programs come first.
        let ended = self.ended.iter_mut().map(|ended| &mut ended.program);
        let waiting = ended.filter(|program| program.awaits_stacks());
        if let Some(program) = waiting
            .chain(self.running.values_mut())
            .find(|program| program.pid == pid)
        {
            program.take_stack(key, stack);
        }
    }
}

impl Source for GpuSource {
    fn configure_agent(&self, config: &mut AgentConfig<String>) {
        config.all_gpu_calls = self.choices.all_calls;
        config.launch_stacks = self.choices.launch_stacks;
        config.torch = self.choices.torch_operators;
        if let Some(counting) = &self.choices.counting
            && !self.choices.is_causal
        {
            counting.configure(config);
        }
    }

    fn start(&mut self, start: &Start, recording: &mut Recording) {
        if start.is_attached && has_gpu_context(start.pid) {
            recording.part.add_gap(gaps::attached_too_late());
        }
        // A launched program has inherited the recorder's environment.
        let owner = if start.is_attached {
            start.pid
        } else {
            std::process::id()
        };
        self.monitor
            .watch_amd(|name| proc::variable(owner, name), &mut recording.part);
    }

    /// Answers whether a kernel's hardware counters are to be read.
    fn take_request(&mut self, request: AgentRequest, _: &mut Recording) -> Option<AgentRequest> {
        if request.step != Step::Kernel {
            return Some(request);
        }
        let (_, symbol) = frames::receive::<KernelQuery>(&request.socket).ok()?;
        let kernels = self
            .choices
            .counting
            .as_ref()
            .and_then(GpuCounting::kernels);
        let is_counted =
            kernels.is_some_and(|kernels| kernels.includes(&String::from_utf8_lossy(&symbol)));
        // A process that gets no answer says so itself.
        let _ = frames::send(
            &request.socket,
            &KernelAnswer {
                is_counted: is_counted.into(),
            },
            &[],
            None,
        );
        None
    }

    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage> {
        if message.id.source() != gpu::SOURCE {
            return Err(BadMessage::UnknownId);
        }
        let program = self.running.entry(sender.image.id).or_insert_with(|| {
            let settings = DecoderSettings {
                keeps_symbols: self.choices.mangled_kernels,
                counting: self.choices.counting.as_ref(),
            };
            GpuProgram::new(sender.image, settings, &mut recording.part)
        });
        if message.id != GpuNotice::ID {
            program.has_started |= matches!(message.id, CuptiStart::ID | RocmItems::ID);
            self.is_counting_served |= matches!(message.id, CuptiService::ID | RocmItems::ID);
            return program.message(message, sender, &mut self.monitor, recording);
        }
        match message.notice()? {
            (GpuNotice::CuptiDropped, count) => {
                self.dropped_by_cupti = self.dropped_by_cupti.saturating_add(count)
            }
            (GpuNotice::NoUnifiedMemory, status) => program.decoder.refuse_unified_memory(status),
            (notice, number) => {
                if let Some(gap) = gaps::of_notice(notice, number) {
                    recording.part.add_gap(gap);
                }
            }
        }
        Ok(())
    }

    fn fetch_events(&mut self) {
        self.fetched = self.queue.take_all();
    }

    fn store_events(&mut self, _: &mut Processes, recording: &mut Recording) {
        for launch in recording.unwound_launches.drain(..) {
            self.take_stack(launch);
        }
        for event in self.fetched.drain(..) {
            match event {
                DeviceEvent::Reading {
                    counter,
                    device,
                    time,
                    value,
                } => recording.add_reading(&counter, Owner::Device(device), time.0, value),
                DeviceEvent::Gap(gap) => recording.part.add_gap(gap),
            }
        }
    }

    fn flush(&mut self, _: Flush, _: &Processes, recording: &mut Recording) {
        for program in self.running.values_mut() {
            program.decoder.flush(&mut recording.part);
        }
        let can_get_stacks = recording.sampler.has_sampler();
        let is_done = |ended: &mut EndedProgram| !can_get_stacks || !ended.program.awaits_stacks();
        for EndedProgram { program, end } in self.ended.extract_if(.., is_done) {
            self.lost_launch_stacks += program.lost_stacks;
            program.finish(end, &mut self.disassembly, &mut recording.part);
        }
    }

    fn losses(&self) -> Losses {
        Losses {
            events: self.dropped_by_cupti,
            ..Losses::default()
        }
    }

    fn image_ended(&mut self, image: ImageId, end: u64, _: &mut Recording) {
        if let Some(program) = self.running.remove(&image) {
            self.ended.push(EndedProgram { program, end });
        }
    }

    fn stop(&mut self, _: Option<CommandExit>, _: &mut Recording) {
        self.monitor.finish();
    }

    fn finish(&mut self, recording: &mut Recording) {
        let part = &mut recording.part;
        std::mem::take(&mut self.disassembly).store(None, part);
        add_counted_gap(
            part,
            "cupti_dropped_records",
            self.dropped_by_cupti,
            "GPU records were dropped by CUPTI, for lack of memory. Free some, or record a shorter \
             window",
        );
        add_counted_gap(
            part,
            "lost_launch_stacks",
            self.lost_launch_stacks,
            "GPU launches have no stack, as the recorder did not keep up. Leave it a free CPU",
        );
        if let Some(counting) = &self.choices.counting
            && let Some(gap) = counting.gap(self.is_counting_served)
        {
            part.add_gap(gap);
        }
    }
}

/// Whether a process has begun to use a GPU. A context on either vendor's maps its driver's device.
fn has_gpu_context(pid: u32) -> bool {
    let maps = proc::text(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.contains("/dev/nvidia-uvm") || maps.contains("/dev/kfd")
}
