//! [`Recording`]: what all code on the storing thread writes into.
//!
//! A *run* is a stored recording, and a *part* is one recorder's share of it. A *source* is one kind of
//! recorded data. Sources keep their own state, and share only what is here.

pub mod counted_gap;
pub mod region_names;
pub mod ring_losses;
mod source_lines;

use std::sync::Arc;

use kymo_linux::clock::TscClock;
use kymo_sampler::SamplerHandle;
use kymo_store::{
    Counter, Gap, Nanos, Observation, ObservationStream, Owner, PartWriter, Reading, Stack,
};

use region_names::RegionNames;
use ring_losses::RingLosses;

/// The part that is being written, and the services that several sources need to write it.
pub struct Recording {
    /// The writer of this recorder's part of the run.
    pub part: PartWriter,
    /// Converts the time-stamp counter's ticks, by which the program dates its events, to nanoseconds.
    pub clock: TscClock,
    /// The samples and counter readings that are yet to be written.
    observations: ObservationStream,
    /// The names that programs and their runtimes have given to regions.
    pub region_names: RegionNames,
    /// Sends commands to the thread that samples and unwinds stacks, while there is one.
    pub sampler: SamplerHandle,
    /// The sampler's answers about the stacks of GPU launches, until the GPU's source takes them.
    pub unwound_launches: Vec<UnwoundLaunch>,
    /// What has gone wrong in the programs' ring buffers.
    pub ring_losses: RingLosses,
    /// Records from this time on must wait, as it is not known yet whether a recording window is open
    /// for them.
    pub settled_until: u64,
    /// Whether a source wants to hear of every region that ends, as `--budget` does.
    pub reports_ended_regions: bool,
}

/// The CPU stack from which a process has launched GPU work.
pub struct UnwoundLaunch {
    pub pid: u32,
    /// The number under which the stack was asked for.
    pub key: u64,
    /// The stack, unless it could not be unwound.
    pub stack: Option<Stack>,
}

impl Recording {
    /// A recording in which no time is settled yet.
    pub fn new(part: PartWriter, clock: TscClock) -> Self {
        Self {
            part,
            clock,
            observations: ObservationStream::default(),
            region_names: RegionNames::default(),
            sampler: SamplerHandle::default(),
            unwound_launches: Vec::new(),
            ring_losses: RingLosses::default(),
            settled_until: 0,
            reports_ended_regions: false,
        }
    }

    /// Whether a recording window is open at `time`.
    #[inline]
    pub fn is_open_at(&self, time: u64) -> bool {
        self.part.gate().admits(Nanos(time))
    }

    /// Stores a sample, or a span in which a thread ran or waited.
    pub fn add_observation(&mut self, observation: Observation) {
        self.observations.push(observation, &mut self.part);
    }

    /// Stores one value of a counter.
    pub fn add_reading(&mut self, counter: &Arc<Counter>, owner: Owner, time: u64, value: f64) {
        let counter = self.part.counter(counter);
        let time = Nanos(time);
        self.add_observation(Observation::Reading(Reading {
            counter,
            owner,
            time,
            value,
        }));
    }

    /// Hands the waiting observations and names to the part.
    pub fn flush(&mut self) {
        self.region_names.store_source_lines(&mut self.part);
        self.observations.flush(&mut self.part);
    }

    /// Stores the last names, and the gaps that belong to no source.
    pub fn finish(&mut self) {
        self.region_names.finish(&mut self.part);
        if let Some(text) = self.clock.warning() {
            self.part.add_gap(Gap::new("unsteady_clock", text));
        }
        self.ring_losses.store_gaps(&mut self.part);
    }
}
