//! [`Threads`] maps the system's ids of one process's threads to their ids in the recording.
//!
//! Two observers report threads, and they are not in step: the kernel, and the *agent*, which is Kymo's
//! library in the process. The system also reuses ids, so a report counts for the thread that had the id
//! at its time.
//!
//! In a nested PID namespace the agent sees *inner* ids. A thread that is gone before its inner id has
//! been translated is kept under a *stand-in*: that id with the bit [`PID_LIMIT`] set.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use kymo_linux::namespaces::{InnerIds, PID_LIMIT};
use kymo_linux::proc::Task;
use kymo_store::{Nanos, PartWriter, ProcessId, Thread, ThreadId};
use rustc_hash::FxHashMap;

/// How many ended threads are remembered, as samples and GPU records name them late.
const MAX_ENDED: usize = 16_384;

struct KnownThread {
    id: ThreadId,
    /// What has been stored of the thread.
    record: Thread,
}

impl KnownThread {
    fn has_ended_before(&self, time: u64) -> bool {
        self.record.end.is_some_and(|end| end.0 < time)
    }
}

struct EndedThread {
    tid: u32,
    id: ThreadId,
}

/// A thread that is gone, and whose real id is not known. These are ordered by their starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Unidentified {
    /// When the agent first reported it.
    start: u64,
    stand_in: u32,
}

/// The result of [`Threads::identify`].
#[derive(PartialEq)]
pub enum Identification {
    /// The thread has its real id, or the agent has not reported it.
    Done,
    /// The thread that fits has no end yet. Ask again once the agent's next reports have been taken.
    TryAgain,
}

/// The threads of one process.
pub struct Threads {
    process: ProcessId,
    /// The last thread that had each system id.
    known: FxHashMap<u32, KnownThread>,
    /// The threads that can be forgotten, the oldest first.
    ended: VecDeque<EndedThread>,
    unidentified: BTreeSet<Unidentified>,
    /// Translates the ids that the process sees, if it is in a PID namespace below ours.
    pub inner_ids: Option<InnerIds>,
}

