//! Reads the Python call stacks of one process's threads, from outside that process.
//!
//! It finds each thread's `PyThreadState`, follows its chain of frames, and looks up each frame's
//! code object. The sampler and the threads that read frames all share one [`Process`].

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kymo_abi::python::{Activation, Layout, MAX_SAMPLED_FRAMES};
use rustc_hash::FxHashMap;

use super::code::{Code, Codes, Lookup};
use super::remote_heap::RemoteHeap;
use kymo_linux::clock;

/// A longer list of threads is taken for a loop.
const MAX_STATES: usize = 16_384;
/// The offset of `PyThreadState.next`.
const NEXT_STATE: u64 = 8;

/// A thread's frames, as its interpreter holds them.
pub struct FrameChain {
    /// The frames, innermost first.
    pub frames: Vec<Activation>,
    /// Whether the chain reaches the outermost frame.
    pub is_whole: bool,
}

impl FrameChain {
    /// Drops the inner frames that are not in `other` too, and says whether all are.
    pub fn keep_calls_shared_with(&mut self, other: &Self) -> bool {
        let mut shared = 0;
        for (own, other) in self.frames.iter().rev().zip(other.frames.iter().rev()) {
            if (own.frame, own.code) != (other.frame, other.code) {
                break;
            }
            shared += 1;
            // A frame that has moved on may have made another call since.
            if own.offset != other.offset {
                break;
            }
        }
        let dropped = self.frames.len() - shared;
        self.frames.drain(..dropped);
        dropped == 0
    }
}

/// A thread's frames with their code, innermost first.
pub struct PythonStack {
    pub frames: Vec<PythonFrame>,
    pub is_whole: bool,
}

/// One Python frame with its code.
pub struct PythonFrame {
    /// `None` if the frame points to no code object, or outside of one.
    pub code: Option<Arc<Code>>,
    /// The address of the code object.
    address: u64,
    /// How many bytes into its bytecode the frame is.
    pub offset: u32,
    /// Whether it is the outermost that one call of the evaluator runs.
    pub is_entry: bool,
}

impl PythonStack {
    /// Whether every frame has a code object. A chain that was changing as it was read is likely to
    /// fail this test.
    pub fn is_valid(&self) -> bool {
        self.frames.iter().all(|frame| frame.code.is_some())
    }
}

/// Where the interpreter keeps one thread's state.
#[derive(Clone, Copy)]
struct ThreadState {
    /// The address of the `PyThreadState`.
    address: u64,
    /// The thread's `pthread_t`.
    thread: u64,
}

/// The CPython interpreter in one profiled process.
pub struct Process {
    layout: Layout,
    /// The addresses of `_PyRuntime`.
    runtime: Range<u64>,
    /// The addresses of the evaluator's code.
    pub evaluator: Vec<Range<u64>>,
    codes: Mutex<Codes>,
    /// The states that have been found, by system thread id.
    states: Mutex<FxHashMap<u32, ThreadState>>,
}

impl Process {
    pub fn new(layout: Layout, runtime: Range<u64>, evaluator: Vec<Range<u64>>) -> Self {
        Self {
            layout,
            runtime,
            evaluator,
            codes: Mutex::default(),
            states: Mutex::default(),
        }
    }

    /// The interpreter of a forked child.
    pub fn forked(&self) -> Self {
        let codes = Mutex::new(self.codes().clone());
        Self {
            codes,
            ..Self::new(self.layout, self.runtime.clone(), self.evaluator.clone())
        }
    }

    /// A reader for one thread's frames.
    pub fn heap(&self, tid: u32) -> RemoteHeap {
        // From 3.11 on frames lie side by side. Before, each is an object of its own.
        RemoteHeap::new(tid, if self.layout.minor() < 11 { 512 } else { 4096 })
    }

    /// Whether `address` is in the evaluator's code.
    pub fn evaluates(&self, address: u64) -> bool {
        self.evaluator.iter().any(|code| code.contains(&address))
    }

    /// Whether a thread that waits on this futex waits for the main interpreter's GIL. That lies in
    /// `_PyRuntime`, while the semaphores of all other locks lie on the heap or on their waiters' stacks.
    pub fn is_gil(&self, futex: u64) -> bool {
        self.runtime.contains(&futex)
    }

    fn codes(&self) -> MutexGuard<'_, Codes> {
        self.codes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn states(&self) -> MutexGuard<'_, FxHashMap<u32, ThreadState>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Forgets the state of a thread that has ended, or that turns out to run no Python.
    pub fn forget_thread(&self, tid: u32) {
        self.states().remove(&tid);
    }

    /// Reads the stack of a thread that is blocked at this stack pointer.
    pub fn read_stack(&self, tid: u32, stack_pointer: u64) -> Option<PythonStack> {
        let chain = self.read_chain(tid, stack_pointer)?;
        let stack = self.resolve(tid, &chain.frames, chain.is_whole);
        stack.is_valid().then_some(stack)
    }

    /// Reads the frames of the thread whose native stack holds `stack_pointer`.
    pub fn read_chain(&self, tid: u32, stack_pointer: u64) -> Option<FrameChain> {
        let mut heap = self.heap(tid);
        self.known_chain(&mut heap)
            .or_else(|| self.find_chain(&mut heap, stack_pointer))
    }

