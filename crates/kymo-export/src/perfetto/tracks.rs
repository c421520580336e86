//! Defines the *tracks* of a Perfetto trace, which are the rows of its timeline.
//!
//! Each process, thread and counter has one. Slices that may overlap, such as GPU work, get as many
//! *lanes* as they need, each of which is a track. Ids start at one: first the processes, then the
//! threads, and then the rest in the order of their first use.

use kymo_analysis::timeline::{Lanes, PC_SAMPLES, PidTid, Placement, SliceTrack, SystemIds};
use kymo_store::{CounterId, Nanos, Owner, ProcessId, Run, ThreadId};
use rustc_hash::FxHashMap;

use super::fields::{TRACE_PACKET, packet, track};
use super::protobuf::Encoder;

/// The tracks that have been defined so far.
pub struct Tracks<'a> {
    run: &'a Run,
    pub ids: SystemIds,
    next_id: u64,
    lanes: Lanes,
    counters: FxHashMap<(CounterId, Owner), u64>,
    pc_samples: FxHashMap<ProcessId, u64>,
}

impl<'a> Tracks<'a> {
    /// Defines the tracks of all processes and threads.
    pub fn new(run: &'a Run, out: &mut Encoder) -> Self {
        let ids = SystemIds::new(run);
        for (id, process) in (0..).zip(&run.processes) {
            describe(out, 1 + id, |out| {
                out.message(track::PROCESS, |out| {
                    out.number(track::PID, ids.pids[id as usize])
                        .text(track::PROCESS_NAME, &process.label())
                })
            });
        }
        for ((id, thread), PidTid { pid, tid }) in (0..).zip(&run.threads).zip(&ids.threads) {
            describe(out, of_thread(ThreadId(id), run), |out| {
                out.message(track::THREAD, |out| {
                    out.number(track::PID, *pid)
                        .number(track::TID, *tid)
                        .text(track::THREAD_NAME, &thread.name)
                })
            });
        }
        let next_id = (1 + run.processes.len() + run.threads.len()) as u64;
        Self {
            run,
            ids,
            next_id,
            lanes: Lanes::default(),
            counters: FxHashMap::default(),
            pc_samples: FxHashMap::default(),
        }
    }

    /// Finds a lane that is free for a slice, and defines its track if that is new.
    pub fn lane(
        &mut self,
        place: SliceTrack,
        start: Nanos,
        end: Nanos,
        out: &mut Encoder,
    ) -> Placement {
        self.lanes.take(place, start, end, || {
            add(&mut self.next_id, place.owner(), self.run, out, |out| {
                out.text(track::NAME, &place.name(self.run))
            })
        })
    }

    /// The track for the samples of a process's GPU instructions.
    pub fn pc_samples(&mut self, process: ProcessId, out: &mut Encoder) -> u64 {
        *self.pc_samples.entry(process).or_insert_with(|| {
            add(
                &mut self.next_id,
                Owner::Process(process),
                self.run,
                out,
                |out| out.text(track::NAME, PC_SAMPLES),
            )
        })
    }

    /// The track for one owner's readings of a counter.
    pub fn counter(&mut self, id: CounterId, owner: Owner, out: &mut Encoder) -> u64 {
        let counter = &self.run.counters[id.index()];
        *self.counters.entry((id, owner)).or_insert_with(|| {
            add(&mut self.next_id, owner, self.run, out, |out| {
                match owner {
                    Owner::Device(id) => out.text(track::NAME, &format!("{} [{id}]", counter.name)),
                    _ => out.text(track::NAME, &counter.name),
                };
                out.message(track::COUNTER, |out| {
                    out.text(track::UNIT_NAME, &counter.unit)
                })
            })
        })
    }
}

/// The id of a thread's track.
pub fn of_thread(id: ThreadId, run: &Run) -> u64 {
    1 + run.processes.len() as u64 + u64::from(id)
}

/// Defines a track under that of `owner`, and returns its id. `fill` adds its name and kind.
fn add(
    next_id: &mut u64,
    owner: Owner,
    run: &Run,
    out: &mut Encoder,
    fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
) -> u64 {
    describe(out, *next_id, |out| {
        fill(match owner {
            Owner::Host(_) | Owner::Device(_) => out,
            Owner::Process(id) => out.number(track::PARENT, 1 + id.0),
            Owner::Thread(id) => out.number(track::PARENT, of_thread(id, run)),
        })
    });
    *next_id += 1;
    *next_id - 1
}

fn describe(out: &mut Encoder, id: u64, fill: impl FnOnce(&mut Encoder) -> &mut Encoder) {
    out.message(TRACE_PACKET, |out| {
        out.message(packet::TRACK_DESCRIPTOR, |out| {
            fill(out.number(track::ID, id))
        })
    });
}
