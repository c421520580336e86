//! The threads of one process, by their system ids.

use std::collections::BTreeSet;
use std::ops::Range;

use kymo_store::{Nanos, PartWriter, ProcessId, Thread, ThreadId};
use rustc_hash::FxHashMap;

use kymo_linux::namespaces::{InnerIds, PID_LIMIT};
use kymo_linux::proc::Task;

/// Ended threads are remembered for a while, as samples and GPU records name them late.
const MAX_ENDED: usize = 16_384;

pub struct Threads {
    process: ProcessId,
    known: FxHashMap<u32, (ThreadId, Thread)>,
    ended: std::collections::VecDeque<(u32, ThreadId)>,
    /// The end and the stand-in id of each ended thread whose real id is not known.
    unidentified: BTreeSet<(u64, u32)>,
    /// Present if the process is in a PID namespace below ours.
    pub inner: Option<InnerIds>,
}

impl Threads {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            known: FxHashMap::default(),
            ended: Default::default(),
            unidentified: BTreeSet::new(),
            inner: None,
        }
    }

    /// Our id for a thread that the process itself has named.
    pub fn outer_id(&mut self, tid: u32) -> u32 {
        self.inner.as_mut().map_or(tid, |ids| ids.translate(tid))
    }

    /// Gives our id `tid` to the thread that the agent has reported within the kernel's `life` of it.
    /// Call it for threads in the order of their starts, which is that of their inner ids too.
    pub fn identify(&mut self, tid: u32, life: Range<u64>) -> Option<()> {
        let highest = self.inner.as_ref()?.highest_possible(tid);
        let ended_within = self
            .unidentified
            .range((life.start, 0)..(life.end.max(life.start), 0));
        let candidates = ended_within.filter(|(_, stand_in)| {
            stand_in & !PID_LIMIT <= highest
                && self
                    .known
                    .get(stand_in)
                    .is_some_and(|(_, thread)| thread.start.0 >= life.start)
        });
        let (end, stand_in) = *candidates.min_by_key(|(_, stand_in)| *stand_in)?;
        self.unidentified.remove(&(end, stand_in));
        self.inner.as_mut()?.pair(stand_in & !PID_LIMIT, tid);
        // The kernel's word of its start and end is still to be taken, and stores this change.
        let (id, thread) = self.known.remove(&stand_in)?;
        self.known.insert(tid, (id, Thread { tid, ..thread }));
        self.ended.push_back((tid, id));
        Some(())
    }

    /// The thread that had `tid` at `time`, which is defined if it is new.
    pub fn find(&mut self, tid: u32, name: &str, time: u64, part: &mut PartWriter) -> ThreadId {
        let is_current = |thread: &Thread| thread.end.map(u64::from).is_none_or(|end| time <= end);
        if let Some(&(id, _)) = self.known.get(&tid).filter(|(_, it)| is_current(it)) {
            self.rename(tid, name, part);
            return id;
        }
        let thread = Thread {
            process: self.process,
            tid,
            name: name.into(),
            start: Nanos(time),
            end: None,
        };
        let id = part.add_thread(&thread);
        self.known.insert(tid, (id, thread));
        id
    }

    /// The kernel's word that a thread began, which may come after the agent's.
    pub fn start(&mut self, Task { pid, tid }: Task, name: &str, time: u64, part: &mut PartWriter) {
        let is_new = self
            .known
            .get(&tid)
            .is_none_or(|(_, it)| it.end.map(u64::from).is_some_and(|end| end < time));
        self.find(tid, if is_new { name } else { "" }, time, part);
        // The agent sees a thread only once it has had a CPU. A main thread begins with its process.
        if let Some((id, thread)) = self
            .known
            .get_mut(&tid)
            .filter(|(_, it)| time < it.start.0 && tid != pid)
        {
            thread.start.0 = time;
            part.update_thread(*id, thread);
        }
    }

    /// The last thread that had `tid`.
    pub fn latest(&self, tid: u32) -> Option<ThreadId> {
        self.known.get(&tid).map(|(id, _)| *id)
    }

    pub fn rename(&mut self, tid: u32, name: &str, part: &mut PartWriter) {
        if let Some((id, thread)) = self
            .known
            .get_mut(&tid)
            .filter(|(_, it)| it.name != name && !name.is_empty())
        {
            thread.name = name.into();
            part.update_thread(*id, thread);
        }
    }

    pub fn end(&mut self, tid: u32, name: String, time: u64, part: &mut PartWriter) {
        let Some((id, thread)) = self.known.get_mut(&tid) else {
            return;
        };
        self.ended
            .extend(thread.end.is_none().then_some((tid, *id)));
        (thread.name, thread.end) = (name, thread.end.max(Some(Nanos(time))));
        part.update_thread(*id, thread);
        if tid & PID_LIMIT != 0 {
            self.unidentified.insert((time, tid));
        }
        if self.unidentified.len() > MAX_ENDED {
            self.unidentified.pop_first();
        }
        while self.ended.len() > MAX_ENDED
            && let Some((tid, id)) = self.ended.pop_front()
        {
            if self.known.get(&tid).is_some_and(|known| known.0 == id) {
                self.known.remove(&tid);
            }
        }
    }
}
