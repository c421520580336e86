//! The threads of one process, by their system ids.

use kymo_store::{PartWriter, ProcessId, Thread, ThreadId};
use rustc_hash::FxHashMap;

/// Ended threads are remembered for a while, as GPU records name them late.
const MAX_ENDED: usize = 4096;

pub struct Threads {
    process: ProcessId,
    known: FxHashMap<u32, (ThreadId, Thread)>,
    ended: std::collections::VecDeque<(u32, ThreadId)>,
}

impl Threads {
    pub fn new(process: ProcessId) -> Self {
        Self { process, known: FxHashMap::default(), ended: Default::default() }
    }

    /// The thread that had `tid` at `time`, which is defined if it is new.
    pub fn find(&mut self, tid: u32, name: &str, time: u64, part: &mut PartWriter) -> ThreadId {
        let is_current = |thread: &Thread| thread.end.is_none_or(|end| time <= end);
        if let Some((id, thread)) = self.known.get_mut(&tid).filter(|(_, it)| is_current(it)) {
            if !name.is_empty() && thread.name != name {
                thread.name = name.into();
                part.update_thread(*id, thread);
            }
            return *id;
        }
        let thread =
            Thread { process: self.process, tid, name: name.into(), start: time, end: None };
        let id = part.add_thread(&thread);
        self.known.insert(tid, (id, thread));
        id
    }

    pub fn end(&mut self, tid: u32, name: String, time: u64, part: &mut PartWriter) {
        let Some((id, thread)) = self.known.get_mut(&tid) else { return };
        (thread.name, thread.end) = (name, Some(time));
        part.update_thread(*id, thread);
        self.ended.push_back((tid, *id));
        if self.ended.len() > MAX_ENDED
            && let Some((tid, id)) = self.ended.pop_front()
            && self.known.get(&tid).is_some_and(|known| known.0 == id)
        {
            self.known.remove(&tid);
        }
    }
}
