//! Joins GPU work with its hardware counters, and stores the counters of whole devices.
//!
//! All work passes through here. The agent announces each kernel that it counts, and the kernel's
//! record and its counts then come in either order. Derived counters are computed at this point and
//! not when a run is read, so that every export has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kymo_store::{
    AttachedValues, Counter, CounterId, Device, DeviceId, Dispatch, Gap, GpuEvent, Nanos,
    Observation, ObservationStream, Owner, PartWriter, Reading, Signatures,
};
use rustc_hash::FxHashMap;

use super::estimates::Estimator;
use super::inputs::{CountedValues, LevelSet};
use crate::derived::evaluation::{Additivity, FormulaInputs, Measurement, evaluate};
use crate::derived::formulas::Formulas;
use crate::derived::value::CounterValue;
use crate::time_span::TimeSpan;

/// How many counted kernels can be incomplete: far more than a device's queues hold.
const MAX_AWAITED: usize = 1 << 17;

/// What has come so far of a kernel that is being counted.
#[derive(Default)]
struct CountedKernel {
    event: Option<GpuEvent>,
    /// Whether `event` lacks its times, as that of a kernel does which was replayed to count it.
    lacks_times: bool,
    values: Option<CountedValues>,
    /// The times that came with the values, for a kernel that has none of its own.
    counted_times: Option<TimeSpan>,
}

/// Whether a kernel's values were counted in it, or shared out from its device's.
#[derive(Clone, Copy, PartialEq)]
enum Provenance {
    Counted,
    Estimated,
}

/// The value of a counter that the user has asked for.
struct OutputValue {
    name: String,
    value: f64,
    is_total: bool,
}

/// Work that waits for nothing more here.
pub struct ReadyWork {
    pub event: GpuEvent,
    pub counts: Option<AttachedValues>,
}

/// The hardware counters of one process.
#[derive(Default)]
pub struct CountCollector {
    /// The chosen hardware counters, in the order of their values.
    pub names: Vec<String>,
    pub levels: LevelSet,
    pub formulas: Arc<Formulas>,
    /// Whether counted values come with their single instances, and not only as sums.
    pub has_instances: bool,
    /// Present while whole devices are counted.
    pub estimator: Option<Estimator>,
    /// The work for the next step to take, in order.
    pub ready: Vec<ReadyWork>,
    /// The devices, whose properties formulas may use.
    devices: FxHashMap<DeviceId, Device>,
    /// The announced kernels, by the id under which their counts come.
    awaited: BTreeMap<u64, CountedKernel>,
    signatures: Signatures,
    /// The run's id of each counter that is stored for whole devices.
    device_counters: FxHashMap<String, CounterId>,
    readings: ObservationStream,
    /// How many announced kernels never got their counts.
    kernels_without_counts: u64,
    /// The derived counters whose formula has failed though all its inputs were there.
    failed_formulas: BTreeSet<String>,
}

impl CountCollector {
    /// Remembers the properties of a device, if anything is counted.
    pub fn describe_device(&mut self, id: DeviceId, device: &Device) {
        if !self.names.is_empty() {
            self.devices.entry(id).or_insert_with(|| device.clone());
        }
    }

    /// Notes that counts will come for the kernel with this id.
    pub fn expect(&mut self, id: u64, part: &mut PartWriter) {
        self.awaited.entry(id).or_default();
        if self.awaited.len() > MAX_AWAITED
            && let Some((_, oldest)) = self.awaited.pop_first()
        {
            self.release(oldest, part);
        }
    }

    /// Whether the kernel with this id has been announced, and is not complete yet.
    pub fn expects(&self, id: u64) -> bool {
        self.awaited.contains_key(&id)
    }

    /// Takes work for which no counts of its own will come.
    pub fn add_work(&mut self, event: GpuEvent) {
        match &mut self.estimator {
            Some(estimator) if event.stream().is_some() => estimator.add_work(event),
            _ => self.ready.push(ReadyWork {
                event,
                counts: None,
            }),
        }
    }

    /// Takes a kernel whose counts, if it has any, come under `id`.
    pub fn add_kernel(&mut self, id: u64, event: GpuEvent, has_times: bool, part: &mut PartWriter) {
        let Some(kernel) = self.awaited.get_mut(&id) else {
            self.add_work(event);
            return;
        };
        kernel.event = Some(event);
        kernel.lacks_times = !has_times;
        self.release_if_complete(id, part);
    }

    /// Takes the counts of the kernel with this id, and its `times` if they were counted too.
    pub fn add_kernel_counts(
        &mut self,
        id: u64,
        values: CountedValues,
        times: Option<TimeSpan>,
        part: &mut PartWriter,
    ) {
        if let Some(kernel) = self.awaited.get_mut(&id) {
            kernel.values = Some(values);
            kernel.counted_times = times;
            self.release_if_complete(id, part);
        }
    }

