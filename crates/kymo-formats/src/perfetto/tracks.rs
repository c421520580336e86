//! The tracks of a trace: one for each process and thread, and lanes for GPU work.

use kymo_store::{Category, DeviceId, GpuEvent, ProcessId, Run, ThreadId, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{Encoder, TRACE_PACKET, packet, track};

/// Above every real process and thread id.
const SUBSTITUTE_IDS: u32 = 1 << 23;

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Calls(ThreadId),
    Stream(ProcessId, DeviceId, u32, Category),
}

pub struct Tracks<'a> {
    run: &'a Run,
    next_id: u64,
    /// Each lane's track, and the end of its last slice. Slices on one track must not overlap.
    lanes: FxHashMap<Place, Vec<(u64, u64)>>,
}

impl<'a> Tracks<'a> {
    /// Describes the processes and threads.
    pub fn new(run: &'a Run, out: &mut Encoder) -> Self {
        let next_id = (1 + run.processes.len() + run.threads.len()) as u64;
        let tracks = Self { run, next_id, lanes: FxHashMap::default() };
        // Perfetto merges equal ids, which hosts, runs and long recordings can repeat.
        let mut used = FxHashSet::default();
        let mut unique = |id: u32| {
            let id = if used.contains(&id) { SUBSTITUTE_IDS + used.len() as u32 } else { id };
            used.insert(id);
            id
        };
        let pids: Vec<_> = run.processes.iter().map(|process| unique(process.pid)).collect();
        for (id, process) in (0..).zip(&run.processes) {
            describe(out, tracks.process(id), |out| {
                out.message(track::PROCESS, |out| {
                    out.number(track::PID, pids[id as usize])
                        .text(track::PROCESS_NAME, &process.name)
                })
            });
        }
        for (id, thread) in (0..).zip(&run.threads) {
            let (process, pid) =
                (&run.processes[thread.process as usize], pids[thread.process as usize]);
            let tid = if thread.tid == process.pid { pid } else { unique(thread.tid) };
            describe(out, tracks.thread(id), |out| {
                out.message(track::THREAD, |out| {
                    out.number(track::PID, pid)
                        .number(track::TID, tid)
                        .text(track::THREAD_NAME, &thread.name)
                })
            });
        }
        tracks
    }

    fn process(&self, id: ProcessId) -> u64 {
        1 + u64::from(id)
    }

    pub fn thread(&self, id: ThreadId) -> u64 {
        1 + self.run.processes.len() as u64 + u64::from(id)
    }

    /// A track that is free for `event`, which is described if it is new.
    pub fn lane(&mut self, process: ProcessId, event: &GpuEvent, out: &mut Encoder) -> u64 {
        let category = self.run.names[event.name as usize].category;
        let (place, parent) = match event.work {
            Work::Call(call) => (Place::Calls(call.thread), self.thread(call.thread)),
            Work::Dispatch(it) => {
                (Place::Stream(process, it.device, it.stream, category), self.process(process))
            }
            Work::Copy(it) => {
                (Place::Stream(process, it.device, it.stream, category), self.process(process))
            }
        };
        let lanes = self.lanes.entry(place).or_default();
        if let Some(lane) = lanes.iter_mut().find(|(_, end)| *end <= event.start) {
            lane.1 = event.end;
            return lane.0;
        }
        let on_stream = |device: DeviceId, stream, what| {
            format!(
                "GPU {device} ({}) stream {stream} {what}",
                self.run.devices[device as usize].name
            )
        };
        let name = match event.work {
            Work::Call(_) => "GPU calls".into(),
            Work::Dispatch(it) => on_stream(it.device, it.stream, "kernels"),
            Work::Copy(it) => on_stream(it.device, it.stream, "copies"),
        };
        let id = self.next_id;
        self.next_id += 1;
        lanes.push((id, event.end));
        describe(out, id, |out| out.number(track::PARENT, parent).text(track::NAME, &name));
        id
    }
}

fn describe(out: &mut Encoder, id: u64, fill: impl FnOnce(&mut Encoder) -> &mut Encoder) {
    out.message(TRACE_PACKET, |out| {
        out.message(packet::TRACK_DESCRIPTOR, |out| fill(out.number(track::ID, id)))
    });
}
