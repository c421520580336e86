//! Translates the ids and times of one part of a run into those of the whole run.
//!
//! A run is a stored recording, and a part is one recorder's share of it. Each part numbers its own
//! names, processes and threads from zero, and has its own host's clock. A summary that was made of
//! one part must therefore be translated while it is merged into that of the run.

use kymo_store::{
    Alignment, CounterId, DeviceId, InstructionId, NameId, Nanos, Owner, ProcessId, ThreadId,
};

/// The run's id for each id of one part, and the run's time for each of its times.
pub struct IdMap<'a> {
    part: &'a kymo_store::IdMap,
    names: &'a [NameId],
    clock: Option<&'a Alignment>,
}

impl<'a> IdMap<'a> {
    /// Makes the map for a `part`. `names` also has the names that a reader adds to the part's own.
    /// Without a `clock`, times stay as they are.
    pub fn new(
        part: &'a kymo_store::IdMap,
        names: &'a [NameId],
        clock: Option<&'a Alignment>,
    ) -> Self {
        Self { part, names, clock }
    }

    pub fn name(&self, id: NameId) -> NameId {
        self.names[id.index()]
    }

    pub fn process(&self, id: ProcessId) -> ProcessId {
        self.part.processes[id.index()]
    }

    pub fn thread(&self, id: ThreadId) -> ThreadId {
        self.part.threads[id.index()]
    }

    pub fn device(&self, id: DeviceId) -> DeviceId {
        self.part.devices[id.index()]
    }

    pub fn counter(&self, id: CounterId) -> CounterId {
        self.part.counters[id.index()]
    }

    pub fn instruction(&self, id: InstructionId) -> InstructionId {
        self.part.instructions[id.index()]
    }

    /// Translates the host, process, thread or device that a counter belongs to.
    pub fn owner(&self, owner: Owner) -> Owner {
        match owner {
            Owner::Host(_) => Owner::Host(self.part.host.unwrap_or(0)),
            Owner::Process(id) => Owner::Process(self.process(id)),
            Owner::Thread(id) => Owner::Thread(self.thread(id)),
            Owner::Device(id) => Owner::Device(self.device(id)),
        }
    }

    /// Translates an instant on the part's clock.
    pub fn time(&self, time: Nanos) -> Nanos {
        self.clock.map_or(time, |clock| clock.run_time(time))
    }
}
