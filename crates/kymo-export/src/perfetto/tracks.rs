//! The tracks of a trace: one for each process, thread and counter, and lanes for other slices.

use kymo_analysis::timeline::{Lanes, PC_SAMPLES, PidTid, SliceTrack, SystemIds};
use kymo_store::{CounterId, Owner, ProcessId, Run, ThreadId};
use rustc_hash::FxHashMap;

use super::fields::{TRACE_PACKET, packet, track};
use crate::protobuf::Encoder;

pub struct Tracks<'a> {
    run: &'a Run,
    pub ids: SystemIds,
    next_id: u64,
    lanes: Lanes,
    counters: FxHashMap<(CounterId, Owner), u64>,
    pc_samples: FxHashMap<ProcessId, u64>,
}

impl<'a> Tracks<'a> {
    /// Describes the processes and threads.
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
        let (lanes, counters, pc_samples) = Default::default();
        Self {
            run,
            ids,
            next_id,
            lanes,
            counters,
            pc_samples,
        }
    }

    /// As [`Lanes::take`]. A new track is described.
    pub fn lane(&mut self, place: SliceTrack, times: [u64; 2], out: &mut Encoder) -> (u64, u64) {
        let [start, end] = times.map(kymo_store::Nanos);
        let placement = self.lanes.take(place, start, end, || {
            add(&mut self.next_id, place.owner(), self.run, out, |out| {
                out.text(track::NAME, &place.name(self.run))
            })
        });
        (placement.lane, placement.start.0)
    }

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

pub fn of_thread(id: ThreadId, run: &Run) -> u64 {
    1 + run.processes.len() as u64 + u64::from(id)
}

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
