//! Traces the critical path backwards from the end of a run.
//!
//! The walk stays on a thread until it meets a wait. It then passes to whoever has ended that wait,
//! which is another thread or a GPU stream, since only their work could have made it shorter. At the
//! start of a thread it passes to the thread's creator.

use kymo_store::{Nanos, ThreadId};

use super::wait_graph::{WAKE_SLACK, WaitGraph};
use crate::aggregate::accumulators::wait_intervals::{GpuStreamId, QUEUE_DELAY, StreamWork, Wait};
use crate::aggregate::wait_class::WaitClass;

/// Threads may seem to wait for each other. After this many handovers at one instant, the wait is
/// taken as the last thread's own.
const MAX_HANDOVERS_AT_ONCE: u32 = 4;

/// Something that does work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    /// A thread on a CPU.
    Thread(ThreadId),
    /// A stream on a GPU.
    Stream(GpuStreamId),
}

#[derive(Clone, Copy, PartialEq)]
pub enum SegmentKind {
    Work,
    /// A wait that could not be followed to anyone else.
    Wait,
}

/// A stretch of the critical path that lies on one actor.
pub struct Segment {
    pub actor: Actor,
    pub start: Nanos,
    pub end: Nanos,
    pub kind: SegmentKind,
}

/// Calls `visit` with each segment of the critical path, the last first.
pub fn walk_backwards(graph: &WaitGraph, visit: impl FnMut(Segment)) {
    let Some(thread) = graph.last_thread() else {
        return;
    };
    let time = graph.lifetime(thread).to;
    let mut walk = Walk {
        graph,
        visit,
        thread,
        time,
        last_wait_end: time,
        handovers_at_once: 0,
        left_wait: None,
    };
    loop {
        if let Some(wait) = graph.last_wait(walk.thread, walk.time) {
            walk.pass_wait(wait);
            continue;
        }
        let born = graph.lifetime(walk.thread).from;
        walk.go_back_to(born, SegmentKind::Work);
        match graph.creator(walk.thread) {
            Some(creator) if born > graph.extent.from => walk.thread = creator,
            _ => return,
        }
    }
}

struct Walk<'a, V> {
    graph: &'a WaitGraph<'a>,
    visit: V,
    /// The thread that the walk is on.
    thread: ThreadId,
    /// How far back the walk has come.
    time: Nanos,
    last_wait_end: Nanos,
    /// How many waits in a row have been met at `last_wait_end`.
    handovers_at_once: u32,
    /// The last wait that the walk has left for the thread that ended it.
    left_wait: Option<Wait>,
}

impl<V: FnMut(Segment)> Walk<'_, V> {
    /// Puts the time since `start` on the path, for the current thread.
    fn go_back_to(&mut self, start: Nanos, kind: SegmentKind) {
        (self.visit)(Segment {
            actor: Actor::Thread(self.thread),
            start,
            end: self.time,
            kind,
        });
        self.time = self.time.min(start);
    }

    /// Goes back to the end of the current thread's `wait`, and on to whatever has ended it.
    fn pass_wait(&mut self, mut wait: Wait) {
        wait.end = wait.end.min(self.time);
        self.go_back_to(wait.end, SegmentKind::Work);
        if wait.end == self.last_wait_end {
            self.handovers_at_once += 1;
        } else {
            self.last_wait_end = wait.end;
            self.handovers_at_once = 0;
        }

        if self.handovers_at_once < MAX_HANDOVERS_AT_ONCE {
            if wait.class == WaitClass::Gpu
                && let Some(work) = self.graph.last_work(self.thread, wait.start, wait.end)
            {
                return self.follow_queue(work);
            }
            if let Some(waker) = self.graph.waker(wait) {
                return self.hand_over(wait, waker);
            }
        }
        match self.left_wait.take() {
            Some(question) if is_answer(wait, question) => {
                self.go_back_to(question.start.min(self.time), SegmentKind::Wait);
                self.thread = question.thread;
            }
            _ => self.go_back_to(wait.start, SegmentKind::Wait),
        }
    }

    /// Goes back through `last` and the GPU work that it was queued behind, to the thread that has
    /// launched the first.
    fn follow_queue(&mut self, last: StreamWork) {
        let mut next = Some(last);
        while let Some(work) = next {
            (self.visit)(Segment {
                actor: Actor::Stream(work.stream),
                start: work.start,
                end: self.time,
                kind: SegmentKind::Work,
            });
            self.thread = work.launcher.unwrap_or(self.thread);
            self.time = work.start;
            next = self.graph.last_work(
                self.thread,
                self.time.saturating_sub(QUEUE_DELAY),
                self.time,
            );
        }
    }

    fn hand_over(&mut self, wait: Wait, waker: ThreadId) {
        // A waker that has gone on to a wait of its own did its part before that.
        if let Some(own_wait) = self.graph.last_wait(waker, self.time)
            && own_wait.end > self.time
            && own_wait.start > wait.start
        {
            self.go_back_to(own_wait.start, SegmentKind::Wait);
        }
        self.left_wait = Some(wait);
        self.thread = waker;
    }
}

/// Whether `wait` was ended by the thread that then began `question`, as when a worker is woken by a
/// request whose sender waits for the reply. It was, if the two are under 1% of its length apart.
fn is_answer(wait: Wait, question: Wait) -> bool {
    let distance = wait.end.abs_diff(question.start).max(WAKE_SLACK / 10);
    distance * 100 < wait.duration()
}
