//! Decodes the hardware counters that CUPTI, NVIDIA's profiling library, has read for single kernels or
//! for whole devices, and explains why it refuses to. PC samples are passed on to their own module.

use kymo_abi::gpu::hardware::{
    CuptiCode, CuptiCounting, CuptiCounts, CuptiPcSamples, CuptiReadings, CuptiRefusal,
    CuptiService, CuptiStallReason, CuptiUnknownCounter, MAX_COUNTERS, ReadingSpan, Service,
};
use kymo_abi::message::{AgentMessage, MessageId, items};
use kymo_store::{Gap, Nanos, PcLosses, Ticks};

use super::devices::CudaDevices;
use super::pc_samples::PcSampleDecoder;
use super::strings::StringTable;
use crate::context::Context;
use crate::counts::collector::CountCollector;
use crate::counts::inputs::{LevelSet, read_sums};
use crate::derived::value::CounterValue;
use crate::events::ProcessEvents;
use crate::payload::{self, Malformed};
use crate::sampled_code::SampledCode;
use crate::time_span::TimeSpan;

/// The category of a device's counters in exports.
const CATEGORY: &str = "cuda_counter_collection";

// Values of `CUptiResult`.
const NOT_IMPLEMENTED: u64 = 11;
const UNKNOWN_NAME: u64 = 17;
const NOT_SUPPORTED: u64 = 27;
const VIRTUAL_DEVICE_UNSUPPORTED: u64 = 33;
const FORBIDDEN: u64 = 35;
const VIRTUAL_DEVICE_FORBIDDEN: u64 = 36;

/// The state of one process's counters or PC samples.
#[derive(Default)]
pub struct HardwareDecoder {
    /// What CUPTI has been asked to measure.
    service: Option<Service>,
    pc_samples: PcSampleDecoder,
}

impl HardwareDecoder {
    /// Whether single kernels are being counted.
    pub fn counts_kernels(&self) -> bool {
        self.service == Some(Service::DispatchCounting)
    }