    /// The frames of a thread that has been found before. `None` if it has none now.
    pub fn known_chain(&self, heap: &mut RemoteHeap) -> Option<FrameChain> {
        let state = self.states().get(&heap.tid()).copied()?;
        heap.refresh();
        self.chain(heap, state)
    }

    /// Searches all of the interpreter's threads for the one with this stack pointer.
    pub fn find_chain(&self, heap: &mut RemoteHeap, stack_pointer: u64) -> Option<FrameChain> {
        heap.forget();
        let state = self.find_state(heap, stack_pointer);
        heap.forget();
        self.states().insert(heap.tid(), state?);
        self.chain(heap, state?)
    }

    fn chain(&self, heap: &mut RemoteHeap, state: ThreadState) -> Option<FrameChain> {
        let thread = heap.word(state.address.wrapping_add(self.layout.state_thread()))?;
        // A freed state may have gone to another thread.
        if thread != state.thread {
            return None;
        }
        let mut frames = Vec::new();
        let word = &mut |address| heap.word(address);
        let keep = |frame| frames.push(frame);
        let is_whole = self
            .layout
            .walk_at_most(MAX_SAMPLED_FRAMES, state.address, word, keep)?;
        let (last, inner) = frames.split_last()?;
        let is_loop = !is_whole && inner.iter().any(|frame| frame.frame == last.frame);
        (!is_loop).then_some(FrameChain { frames, is_whole })
    }

    /// Finds the state of the thread with this stack pointer. libc keeps a thread's `pthread_t`
    /// just above its stack, but for the main thread's. Unlike a system id, it is in the state in
    /// every version, and it is the same in a container.
    fn find_state(&self, heap: &mut RemoteHeap, stack_pointer: u64) -> Option<ThreadState> {
        let all = self.all_states(heap)?;
        let above = all
            .iter()
            .map(|state| state.thread)
            .filter(|thread| *thread > stack_pointer);
        // The lists have the newest state first, so the main thread's is the last.
        let thread = above.min().unwrap_or(all.last()?.thread);
        // A thread has a state in each interpreter that it has entered.
        all.into_iter()
            .filter(|state| state.thread == thread)
            .find(|state| {
                let innermost = self
                    .layout
                    .innermost(state.address, &mut |at| heap.word(at));
                innermost.is_some_and(|frame| frame != 0)
            })
    }

    fn all_states(&self, heap: &mut RemoteHeap) -> Option<Vec<ThreadState>> {
        let layout = &self.layout;
        let mut field = |object: u64, offset| heap.word(object.checked_add(offset)?);
        let (mut all, mut steps) = (Vec::new(), 0..MAX_STATES);
        let mut interpreter = field(self.runtime.start, layout.runtime_interpreters())?;
        while interpreter != 0 && steps.next().is_some() {
            let mut address = field(interpreter, layout.interpreter_threads())?;
            while address != 0 && steps.next().is_some() {
                all.push(ThreadState {
                    address,
                    thread: field(address, layout.state_thread())?,
                });
                address = field(address, NEXT_STATE)?;
            }
            interpreter = field(interpreter, layout.interpreter_next())?;
        }
        Some(all)
    }

    /// Finds the code of frames that were read just now, or that the thread `tid` has sent.
    pub fn resolve(&self, tid: u32, frames: &[Activation], is_whole: bool) -> PythonStack {
        let mut stack = self.resolve_quickly(tid, frames, is_whole);
        self.check_old_code(tid, &mut stack);
        stack
    }

    /// Like [`Self::resolve`], for when the thread is being held up. It takes code that has lived
    /// long on trust, which [`Self::check_old_code`] must make up for.
    pub fn resolve_quickly(&self, tid: u32, frames: &[Activation], is_whole: bool) -> PythonStack {
        let (mut codes, now) = (self.codes(), clock::now());
        let mut resolved = Vec::with_capacity(frames.len());
        for &Activation {
            code: address,
            offset,
            copy,
            is_entry,
            ..
        } in frames
        {
            let is_innermost = resolved.is_empty();
            let mut lookup = Lookup {
                tid,
                layout: &self.layout,
                address,
                offset,
                now,
                is_innermost,
            };
            if copy != 0 {
                // A function is better than none, even at its first line.
                lookup.offset = codes.offset_in_copy(&lookup, copy).unwrap_or(0);
            }
            let code = codes.old(&lookup).or_else(|| codes.find(&lookup));
            resolved.push(PythonFrame {
                code,
                address,
                offset: lookup.offset,
                is_entry,
            });
        }
        PythonStack {
            frames: resolved,
            is_whole,
        }
    }

    /// Renames the frames whose long-lived code has given its address to other code.
    pub fn check_old_code(&self, tid: u32, stack: &mut PythonStack) {
        let now = clock::now();
        for (index, frame) in stack.frames.iter_mut().enumerate() {
            let PythonFrame {
                address, offset, ..
            } = *frame;
            let is_innermost = index == 0;
            let lookup = Lookup {
                tid,
                layout: &self.layout,
                address,
                offset,
                now,
                is_innermost,
            };
            // The lock is taken anew each time, as a reader that waits for it misses its moment.
            let mut codes = self.codes();
            if codes.old(&lookup).is_some() {
                frame.code = codes.find(&lookup).or(frame.code.take());
            }
        }
    }
}
