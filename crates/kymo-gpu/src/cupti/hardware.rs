//! Counters and PC samples from CUPTI.

use std::collections::BTreeMap;

use kymo_abi::record::Message;
use kymo_abi::rocprofiler::{MAX_COUNTERS, Service};
use kymo_store::*;
use rustc_hash::FxHashMap;

use super::Cupti;
use crate::counts::summed;
use crate::events::Events;
use crate::{Context, MAX_INSTRUCTIONS, SampledCode};

const CATEGORY: &str = "cuda_counter_collection";
const STALL_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";
/// A warp's state when its instruction is issued.
const ISSUED: &str = "selected";
/// These repeat some of the samples: those at which no other warp issued either.
const REPEATED_SUFFIX: &str = "_not_issued";
const NOT_IMPLEMENTED: u64 = 11;
const UNKNOWN_NAME: u64 = 17;
const NOT_SUPPORTED: u64 = 27;
const VIRTUALISED: [u64; 2] = [33, 36];
const FORBIDDEN: u64 = 35;

#[derive(Default)]
pub struct Hardware {
    pub service: Option<Service>,
    reasons: FxHashMap<u64, String>,
    /// By binary: its size, and the device on which it was first sampled.
    binaries: FxHashMap<u64, (u64, Option<DeviceId>)>,
    /// By binary, function's symbol and offset.
    instructions: BTreeMap<(u64, String, u64), (InstructionId, Instruction)>,
}

fn refusal(service: Option<Service>, status: u64, words: &str) -> String {
    let what = match service {
        Some(Service::DispatchCounting) => "The counters of some kernels are not recorded",
        Some(Service::DeviceCounting) => "The counters of some GPUs are not recorded",
        _ => "Some GPUs are not sampled",
    };
    let remedy = match (service, status) {
        (_, FORBIDDEN) => {
            "Run with CAP_PERFMON or CAP_SYS_ADMIN, or have the nvidia module loaded with NVreg_RestrictProfilingToAdminUsers=0"
        }
        (_, NOT_IMPLEMENTED) => "Counters need the libcupti and the driver of CUDA 12.6 or later",
        (_, UNKNOWN_NAME) => "Choose counters from `kymo list counters`",
        (Some(Service::DeviceCounting), NOT_SUPPORTED) => {
            "They must fit one pass. Choose fewer, or use --gpu-counters"
        }
        (Some(Service::PcSampling), NOT_SUPPORTED) => {
            "NVIDIA's GPUs have only --pc-sampling=stochastic, and not under MIG or MPS"
        }
        _ if VIRTUALISED.contains(&status) => "Have profiling enabled for this virtual GPU",
        _ => {
            "Only one process at a time can use a GPU's counters. End other profilers, run `dcgmi profile --pause`, and give each rank its own GPU"
        }
    };
    format!("{what}: CUPTI answered with error {status} ({words}). {remedy}")
}

/// Whether its values in two spans of time add up: `.sum` does, and `.sum.per_second` does not.
fn adds_up(counter: &str) -> bool {
    [".sum", ".avg"].iter().any(|it| counter.ends_with(it))
}