    /// Decodes one of the messages in [`kymo_abi::gpu::hardware`]. Any other is malformed.
    pub fn decode(
        &mut self,
        id: MessageId,
        payload: &[u8],
        devices: &mut CudaDevices,
        strings: &StringTable,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        match id {
            CuptiService::ID => {
                let (CuptiService { service }, names) = payload::split(payload)?;
                let service = Service::from_wire(service as u32).ok_or(Malformed)?;
                self.service = Some(service);
                choose_counters(service, &payload::text(names), &mut events.counts);
            }
            CuptiRefusal::ID => {
                let (CuptiRefusal { status }, words) = payload::split(payload)?;
                let text = explain_refusal(self.service, status, &payload::text(words));
                context
                    .part()
                    .add_gap(Gap::new("cupti_service_refused", text));
            }
            CuptiUnknownCounter::ID => {
                let name = payload::text(payload);
                let text = format!(
                    "A GPU has no counter {name}, which is left out. See `kymo list counters`"
                );
                context
                    .part()
                    .add_gap(Gap::new("gpu_counter_unknown", text));
            }
            CuptiCounting::ID => {
                let CuptiCounting { correlation } = payload::read(payload)?;
                events.counts.expect(correlation, context.part());
            }
            CuptiCounts::ID => {
                add_kernel_counts(payload::read(payload)?, &mut events.counts, context)
            }
            CuptiReadings::ID => add_readings(payload, devices, &mut events.counts, context)?,
            CuptiStallReason::ID => {
                let (CuptiStallReason { number }, name) = payload::split(payload)?;
                self.pc_samples.define_reason(number, &payload::text(name));
            }
            CuptiCode::ID => self.pc_samples.define_binary(payload::read(payload)?),
            CuptiPcSamples::ID => {
                let (batch, places) = payload::split::<CuptiPcSamples>(payload)?;
                let device = devices.id(batch.ordinal as u32, context);
                let time = context.time(Ticks(batch.ticks));
                let part = context.part();
                part.lose_pc_samples(
                    events.process,
                    PcLosses {
                        invalid: batch.in_driver,
                        dropped: batch.dropped,
                    },
                );
                for sampled in items(places) {
                    self.pc_samples
                        .add(sampled, device, time, strings, events, part);
                }
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    /// Returns the code that has samples, for the disassembler.
    pub fn finish(self) -> Vec<SampledCode> {
        self.pc_samples.finish()
    }
}

fn choose_counters(service: Service, names: &str, counts: &mut CountCollector) {
    counts.names = names
        .split(',')
        .take(MAX_COUNTERS)
        .map(Into::into)
        .collect();
    counts.levels = LevelSet::default();
    for (index, name) in counts.names.iter().enumerate() {
        // The values of `.sum` and `.avg` add up over time, and those of `.sum.per_second` do not.
        if !name.ends_with(".sum") && !name.ends_with(".avg") {
            counts.levels.insert(index);
        }
    }
    counts.estimator = (service == Service::DeviceCounting).then(Default::default);
}

fn add_kernel_counts(
    message: CuptiCounts,
    counts: &mut CountCollector,
    context: &mut impl Context,
) {
    let end = context.time(Ticks(message.ticks));
    let start = end.saturating_sub(Nanos(message.duration_ns as u64));
    let times = message
        .duration_ns
        .is_finite()
        .then_some(TimeSpan { start, end });
    let values = message.values.map(CounterValue::from_sum).into();
    counts.add_kernel_counts(message.correlation, values, times, context.part());
}

fn add_readings(
    payload: &[u8],
    devices: &mut CudaDevices,
    counts: &mut CountCollector,
    context: &mut impl Context,
) -> Result<(), Malformed> {
    let (CuptiReadings { ordinal }, readings) = payload::split(payload)?;
    let device = devices.id(ordinal as u32, context);
    if let Some(description) = devices.description(ordinal as u32) {
        counts.describe_device(device, description);
    }
    let reading_bytes = size_of::<ReadingSpan>() + counts.names.len() * size_of::<f64>();
    for reading in readings.chunks_exact(reading_bytes) {
        let (ReadingSpan { start, end }, values) = payload::split(reading)?;
        let span = TimeSpan {
            start: context.time(Ticks(start)),
            end: context.time(Ticks(end)),
        };
        counts.add_device_counts(device, span, read_sums(values), CATEGORY, context.part());
    }
    Ok(())
}

/// Says what is lost by a refusal with this `status`, and what the user can do about it.
fn explain_refusal(service: Option<Service>, status: u64, words: &str) -> String {
    let loss = match service {
        Some(Service::DispatchCounting) => "The counters of some kernels are not recorded",
        Some(Service::DeviceCounting) => "The counters of some GPUs are not recorded",
        _ => "Some GPUs are not sampled",
    };
    let remedy = match (service, status) {
        (_, FORBIDDEN) => {
            "Run with CAP_PERFMON or CAP_SYS_ADMIN, or have the nvidia module loaded with \
             NVreg_RestrictProfilingToAdminUsers=0"
        }
        (_, NOT_IMPLEMENTED) => "Counters need the libcupti and the driver of CUDA 12.6 or later",
        (_, UNKNOWN_NAME) => "Choose counters from `kymo list counters`",
        (Some(Service::DeviceCounting), NOT_SUPPORTED) => {
            "They must fit one pass. Choose fewer, or use --gpu-counters"
        }
        (Some(Service::PcSampling), NOT_SUPPORTED) => {
            "NVIDIA's GPUs have only --pc-sampling=stochastic, and not under MIG or MPS"
        }
        (_, VIRTUAL_DEVICE_UNSUPPORTED | VIRTUAL_DEVICE_FORBIDDEN) => {
            "Have profiling enabled for this virtual GPU"
        }
        _ => {
            "Only one process at a time can use a GPU's counters. End other profilers, run \
             `dcgmi profile --pause`, and give each rank its own GPU"
        }
    };
    format!("{loss}: CUPTI answered with error {status} ({words}). {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_level_and_a_sum_is_not() {
        let mut counts = CountCollector::default();
        choose_counters(
            Service::DeviceCounting,
            "a.sum,a.sum.per_second,b.avg",
            &mut counts,
        );
        assert_eq!(
            [0, 1, 2].map(|index| counts.levels.contains(index)),
            [false, true, false]
        );
    }

    #[test]
    fn the_remedy_for_one_status_depends_on_the_service() {
        let explain = |service| explain_refusal(Some(service), NOT_SUPPORTED, "no");
        assert!(explain(Service::DeviceCounting).contains("one pass"));
        assert!(explain(Service::PcSampling).contains("--pc-sampling=stochastic"));
    }
}
