//! The memory that all processes of a causal run share with the recorder, and the rules of delay.
//!
//! A causal *experiment* predicts what making some *selected* code faster would gain. The code is made
//! to seem faster by pausing all other threads while it runs, and the effect shows in how often the
//! program passes its *progress points*. [`ExperimentState::delay`] is the pause that is due so far, and each
//! thread keeps how much of that it has *settled*. A thread's virtual time is the real time less what
//! it has settled. Times are nanoseconds of `CLOCK_MONOTONIC`.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::message::{SourceTag, notices};
use crate::wire::wire_enum;

/// The tag of the notices about causal experiments.
pub const SOURCE: SourceTag = SourceTag::new(*b"ca");

/// The real-time signal that samples each thread, and is kept from the program.
pub const SIGNAL: i32 = 62;
/// The CPU time between a thread's samples. In a virtual machine each can cost 50 µs.
pub const PERIOD_NS: u64 = 2_000_000;
/// The most pieces that the selected code can have, in all processes.
pub const MAX_RANGES: usize = 1 << 14;
/// How many samples can wait for the recorder.
pub const MAX_SAMPLES: usize = 1 << 14;
/// The most progress points. A latency point takes two.
pub const MAX_POINTS: usize = 256;
/// The longest name of a progress point. A longer name loses its start.
pub const MAX_NAME: usize = 200;

notices! {
    /// What disturbs causal experiments.
    CausalNotice of SOURCE {
        /// A process or a thread cannot take part.
        NoExperiments = 1,
        /// A thread is sampled by a coarse timer, as perf is refused.
        CoarseExperiments = 2,
        /// The program has tried to handle [`SIGNAL`], which is the number.
        SignalReserved = 3,
    }
}

wire_enum! {
    /// What a visit to a progress point means. The numbers are those of the Coz profiler.
    Visit {
        /// A piece of work is done.
        Throughput = 1,
        /// A request has come.
        Arrival = 2,
        /// A request has been served.
        Departure = 3,
    }
}

/// The counter of one progress point, which is a named place in the program.
#[repr(C, align(64))]
pub struct ProgressPoint {
    /// How often the program has passed the point. Coz's macros add to this themselves.
    pub visits: AtomicU64,
    /// Coz's macros take the word after the count to be theirs too.
    _backoff: AtomicU64,
    /// A hash of the point's kind and name, or zero while this entry is free.
    key: AtomicU64,
    /// A [`Visit`], once the name is there.
    kind: AtomicU32,
    name: [AtomicU8; MAX_NAME],
}

impl ProgressPoint {
    /// Returns the point's kind and the bytes of its name, if the entry is in use.
    pub fn describe(&self) -> Option<(Visit, impl Iterator<Item = u8>)> {
        let kind = Visit::from_wire(self.kind.load(Acquire))?;
        let bytes = self.name.iter().map(|byte| byte.load(Relaxed));
        Some((kind, bytes.take_while(|byte| *byte != 0)))
    }

    /// Whether this entry is the point with `key`. A free entry becomes that point.
    fn is_or_becomes(&self, key: u64, kind: Visit, name: &[u8]) -> bool {
        let current = self.key.load(Relaxed);
        if current != 0 {
            return current == key;
        }
        if let Err(winner) = self.key.compare_exchange(0, key, Relaxed, Relaxed) {
            return winner == key;
        }
        for (target, byte) in self.name.iter().zip(name) {
            target.store(*byte, Relaxed);
        }
        self.kind.store(kind as u32, Release);
        true
    }
}

/// Hashes a point's kind and name. The result is never zero, which marks a free entry.
fn point_key(kind: Visit, name: &[u8]) -> u64 {
    /// 2^64 divided by the golden ratio, which spreads small differences over the high bits.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut key = kind as u64;
    for byte in name {
        key = (key.rotate_left(8) ^ u64::from(*byte)).wrapping_mul(MULTIPLIER);
    }
    key | 1
}

/// A piece of the selected code in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodeRange {
    /// The process's id.
    pub pid: u32,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
}

/// Where a sample found a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledAddress {
    /// The process's id.
    pub pid: u32,
    /// The thread's program counter.
    pub address: u64,
}

/// A [`CodeRange`] in shared memory.
#[repr(C)]
struct SharedRange {
    pid: AtomicU32,
    start: AtomicU64,
    end: AtomicU64,
}

/// A [`SampledAddress`] in shared memory. An address of zero marks an empty entry.
#[repr(C)]
struct SharedSample {
    pid: AtomicU32,
    address: AtomicU64,
}

