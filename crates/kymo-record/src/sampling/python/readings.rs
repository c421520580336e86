//! What one thread's Python frames have been of late, and which of that suits a sample.

use std::collections::VecDeque;

use super::heap::Heap;
use super::{Evaluations, Process, Role};
use crate::clock;
use crate::sampling::paths::Paths;
use crate::sampling::walk::Step;

const KEPT: usize = 48;
const MAX_DISTANCE_NS: u64 = 250_000_000;
/// A running thread can change its frames while they are followed.
const ATTEMPTS: usize = 4;
/// How far below the innermost evaluator return addresses are compared.
const REACH: u64 = 8 << 10;
/// A reading has this much more on either side, for samples at other depths.
const MARGIN: u64 = 4 << 10;

struct Reading {
    time: u64,
    evaluations: Evaluations,
    /// A piece of the native stack at that time, and its address.
    stack: (u64, Vec<u8>),
    /// Whether it suits a sample that was in native code.
    is_in_call: bool,
}

impl Reading {
    /// How many of these return addresses it has, from the first on.
    fn agreement(&self, slots: &[[u64; 2]]) -> usize {
        let (start, bytes) = &self.stack;
        let word = |place: u64| bytes.get(place.checked_sub(*start)? as usize..)?.first_chunk();
        slots.iter().take_while(|[place, pc]| word(*place) == Some(&pc.to_le_bytes())).count()
    }
}

/// What a sample says of the Python frames that it must have had.
struct Shape {
    pointer: u64,
    evaluators: usize,
    /// How many of those lie outside all foreign code.
    outer: usize,
    is_whole: bool,
    /// If it was in a native call: the place and value of each return address below the innermost
    /// evaluator, from there down, and how many of them tell which call that is.
    call: Option<(Vec<[u64; 2]>, usize)>,
}

impl Shape {
    fn of(steps: &[Step], is_whole: bool) -> Option<Self> {
        let is = |role| move |step: &&Step| step.role == role;
        let innermost = steps.iter().position(|it| it.role == Role::Evaluator)?;
        let pointer = steps[innermost].sp;
        let below = steps[..=innermost].iter().rev();
        let near =
            below.clone().take_while(|it| it.is_return && pointer.wrapping_sub(it.sp) < REACH);
        let slots = Vec::from_iter(near.map(|it| [it.sp.wrapping_sub(8), it.pc]));
        // The first is often a dispatcher, which many functions share.
        let foreign = below.enumerate().filter(|(_, it)| is(Role::Foreign)(it)).take(2).last();
        let outside = steps[innermost..].iter().skip_while(|it| it.role != Role::Foreign);
        Some(Self {
            pointer,
            evaluators: steps.iter().filter(is(Role::Evaluator)).count(),
            outer: outside.filter(is(Role::Evaluator)).count(),
            is_whole,
            call: foreign
                .map(|(place, _)| (slots.len().min(place + 1), slots))
                .map(|(needed, slots)| (slots, needed)),
        })
    }

    fn has_depth(&self, depth: usize) -> bool {
        depth == self.evaluators || !self.is_whole && depth > self.evaluators
    }

    /// The higher the better. `None` if the thread had moved on.
    fn rate(&self, reading: &Reading) -> Option<usize> {
        let depth = reading.evaluations.len();
        match &self.call {
            Some((slots, needed)) => {
                Some(reading.agreement(slots)).filter(|it| it >= needed && self.has_depth(depth))
            }
            None => (depth > self.outer).then_some((!reading.is_in_call).into()),
        }
    }
}

#[derive(Default)]
pub struct Readings {
    /// From [`Process::find_state`].
    state: Option<[u64; 2]>,
    /// The code of the outermost frame, which a torn reading seldom gets right.
    root: u64,
    attempted_at: u64,
    recent: VecDeque<Reading>,
    pub is_refused: bool,
}

impl Readings {
    /// The frames for a sample, and whether they are confirmed.
    pub fn for_sample(
        &mut self,
        (process, paths): (&mut Process, &mut Paths),
        (tid, time): (u32, u64),
        steps: &[Step],
        is_whole: bool,
    ) -> Option<(&Evaluations, bool)> {
        let shape = Shape::of(steps, is_whole)?;
        if self.attempted_at < time {
            self.attempted_at = clock::now();
            let reading = self.read(process, paths, tid, shape.pointer);
            self.recent.extend(reading);
            self.recent.drain(..self.recent.len().saturating_sub(KEPT));
        }
        if shape.call.is_some() {
            self.recent.iter_mut().for_each(|it| it.is_in_call |= shape.rate(it).is_some());
        }
        let near = self.recent.iter().filter(|it| it.time.abs_diff(time) <= MAX_DISTANCE_NS);
        let rated = near.map(|it| (shape.rate(it), it));
        let best =
            rated.max_by_key(|(rate, it)| (*rate, std::cmp::Reverse(it.time.abs_diff(time))));
        best.map(|(rate, it)| (&it.evaluations, rate.is_some()))
    }

    /// The same for a thread that is not running.
    pub fn for_wait(
        &mut self,
        (process, paths): (&mut Process, &mut Paths),
        tid: u32,
        steps: &[Step],
        is_whole: bool,
    ) -> Option<(Evaluations, bool)> {
        let shape = Shape::of(steps, is_whole)?;
        let reading = self.read(process, paths, tid, shape.pointer)?;
        let is_confirmed = shape.rate(&reading).is_some();
        Some((reading.evaluations, is_confirmed))
    }

    fn read(
        &mut self,
        process: &mut Process,
        paths: &mut Paths,
        tid: u32,
        pointer: u64,
    ) -> Option<Reading> {
        let mut heap = Heap::of(tid);
        let mut attempt = || {
            heap.forget();
            let state = self.state.take().or_else(|| process.find_state(&mut heap, pointer))?;
            heap.forget();
            let (time, frames) = (clock::now(), process.frames(&mut heap, state)?);
            // Near either end of the stack, the margins are not mapped.
            let stack = [(REACH + MARGIN, MARGIN), (REACH, 0), (1024, 0)].into_iter().find_map(
                |(below, above)| {
                    let start = pointer.checked_sub(below)?;
                    Some((start, heap.bytes(start, below + above)?))
                },
            )?;
            // If the thread has moved on meanwhile, that piece may be of another call.
            heap.forget();
            let is_still = process.frames(&mut heap, state).is_some_and(|it| it == frames);
            let stack = if is_still { stack } else { Default::default() };
            self.state = Some(state);
            let root = frames.last()?.code;
            (std::mem::replace(&mut self.root, root) == root).then_some(())?;
            let (evaluations, is_whole) = process.locate(&mut heap, &frames, paths);
            is_whole.then_some(Reading { time, evaluations, stack, is_in_call: false })
        };
        let reading = (0..ATTEMPTS).find_map(|_| attempt());
        self.is_refused |= heap.is_refused;
        reading
    }
}