impl Threads {
    /// The threads of a process of which none is known yet.
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            known: FxHashMap::default(),
            ended: VecDeque::new(),
            unidentified: BTreeSet::new(),
            inner_ids: None,
        }
    }

    /// Our system id, or a stand-in, for a thread that the process itself has named.
    pub fn outer_id(&mut self, tid: u32) -> u32 {
        self.inner_ids
            .as_mut()
            .map_or(tid, |ids| ids.translate(tid))
    }

    /// Gives our id `tid` to the thread that the agent has reported within the kernel's `life` of it.
    /// Call it for threads in the order of their starts, which is that of their inner ids too.
    ///
    /// The agent reports no end for a thread that the end of its process has ended. That cannot be told
    /// from a report that is yet to be taken, so such a thread is chosen only if `is_final`.
    pub fn identify(&mut self, tid: u32, life: Range<u64>, is_final: bool) -> Identification {
        let Some(inner_ids) = &mut self.inner_ids else {
            return Identification::Done;
        };
        let highest_inner = inner_ids.highest_possible(tid);
        let first_starting_at = |start| Unidentified { start, stand_in: 0 };
        let starts = first_starting_at(life.start)..first_starting_at(life.end.max(life.start));
        let ends_in_life =
            |thread: &KnownThread| thread.record.end.is_none_or(|end| end.0 < life.end);
        let fits = |candidate: &&Unidentified| {
            candidate.stand_in & !PID_LIMIT <= highest_inner
                && self
                    .known
                    .get(&candidate.stand_in)
                    .is_some_and(ends_in_life)
        };
        let candidates = self.unidentified.range(starts).filter(fits);
        let Some(&found) = candidates.min_by_key(|candidate| candidate.stand_in) else {
            return Identification::Done;
        };
        let has_no_end = self
            .known
            .get(&found.stand_in)
            .is_some_and(|thread| thread.record.end.is_none());
        if has_no_end && !is_final {
            return Identification::TryAgain;
        }
        self.unidentified.remove(&found);
        inner_ids.pair(found.stand_in & !PID_LIMIT, tid);
        // The kernel's word of the thread's start and end is still to be taken, and stores this change.
        if let Some(mut thread) = self.known.remove(&found.stand_in) {
            thread.record.tid = tid;
            self.ended.push_back(EndedThread { tid, id: thread.id });
            self.known.insert(tid, thread);
        }
        Identification::Done
    }

    /// Returns the thread that had `tid` at `time`, which is added if it is new. An empty `name` leaves
    /// a known thread's as it is.
    pub fn find_or_add(
        &mut self,
        tid: u32,
        name: &str,
        time: u64,
        part: &mut PartWriter,
    ) -> ThreadId {
        if let Some(thread) = self.known.get(&tid)
            && !thread.has_ended_before(time)
        {
            let id = thread.id;
            self.rename(tid, name, part);
            return id;
        }
        let record = Thread {
            process: self.process,
            tid,
            name: name.into(),
            start: Nanos(time),
            end: None,
        };
        let id = part.add_thread(&record);
        self.known.insert(tid, KnownThread { id, record });
        if tid & PID_LIMIT != 0 {
            self.unidentified.insert(Unidentified {
                start: time,
                stand_in: tid,
            });
        }
        id
    }

    /// Takes the kernel's word that a thread began, which may come after the agent's.
    pub fn start(&mut self, Task { pid, tid }: Task, name: &str, time: u64, part: &mut PartWriter) {
        let is_new = self
            .known
            .get(&tid)
            .is_none_or(|thread| thread.has_ended_before(time));
        self.find_or_add(tid, if is_new { name } else { "" }, time, part);
        // The agent sees a thread only once it has had a CPU. A main thread begins with its process.
        if let Some(thread) = self.known.get_mut(&tid)
            && time < thread.record.start.0
            && tid != pid
        {
            thread.record.start = Nanos(time);
            part.update_thread(thread.id, &thread.record);
        }
    }

    /// The last thread that had `tid`.
    pub fn latest(&self, tid: u32) -> Option<ThreadId> {
        self.known.get(&tid).map(|thread| thread.id)
    }

    /// Stores a thread's new name, unless that is empty.
    pub fn rename(&mut self, tid: u32, name: &str, part: &mut PartWriter) {
        if let Some(thread) = self.known.get_mut(&tid)
            && thread.record.name != name
            && !name.is_empty()
        {
            thread.record.name = name.into();
            part.update_thread(thread.id, &thread.record);
        }
    }

    /// Stores a thread's end and its last name. Of two reports, the later time counts.
    pub fn end(&mut self, tid: u32, name: String, time: u64, part: &mut PartWriter) {
        let Some(KnownThread { id, record }) = self.known.get_mut(&tid) else {
            return;
        };
        if record.end.is_none() {
            self.ended.push_back(EndedThread { tid, id: *id });
        }
        record.name = name;
        record.end = record.end.max(Some(Nanos(time)));
        part.update_thread(*id, record);

        self.forget_oldest();
    }

    fn forget_oldest(&mut self) {
        if self.unidentified.len() > MAX_ENDED {
            self.unidentified.pop_first();
        }
        while self.ended.len() > MAX_ENDED
            && let Some(EndedThread { tid, id }) = self.ended.pop_front()
        {
            // A newer thread may have the system id by now.
            if self.latest(tid) == Some(id) {
                self.known.remove(&tid);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestRun;

    #[test]
    fn an_id_that_is_used_again_is_a_new_thread() {
        let (_run, mut part) = TestRun::create();
        let mut threads = Threads::new(ProcessId(0));
        let first = threads.find_or_add(7, "a", 10, &mut part);
        threads.end(7, "a".into(), 20, &mut part);
        assert_eq!(threads.find_or_add(7, "", 20, &mut part), first);
        assert_ne!(threads.find_or_add(7, "b", 21, &mut part), first);
    }

    #[test]
    fn the_kernels_late_report_gives_the_start_and_not_the_name() {
        let (_run, mut part) = TestRun::create();
        let mut threads = Threads::new(ProcessId(0));
        threads.find_or_add(7, "worker", 10, &mut part);
        threads.start(Task { pid: 1, tid: 7 }, "parent", 4, &mut part);
        let record = &threads.known[&7].record;
        assert_eq!((&*record.name, record.start), ("worker", Nanos(4)));
    }
}