/// The state of a causal run's experiments, which is the whole of the shared file. It starts as zeros.
#[repr(C)]
pub struct ExperimentState {
    /// The pause that is due from every thread.
    pub delay: AtomicU64,
    /// What was due when the last experiment ended, and is no longer asked for.
    pub waived: AtomicU64,
    /// How much faster the selected code is to seem.
    pub percent: AtomicU64,
    /// Nothing is delayed after this time. The recorder moves it on for as long as it lives.
    pub deadline: AtomicU64,
    /// Not zero if threads are to be sampled by timers, even where perf is allowed.
    pub wants_timers: AtomicU64,
    range_count: AtomicU64,
    /// The pieces of the selected code, in order.
    ranges: [SharedRange; MAX_RANGES],
    /// How many samples have fallen in the selected code.
    pub selected: AtomicU64,
    /// How long threads have slept.
    pub paused: AtomicU64,
    /// How often any thread has written to a pipe or a socket.
    pub writes: AtomicU64,
    /// How many samples have been added.
    pub sample_count: AtomicU64,
    /// The latest samples, each at its number modulo the length.
    samples: [SharedSample; MAX_SAMPLES],
    /// Not zero once a progress point has found no room.
    pub has_lost_points: AtomicU64,
    /// A hash table of the progress points.
    pub points: [ProgressPoint; MAX_POINTS],
}

impl ExperimentState {
    /// Returns how long a thread that has settled this much still has to pause.
    pub fn owed(&self, settled: u64) -> u64 {
        let settled = settled.max(self.waived.load(Relaxed));
        self.delay.load(Relaxed).saturating_sub(settled)
    }

    /// Returns what a thread has settled once it has paused for `time` more.
    pub fn after_pause(&self, settled: u64, time: u64) -> u64 {
        settled.max(self.waived.load(Relaxed)).saturating_add(time)
    }

    /// Returns what a thread has settled once it has run the selected code for `time`.
    ///
    /// Faster code would have saved `percent` of that time. The thread settles this share without
    /// pausing, and the other threads come to owe it, unless they have run the code too.
    pub fn after_selected(&self, settled: u64, time: u64) -> u64 {
        let share = time * self.percent.load(Relaxed).min(100) / 100;
        if share == 0 {
            return settled;
        }
        let settled = self.after_pause(settled, share);
        self.delay.fetch_max(settled, Relaxed);
        settled
    }

    /// Returns what a thread has settled once another has woken it, which is everything. The waker
    /// had paused first, so the wait was already longer by that much.
    pub fn after_waking(&self, settled: u64) -> u64 {
        settled.max(self.delay.load(Relaxed))
    }

    /// Replaces the selected code with `ranges`, which are sorted. A sample that comes during the
    /// change may be judged by either selection.
    pub fn select(&self, ranges: impl Iterator<Item = CodeRange>) {
        let mut count = 0;
        for (shared, range) in self.ranges.iter().zip(ranges) {
            shared.pid.store(range.pid, Relaxed);
            shared.start.store(range.start, Relaxed);
            shared.end.store(range.end, Relaxed);
            count += 1;
        }
        self.range_count.store(count, Release);
    }

    /// Whether this address of this process is in the selected code.
    pub fn is_selected(&self, pid: u32, address: u64) -> bool {
        let count = self.range_count.load(Acquire) as usize;
        let ranges = self.ranges.get(..count).unwrap_or_default();
        let after = ranges.partition_point(|range| {
            (range.pid.load(Relaxed), range.start.load(Relaxed)) <= (pid, address)
        });
        let Some(range) = after.checked_sub(1).and_then(|index| ranges.get(index)) else {
            return false;
        };
        range.pid.load(Relaxed) == pid && address < range.end.load(Relaxed)
    }

    /// Tells the recorder which code runs, so that it can choose what to select.
    pub fn add_sample(&self, pid: u32, address: u64) {
        let number = self.sample_count.fetch_add(1, Relaxed);
        let sample = &self.samples[number as usize % MAX_SAMPLES];
        sample.pid.store(pid, Relaxed);
        sample.address.store(address, Release);
    }

    /// Takes the sample with this number, unless it is not there yet or has been taken.
    pub fn take_sample(&self, number: u64) -> Option<SampledAddress> {
        let sample = &self.samples[number as usize % MAX_SAMPLES];
        match sample.address.swap(0, Acquire) {
            0 => None,
            address => Some(SampledAddress {
                pid: sample.pid.load(Relaxed),
                address,
            }),
        }
    }

