//! The interpreter in one process, and its threads' frames.

use kymo_abi::python::{Activation, Version};

use super::Evaluations;
use super::code::Codes;
use super::heap::Heap;
use crate::clock;
use crate::sampling::paths::{Marker, Paths};

const MAX_STATES: usize = 16_384;
/// Where `_Py_DebugOffsets` has those of the first interpreter, of the next, and of their threads.
const DEBUG_OFFSETS: [u64; 3] = [40, 64, 72];

#[derive(Clone)]
pub struct Process {
    version: Version,
    /// The address of `_PyRuntime`.
    runtime: u64,
    codes: Codes,
}

impl Process {
    pub fn new(version: Version, runtime: u64) -> Self {
        Self { version, runtime, codes: Codes::default() }
    }

    /// The `PyThreadState` of the thread that has this stack pointer, with its `pthread_t`.
    ///
    /// libc keeps that just above the thread's stack, but for the main thread's. Unlike a system id, it
    /// is there in every version, and the same in a container.
    pub(super) fn find_state(&self, heap: &mut Heap, pointer: u64) -> Option<[u64; 2]> {
        let version = self.version;
        let [first, next, threads] = match version.minor() {
            ..13 => [version.runtime_interpreters(), 0, version.interpreter_threads()],
            _ => DEBUG_OFFSETS.map(|it| heap.word(self.runtime, it).unwrap_or(0)),
        };
        let (mut interpreter, mut running) = (heap.word(self.runtime, first)?, Vec::new());
        let mut steps = 0..MAX_STATES;
        while interpreter != 0 && steps.next().is_some() {
            let mut state = heap.word(interpreter, threads)?;
            while state != 0 && steps.next().is_some() {
                if version.innermost(state, &mut |it| heap.word(it, 0)).is_some_and(|it| it != 0) {
                    running.push([state, heap.word(state, version.state_thread())?]);
                }
                state = heap.word(state, 8)?;
            }
            interpreter = heap.word(interpreter, next)?;
        }
        let above = running.iter().filter(|[_, thread]| *thread > pointer).min_by_key(|it| it[1]);
        // The lists have the newest first.
        above.or(running.last()).copied()
    }

    /// Innermost first. `None` unless that is still the thread's state, and has frames.
    pub(super) fn frames(
        &self,
        heap: &mut Heap,
        [state, thread]: [u64; 2],
    ) -> Option<Vec<Activation>> {
        let mut frames = Vec::new();
        (heap.word(state, self.version.state_thread())? == thread).then_some(())?;
        self.version.walk(state, &mut |it| heap.word(it, 0), |it| frames.push(it))?;
        (!frames.is_empty()).then_some(frames)
    }

    /// Also says whether every frame's code was found.
    pub(super) fn locate(
        &mut self,
        heap: &mut Heap,
        frames: &[Activation],
        paths: &mut Paths,
    ) -> (Evaluations, bool) {
        let (mut all, mut is_whole, now) = (Evaluations::new(), true, clock::now());
        for frame in frames.iter().rev() {
            all.extend((frame.is_entry || all.is_empty()).then(Vec::new));
            let location = self.codes.locate((self.version, now), heap, *frame, paths);
            is_whole &= location.is_some();
            let location = location.unwrap_or_else(|| Some(paths.marker(Marker::Unknown)));
            all.last_mut().into_iter().for_each(|it| it.extend(location));
        }
        (all, is_whole)
    }

    /// For frames that a thread has sent itself.
    pub fn locate_sent(
        &mut self,
        pid: u32,
        frames: &[Activation],
        paths: &mut Paths,
    ) -> Evaluations {
        self.locate(&mut Heap::of(pid), frames, paths).0
    }
}