    fn release_if_complete(&mut self, id: u64, part: &mut PartWriter) {
        let is_complete =
            |kernel: &CountedKernel| kernel.event.is_some() && kernel.values.is_some();
        if self.awaited.get(&id).is_some_and(is_complete)
            && let Some(kernel) = self.awaited.remove(&id)
        {
            self.release(kernel, part);
        }
    }

    /// Lets a kernel go with whatever has come of it. Without any times, it cannot be stored.
    fn release(&mut self, kernel: CountedKernel, part: &mut PartWriter) {
        let Some(mut event) = kernel.event else {
            return;
        };
        if kernel.values.is_none() {
            self.kernels_without_counts += 1;
        }
        if kernel.lacks_times {
            let Some(times) = kernel.counted_times else {
                return;
            };
            event.start = times.start;
            event.end = times.end;
        }
        self.make_ready(
            event,
            kernel.values.unwrap_or_default(),
            Provenance::Counted,
            part,
        );
    }

    fn make_ready(
        &mut self,
        event: GpuEvent,
        values: CountedValues,
        provenance: Provenance,
        part: &mut PartWriter,
    ) {
        let mut outputs = Vec::new();
        if let Some((device, _)) = event.stream()
            && !values.is_empty()
        {
            let has_instances = self.has_instances && provenance == Provenance::Counted;
            outputs = self.derive(device, event.duration(), values, has_instances);
        }
        if provenance == Provenance::Estimated {
            for output in &mut outputs {
                output.name += Dispatch::ESTIMATE;
            }
        }
        let named = outputs
            .iter()
            .map(|output| (output.name.as_str(), output.value));
        let counts = self.signatures.of_counts(named, part);
        self.ready.push(ReadyWork { event, counts });
    }

    /// Computes the counters that the user has asked for, and leaves out those that have no value.
    fn derive(
        &mut self,
        device: DeviceId,
        duration: Nanos,
        values: CountedValues,
        has_instances: bool,
    ) -> Vec<OutputValue> {
        let mut counters = Vec::new();
        for (index, (name, value)) in self.names.iter().zip(values).enumerate() {
            let additivity = if self.levels.contains(index) {
                Additivity::Level
            } else {
                Additivity::Total
            };
            if !value.is_missing() {
                counters.push((name.as_str(), Measurement { value, additivity }));
            }
        }
        // A counter that the device lacks has a gap of its own, and an estimate has no instances.
        let has_all_inputs =
            counters.len() == self.names.len() && has_instances == self.has_instances;
        let inputs = FormulaInputs {
            counters,
            device: self.devices.get(&device),
            duration_ns: duration.0,
            has_instances,
        };
        let mut outputs = Vec::new();
        for (name, result) in evaluate(&self.formulas, inputs) {
            if let Some(result) = result
                && let value = result.value.sum()
                && value.is_finite()
            {
                outputs.push(OutputValue {
                    name: name.into(),
                    value,
                    is_total: result.is_total(),
                });
            } else if has_all_inputs {
                self.failed_formulas.insert(name.into());
            }
        }
        outputs
    }

    /// Takes what a whole device has counted in one span of time. `category` names the vendor's
    /// source in exports.
    pub fn add_device_counts(
        &mut self,
        device: DeviceId,
        span: TimeSpan,
        values: CountedValues,
        category: &str,
        part: &mut PartWriter,
    ) {
        let sum_or_nan = |value: &CounterValue| {
            if value.is_missing() {
                f64::NAN
            } else {
                value.sum()
            }
        };
        let sums = values.iter().map(sum_or_nan).collect();
        self.estimator
            .get_or_insert_default()
            .add_span(device, span, sums);
        if !part.gate().admits(span.end) {
            return;
        }
        for output in self.derive(device, span.duration(), values, self.has_instances) {
            let counter = self
                .device_counters
                .entry(output.name)
                .or_insert_with_key(|name| {
                    part.counter(&Counter {
                        name: name.clone(),
                        unit: String::new(),
                        category: category.into(),
                        is_total: output.is_total,
                    })
                });
            let reading = Reading {
                counter: *counter,
                owner: Owner::Device(device),
                time: span.end,
                value: output.value,
            };
            self.readings.push(Observation::Reading(reading), part);
        }
    }