    /// Returns the progress point of this kind and name, which is added if it is new and there is room.
    pub fn point(&self, kind: Visit, name: &[u8]) -> Option<&ProgressPoint> {
        let name = &name[name.len().saturating_sub(MAX_NAME)..];
        let key = point_key(kind, name);
        let first = (key >> 40) as usize;
        for step in 0..MAX_POINTS {
            let point = &self.points[(first + step) % MAX_POINTS];
            if point.is_or_becomes(key, kind, name) {
                return Some(point);
            }
        }
        self.has_lost_points.store(1, Relaxed);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(percent: u64) -> Box<ExperimentState> {
        // SAFETY: the state holds only atomic integers, for which zero is valid.
        let state: Box<ExperimentState> = unsafe { Box::new_zeroed().assume_init() };
        state.percent.store(percent, Relaxed);
        state
    }

    /// A simulated thread, which works for some ticks in each round.
    #[derive(Clone, Copy, Default)]
    struct Worker {
        work: u64,
        is_selected: bool,
        done: u64,
        settled: u64,
        has_arrived: bool,
    }

    fn worker(work: u64, is_selected: bool) -> Worker {
        Worker {
            work,
            is_selected,
            ..Worker::default()
        }
    }

    const TICK: u64 = 100;

    /// Runs the workers until all have arrived at a barrier, and returns the real time that took.
    fn run_round(state: &ExperimentState, workers: &mut [Worker]) -> u64 {
        let mut time = 0;
        loop {
            for worker in workers.iter_mut() {
                worker.has_arrived |=
                    worker.done == worker.work && state.owed(worker.settled) < TICK;
            }
            if workers.iter().all(|worker| worker.has_arrived) {
                return time;
            }
            let debts = Vec::from_iter(workers.iter().map(|worker| state.owed(worker.settled)));
            for (worker, owed) in workers.iter_mut().zip(debts) {
                if worker.has_arrived {
                    continue;
                }
                if owed >= TICK {
                    worker.settled = state.after_pause(worker.settled, TICK);
                } else {
                    worker.done += 1;
                    let selected_time = TICK * u64::from(worker.is_selected);
                    worker.settled = state.after_selected(worker.settled, selected_time);
                }
            }
            time += TICK;
        }
    }

    /// Returns the virtual ticks of ten rounds, for speed-ups of 0, 25, 50, 75 and 100%.
    fn virtual_ticks(workers: &[Worker]) -> [u64; 5] {
        [0, 25, 50, 75, 100].map(|percent| {
            let state = state(percent);
            let mut workers = workers.to_vec();
            let mut time = 0;
            for _ in 0..10 {
                time += run_round(&state, &mut workers);
                for worker in &mut workers {
                    worker.settled = state.after_waking(worker.settled);
                    worker.done = 0;
                    worker.has_arrived = false;
                }
            }
            (time - state.delay.load(Relaxed)) / TICK
        })
    }

    #[test]
    fn faster_code_gains_until_another_thread_is_the_slowest() {
        let workers = [worker(200, true), worker(100, false)];
        assert_eq!(virtual_ticks(&workers), [2000, 1500, 1000, 1000, 1000]);
    }

    #[test]
    fn faster_code_off_the_critical_path_gains_nothing() {
        let workers = [worker(200, false), worker(100, true)];
        assert_eq!(virtual_ticks(&workers), [2000; 5]);
    }

    #[test]
    fn threads_that_all_run_the_selected_code_do_not_pause_each_other() {
        let workers = [worker(200, true), worker(200, true), worker(40, false)];
        assert_eq!(virtual_ticks(&workers), [2000, 1500, 1000, 500, 400]);
    }

    #[test]
    fn nothing_is_owed_from_an_earlier_experiment() {
        let state = state(50);
        assert_eq!(state.after_selected(0, 1000), 500);
        assert_eq!(state.owed(0), 500);
        state.waived.store(500, Relaxed);
        assert_eq!(state.owed(0), 0);
        assert_eq!(state.after_selected(0, 100), 550);
        assert_eq!(state.owed(0), 50);
    }

    #[test]
    fn selected_code_is_told_apart_by_process() {
        let state = state(0);
        let range = |pid, start, end| CodeRange { pid, start, end };
        state.select([range(1, 10, 20), range(1, 30, 40), range(2, 5, 15)].into_iter());
        let places = [(1, 9), (1, 10), (1, 20), (1, 39), (2, 4), (2, 14), (3, 14)];
        assert_eq!(
            places.map(|(pid, address)| state.is_selected(pid, address)),
            [false, true, false, true, false, true, false]
        );
    }

    #[test]
    fn points_are_told_apart_by_kind_and_name_until_the_table_is_full() {
        let state = state(0);
        for number in (0..=255u8).cycle().take(512) {
            let kind = [Visit::Arrival, Visit::Departure][usize::from(number % 2)];
            let point = state.point(kind, &[b'a', number / 2 + 1]).unwrap();
            point.visits.fetch_add(1, Relaxed);
        }
        for point in &state.points {
            assert_eq!(point.visits.load(Relaxed), 2);
        }
        assert!(state.point(Visit::Throughput, b"more").is_none());
        assert_eq!(state.has_lost_points.load(Relaxed), 1);
    }

    #[test]
    fn a_long_name_keeps_its_end() {
        let state = state(0);
        let name = [&b"lost"[..], &[b'x'; MAX_NAME]].concat();
        let point = state.point(Visit::Throughput, &name).unwrap();
        let (kind, kept) = point.describe().unwrap();
        assert_eq!(kind, Visit::Throughput);
        assert!(kept.eq([b'x'; MAX_NAME]));
    }

    #[test]
    fn a_sample_is_taken_once() {
        let state = state(0);
        assert_eq!(state.take_sample(0), None);
        state.add_sample(7, 0x1000);
        let expected = SampledAddress {
            pid: 7,
            address: 0x1000,
        };
        assert_eq!(state.take_sample(0), Some(expected));
        assert_eq!(state.take_sample(0), None);
    }
}