impl Cupti {
    /// `None` if it makes no sense.
    pub(super) fn decode_hardware(
        &mut self,
        message: Message,
        payload: &[u8],
        events: &mut Events,
        context: &mut impl Context,
    ) -> Option<()> {
        let words = Vec::from_iter(
            payload
                .as_chunks()
                .0
                .iter()
                .map(|it| u64::from_le_bytes(*it)),
        );
        let text = String::from_utf8_lossy(payload.get(8..).unwrap_or_default());
        let reals = |words: &[u64]| summed(words.iter().map(|it| f64::from_bits(*it)));
        match (message, &words[..]) {
            (Message::CuptiService, &[service, ..]) => {
                let (service, counts) = (Service::from_wire(service as u32)?, &mut events.counts);
                self.hardware.service = Some(service);
                counts.names = text.split(',').take(MAX_COUNTERS).map(Into::into).collect();
                counts.levels = (0..)
                    .zip(&counts.names)
                    .map(|(bit, it)| u64::from(!adds_up(it)) << bit)
                    .sum();
                counts.estimator = (service == Service::DeviceCounting).then(Default::default);
            }
            (Message::CuptiRefusal, &[status, ..]) => {
                context
                    .part()
                    .gap(refusal(self.hardware.service, status, &text))
            }
            (Message::CuptiUnknownCounter, _) => context.part().gap(format!(
                "A GPU has no counter {}, which is left out. See `kymo list counters`",
                String::from_utf8_lossy(payload)
            )),
            (Message::CuptiCounting, &[id]) => events.counts.expect(id, context.part()),
            (Message::CuptiCounts, &[id, ticks, ref values @ .., duration]) => {
                let (end, duration) = (context.time(ticks), f64::from_bits(duration));
                let times = duration
                    .is_finite()
                    .then(|| [end.saturating_sub(duration as u64), end]);
                events.counts.take(id, reals(values), times, context.part());
            }
            (Message::CuptiReadings, &[ordinal, ref spans @ ..]) => {
                let device = self.device(ordinal as u32, context);
                events
                    .counts
                    .describe(device, self.described.get(&(ordinal as u32)));
                for span in spans.chunks_exact(2 + events.counts.names.len()) {
                    let times = [span[0], span[1]].map(|it| context.time(it));
                    events.counts.add_span(
                        device,
                        times,
                        reals(&span[2..]),
                        CATEGORY,
                        context.part(),
                    );
                }
            }
            (Message::CuptiStallReason, &[number, ..]) => {
                let reason = text
                    .strip_prefix(STALL_PREFIX)
                    .filter(|it| !it.ends_with(REPEATED_SUFFIX));
                self.hardware
                    .reasons
                    .extend(reason.map(|it| (number, it.into())));
            }
            (Message::CuptiCode, &[id, bytes]) => {
                _ = self.hardware.binaries.entry(id).or_insert((bytes, None))
            }
            (Message::CuptiPcSamples, &[ordinal, ticks, dropped, invalid, ref places @ ..]) => {
                let (device, time) = (self.device(ordinal as u32, context), context.time(ticks));
                let part = context.part();
                part.lose_pc_samples(events.process, PcLosses { invalid, dropped });
                places
                    .as_chunks()
                    .0
                    .iter()
                    .for_each(|it| _ = self.pc_samples(*it, (device, time), events, part));
            }
            _ => return None,
        }
        Some(())
    }

    fn pc_samples(
        &mut self,
        [binary, function, offset, both]: [u64; 4],
        (device, time): (DeviceId, u64),
        events: &mut Events,
        part: &mut PartWriter,
    ) -> Option<()> {
        let Hardware {
            reasons,
            binaries,
            instructions,
            ..
        } = &mut self.hardware;
        let (reason, count) = (reasons.get(&(both >> 32))?, both as u32);
        if let Some((bytes, first @ None)) = binaries.get_mut(&binary) {
            part.code_object(
                events.process,
                binary,
                code_object(binary, *bytes, *first.insert(device)),
            );
        }
        let symbol = self
            .strings
            .get(&function)
            .map(|it| it.0.clone())
            .unwrap_or_default();
        let place = Some((binary, symbol, offset))
            .filter(|it| instructions.len() < MAX_INSTRUCTIONS || instructions.contains_key(it));
        let (instruction, _) = *instructions
            .entry(place.unwrap_or_default())
            .or_insert_with_key(|it| {
                let (code_object, function, offset) = (it.0, kymo_symbols::demangle(&it.1), it.2);
                let instruction = Instruction {
                    code_object,
                    offset,
                    function,
                    ..Instruction::default()
                };
                (part.add_instruction(instruction.clone()), instruction)
            });
        let [kind, stall] = ["NONE", reason].map(|it| part.name(Category::Symbol, it));
        let issue = Some(Issue {
            is_issued: reason == ISSUED,
            kind,
            stall,
            ..Issue::default()
        });
        let sample = PcSample {
            time: Nanos(time),
            count,
            instruction,
            issue,
            ..PcSample::default()
        };
        (count > 0).then(|| events.samples.push(&sample, part))
    }
}

fn code_object(id: u64, load_size: u64, device: DeviceId) -> CodeObject {
    CodeObject {
        device,
        uri: format!("memory://cubin-{id:x}"),
        load_size,
        ..CodeObject::default()
    }
}

impl Hardware {
    pub fn finish(self) -> Vec<SampledCode> {
        let mut all = BTreeMap::new();
        for ((id, symbol, _), instruction) in self.instructions {
            let Some((bytes, Some(device))) = self.binaries.get(&id) else {
                continue;
            };
            let code = all.entry(id).or_insert_with(|| SampledCode {
                id,
                object: code_object(id, *bytes, *device),
                instructions: Vec::new(),
                symbols: Vec::new(),
            });
            code.instructions.push(instruction);
            code.symbols.push(symbol);
        }
        all.into_values().collect()
    }
}