    /// Writes the devices' readings, and lets the work go whose estimates have settled.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.release_estimates(false, part);
        self.readings.flush(part);
    }

    fn release_estimates(&mut self, is_last: bool, part: &mut PartWriter) {
        let Some(estimator) = &mut self.estimator else {
            return;
        };
        for work in estimator.take_settled(self.levels, is_last) {
            let values = work
                .values
                .into_iter()
                .map(CounterValue::from_sum)
                .collect();
            self.make_ready(work.event, values, Provenance::Estimated, part);
        }
    }

    /// Lets all work go, and stores the gaps.
    pub fn finish(&mut self, part: &mut PartWriter) {
        self.release_estimates(true, part);
        self.readings.flush(part);
        for kernel in std::mem::take(&mut self.awaited).into_values() {
            self.release(kernel, part);
        }
        let count = self.kernels_without_counts;
        if count > 0 {
            let text = format!(
                "{count} dispatch(es) lack their counters, which had not come when the recording \
                 ended. Synchronise before exiting"
            );
            part.add_gap(Gap::counted("gpu_counts_missing", count, text));
        }
        if let Some(name) = self.failed_formulas.first() {
            let count = self.failed_formulas.len() as u64;
            let text = format!(
                "{count} GPU counter(s) have no value at times, such as {name}. Check that its \
                 operands have equally many instances or one, that what it selects exists, and that \
                 the GPU has the properties that it uses"
            );
            part.add_gap(Gap::counted("gpu_formula_failed", count, text));
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::GpuStream;

    use super::*;
    use crate::derived::definitions::Definitions;
    use crate::testing::{Recorded, TestRecorder};

    /// A collector that shows `X`, which is `formula` of the hardware's `A` and `B`.
    fn collector(formula: &str) -> CountCollector {
        let mut definitions = Definitions::default();
        definitions
            .add_expression("test", "X", "", formula, vec!["amd".into()])
            .unwrap();
        CountCollector {
            names: vec!["A".into(), "B".into()],
            formulas: Formulas::new(&["X".into()], &definitions, &["amd"])
                .unwrap()
                .into(),
            ..CountCollector::default()
        }
    }

    fn sums(a: f64, b: f64) -> CountedValues {
        [a, b].map(CounterValue::from_sum).into()
    }

    fn span(start: u64, end: u64) -> TimeSpan {
        TimeSpan {
            start: Nanos(start),
            end: Nanos(end),
        }
    }

    fn finish(mut counts: CountCollector, mut recorder: TestRecorder) -> Recorded {
        counts.finish(&mut recorder.part);
        let mut stream = GpuStream::new(recorder.process);
        for work in &counts.ready {
            stream.push_with(&work.event, work.counts.as_ref(), &mut recorder.part);
        }
        stream.flush(&mut recorder.part);
        recorder.finish()
    }

    #[test]
    fn a_kernel_and_its_counts_are_joined_in_either_order() {
        let mut recorder = TestRecorder::new();
        let mut counts = collector("(A + B) / duration_ns");
        let first = recorder.kernel("first", 1, 0, 10);
        let second = recorder.kernel("second", 2, 10, 30);
        let part = &mut recorder.part;
        counts.expect(1, part);
        counts.expect(2, part);
        counts.add_kernel_counts(2, sums(100.0, 20.0), None, part);
        counts.add_kernel(1, first, true, part);
        assert!(counts.ready.is_empty());
        counts.add_kernel_counts(1, sums(30.0, 5.0), None, part);
        counts.add_kernel(2, second, true, part);
        assert_eq!(finish(counts, recorder).stored.values, ["X=3.5", "X=6"]);
    }

    #[test]
    fn a_replayed_kernel_takes_the_times_that_were_counted() {
        let mut recorder = TestRecorder::new();
        let mut counts = collector("A");
        let kernel = recorder.kernel("replayed", 1, 0, 0);
        counts.expect(1, &mut recorder.part);
        counts.add_kernel(1, kernel, false, &mut recorder.part);
        counts.add_kernel_counts(1, sums(1.0, 2.0), Some(span(40, 90)), &mut recorder.part);
        assert_eq!(finish(counts, recorder).timeline(), ["replayed 40..90"]);
    }

    #[test]
    fn a_kernel_whose_counts_never_come_is_kept_with_a_gap() {
        let mut recorder = TestRecorder::new();
        let mut counts = collector("A");
        let kernel = recorder.kernel("last", 1, 5, 9);
        counts.expect(1, &mut recorder.part);
        counts.add_kernel(1, kernel, true, &mut recorder.part);
        let recorded = finish(counts, recorder);
        assert_eq!(recorded.timeline(), ["last 5..9"]);
        assert_eq!(recorded.gaps(), ["gpu_counts_missing 1"]);
    }

    #[test]
    fn a_failed_formula_is_a_gap_only_if_all_its_inputs_were_counted() {
        let gaps = |b| {
            let mut recorder = TestRecorder::new();
            let mut counts = collector("(A + B) / simd_count");
            counts.add_device_counts(
                recorder.device(),
                span(0, 10),
                sums(1.0, b),
                "",
                &mut recorder.part,
            );
            finish(counts, recorder).gaps()
        };
        assert_eq!(gaps(2.0), ["gpu_formula_failed 1"]);
        assert!(gaps(f64::NAN).is_empty());
    }

    #[test]
    fn a_devices_counts_are_readings_and_give_a_marked_estimate() {
        let mut recorder = TestRecorder::new();
        let mut counts = collector("2 * A");
        counts.add_device_counts(
            recorder.device(),
            span(0, 100),
            sums(21.0, 0.0),
            "",
            &mut recorder.part,
        );
        counts.add_work(recorder.kernel("kernel", 1, 10, 20));
        let stored = finish(counts, recorder).stored;
        assert_eq!(
            (stored.readings[0].time, stored.readings[0].value),
            (Nanos(100), 42.0)
        );
        assert_eq!(stored.values, ["X (estimate)=42"]);
    }
}
