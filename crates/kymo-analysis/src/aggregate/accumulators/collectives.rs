//! Keeps what each rank has called on each communicator of NCCL or RCCL, the libraries through
//! which GPUs exchange data.
//!
//! Calls are numbered in *series*: the collectives of a communicator are one, and the sends to each
//! peer and the receives from each peer are others. Only the ranges of numbers that were called are
//! kept, with a checksum of their arguments. That is enough to match the calls of all ranks later,
//! and to notice where they disagree, in memory that does not grow with the run.

use std::collections::BTreeMap;
use std::ops::Range;

use kymo_store::{
    Collective, CollectiveEvent, CommunicatorHandle, Nanos, Operation, ProcessId, Run, Series,
    Stage, fingerprint,
};
use serde::{Deserialize, Serialize};

use super::messages::Traffic;
use crate::aggregate::accumulator::Accumulator;
use crate::id_map::IdMap;

/// One rank's calls in one series.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SeriesCalls {
    pub traffic: Traffic,
    /// The calls' sequence numbers, in order. There is one range for each recording window.
    pub sequences: Vec<Range<u64>>,
    /// A sum over the calls of what must be equal on all ranks.
    pub checksum: u64,
    /// The highest sequence number whose kernel has ended.
    pub last_finished: u64,
}

impl SeriesCalls {
    pub fn add(&mut self, call: &Collective) {
        let Collective {
            sequence,
            operation,
            bytes,
            peer,
            ..
        } = *call;
        self.traffic += Traffic::one(bytes);
        let is_numbered = sequence != 0;
        if !is_numbered {
            return;
        }
        let next = sequence.saturating_add(1);
        match self.sequences.last_mut() {
            Some(last) if last.end == sequence => last.end = next,
            Some(last) if last.end > sequence => return,
            _ => self.sequences.push(sequence..next),
        }
        let root = peer.map_or(u64::MAX, u64::from);
        let shared = match operation {
            // The two ends of a message differ in their operation and their peer.
            Operation::Send | Operation::Receive => fingerprint(&[sequence, bytes]),
            // Each rank may bring another size.
            Operation::AllToAllV => fingerprint(&[sequence, operation as u64]),
            _ => fingerprint(&[sequence, operation as u64, bytes, root]),
        };
        self.checksum = self.checksum.wrapping_add(shared);
    }
}

/// What one rank has done on one communicator.
#[derive(Default, Serialize, Deserialize)]
pub struct RankCalls {
    pub series: BTreeMap<Series, SeriesCalls>,
    pub operations: BTreeMap<Operation, Traffic>,
    /// How many kernels have carried the calls.
    pub kernels: u64,
    pub kernel_ns: u64,
    /// Each call of a group reports the group's one kernel, which must count once.
    last_kernel_start: Option<Nanos>,
}

impl RankCalls {
    fn add(&mut self, event: &CollectiveEvent) {
        let call = &event.collective;
        let series = self.series.entry(call.series()).or_default();
        match event.stage {
            Stage::Called { .. } => {
                series.add(call);
                *self.operations.entry(call.operation).or_default() += Traffic::one(call.bytes);
            }
            Stage::Ran { .. } => {
                series.last_finished = series.last_finished.max(call.sequence);
                if self.last_kernel_start != Some(event.start) {
                    self.last_kernel_start = Some(event.start);
                    self.kernels += 1;
                    self.kernel_ns = self.kernel_ns.saturating_add((event.end - event.start).0);
                }
            }
        }
    }
}

/// The calls on every communicator. It is its own accumulator.
#[derive(Default, Serialize, Deserialize)]
pub struct Collectives {
    /// A process has a handle for each communicator in which it is a rank.
    pub by_handle: BTreeMap<(ProcessId, CommunicatorHandle), RankCalls>,
}

impl Accumulator<'_> for Collectives {
    type Output = Self;

    fn new(_: &Run) -> Self {
        Self::default()
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        let key = (process, event.collective.communicator);
        self.by_handle.entry(key).or_default().add(event);
    }

    fn finish(self) -> Self {
        self
    }

    fn merge(into: &mut Self, other: Self, ids: &IdMap) {
        for ((process, handle), calls) in other.by_handle {
            into.by_handle.insert((ids.process(process), handle), calls);
        }
    }
}
