//! The memory that all processes of a causal run share with the recorder, and the rules of delay.
//!
//! Code is made to seem faster by pausing all other threads while it runs. [`Lab::delay`] is the pause
//! that is due so far, and each thread keeps how much of it it has *settled*. A thread's virtual time is
//! the real time less that. Times are nanoseconds of `CLOCK_MONOTONIC`.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::wire_enum;

/// The real-time signal that is kept from the program.
pub const SIGNAL: i32 = 62;
/// The CPU time between a thread's samples. In a virtual machine each can cost 50 µs.
pub const PERIOD_NS: u64 = 2_000_000;
/// The most pieces that the selected code can have, in all processes.
pub const MAX_RANGES: usize = 1 << 14;
/// How many samples can wait for the recorder.
pub const MAX_SAMPLES: usize = 1 << 14;
/// The most progress points. A latency point takes two.
pub const MAX_POINTS: usize = 256;
/// Of a longer name, the end is kept.
pub const MAX_NAME: usize = 200;

wire_enum! {
    /// What a visit to a progress point means. The numbers are Coz's.
    Visit {
        /// A piece of work is done.
        Throughput = 1,
        /// A request has come.
        Arrival = 2,
        /// One has been served.
        Departure = 3,
    }
}

/// One progress point's counter.
#[repr(C, align(64))]
pub struct Point {
    /// Coz's macros add to this themselves, and take the next word to be theirs too.
    pub visits: AtomicU64,
    _backoff: AtomicU64,
    /// A hash of its kind and name, or zero while it is free.
    key: AtomicU64,
    /// A [`Visit`], once the name is there.
    kind: AtomicU32,
    name: [AtomicU8; MAX_NAME],
}

impl Point {
    /// Its kind and the bytes of its name, if it is in use.
    pub fn describe(&self) -> Option<(Visit, impl Iterator<Item = u8>)> {
        let name = self
            .name
            .iter()
            .map(|it| it.load(Relaxed))
            .take_while(|it| *it != 0);
        Some((Visit::from_wire(self.kind.load(Acquire))?, name))
    }
}

/// All zero is its start.
#[repr(C)]
pub struct Lab {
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
    /// The process, the start and the end of each piece of the selected code, in order.
    ranges: [[AtomicU64; 3]; MAX_RANGES],
    /// The samples in the selected code.
    pub selected: AtomicU64,
    /// How long threads have slept.
    pub paused: AtomicU64,
    /// How often any thread has written to a pipe or a socket.
    pub writes: AtomicU64,
    /// How many samples have been added.
    pub sample_count: AtomicU64,
    /// The process and the address of each of the last.
    samples: [[AtomicU64; 2]; MAX_SAMPLES],
    /// Not zero once a point has found no room.
    pub has_lost_points: AtomicU64,
    /// In no order.
    pub points: [Point; MAX_POINTS],
}

impl Lab {
    /// What a thread that has settled this much still has to pause.
    pub fn owed(&self, settled: u64) -> u64 {
        self.delay
            .load(Relaxed)
            .saturating_sub(settled.max(self.waived.load(Relaxed)))
    }

    /// What a thread has settled once it has paused for `time` more.
    pub fn after_pause(&self, settled: u64, time: u64) -> u64 {
        settled.max(self.waived.load(Relaxed)).saturating_add(time)
    }

    /// The same once it has run the selected code for `time`. It is let off its share of that, and the
    /// others owe it, unless they have run the code too.
    pub fn after_selected(&self, settled: u64, time: u64) -> u64 {
        let share = time * self.percent.load(Relaxed).min(100) / 100;
        if share == 0 {
            return settled;
        }
        let settled = self.after_pause(settled, share);
        self.delay.fetch_max(settled, Relaxed);
        settled
    }

    /// The same once another thread has woken it. That one had paused first, so the wait was already longer.
    pub fn after_waking(&self, settled: u64) -> u64 {
        settled.max(self.delay.load(Relaxed))
    }

    /// A sample that comes during the change may be judged by either selection.
    pub fn select(&self, ranges: impl Iterator<Item = [u64; 3]>) {
        let mut count = 0;
        for (place, range) in self.ranges.iter().zip(ranges) {
            place
                .iter()
                .zip(range)
                .for_each(|(word, it)| word.store(it, Relaxed));
            count += 1;
        }
        self.range_count.store(count, Release);
    }

    /// Whether that address of that process is in the selected code.
    pub fn is_selected(&self, pid: u64, address: u64) -> bool {
        let all = self
            .ranges
            .get(..self.range_count.load(Acquire) as usize)
            .unwrap_or_default();
        let after = all.partition_point(|[own, start, _]| {
            (own.load(Relaxed), start.load(Relaxed)) <= (pid, address)
        });
        let last = after.checked_sub(1).and_then(|index| all.get(index));
        last.is_some_and(|[own, _, end]| own.load(Relaxed) == pid && address < end.load(Relaxed))
    }

    /// Tells the recorder what runs.
    pub fn add_sample(&self, pid: u64, address: u64) {
        let [own, place] =
            &self.samples[self.sample_count.fetch_add(1, Relaxed) as usize % MAX_SAMPLES];
        own.store(pid, Relaxed);
        place.store(address, Release);
    }

    /// The one of that number, unless it is not there yet or has been taken.
    pub fn take_sample(&self, number: u64) -> Option<[u64; 2]> {
        let [pid, address] = &self.samples[number as usize % MAX_SAMPLES];
        let address = Some(address.swap(0, Acquire)).filter(|it| *it != 0)?;
        Some([pid.load(Relaxed), address])
    }

    /// The point of that name, which is added if it is new and there is room.
    pub fn point(&self, kind: Visit, name: &[u8]) -> Option<&Point> {
        let name = &name[name.len().saturating_sub(MAX_NAME)..];
        let key = name.iter().fold(kind as u64, |key, it| {
            (key << 8 ^ key >> 56 ^ u64::from(*it)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        }) | 1;
        let mut candidates =
            (0..MAX_POINTS).map(|step| &self.points[((key >> 40) as usize + step) % MAX_POINTS]);
        let found = candidates.find(|it| match it.key.load(Relaxed) {
            0 => match it.key.compare_exchange(0, key, Relaxed, Relaxed) {
                Ok(_) => {
                    it.name
                        .iter()
                        .zip(name)
                        .for_each(|(to, byte)| to.store(*byte, Relaxed));
                    it.kind.store(kind as u32, Release);
                    true
                }
                Err(other) => other == key,
            },
            other => other == key,
        });
        if found.is_none() {
            self.has_lost_points.store(1, Relaxed);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;

    use super::*;

    fn lab(percent: u64) -> Box<Lab> {
        // SAFETY: it holds only atomics, for which zero is valid.
        let lab: Box<Lab> = unsafe { Box::new_zeroed().assume_init() };
        lab.percent.store(percent, Relaxed);
        lab
    }

    /// Simulates threads that work for some ticks, in the selected code or not, and then meet at a
    /// barrier. Returns the virtual ticks of ten such rounds.
    fn rounds(percent: u64, threads: &[(u64, bool)]) -> u64 {
        const TICK: u64 = 100;
        let (lab, mut settled, mut time) = (lab(percent), [0; 3], 0);
        for _ in 0..10 {
            let (mut done, mut has_arrived) = ([0; 3], [false; 3]);
            loop {
                for (index, (work, _)) in threads.iter().enumerate() {
                    has_arrived[index] |= done[index] == *work && lab.owed(settled[index]) < TICK;
                }
                if has_arrived[..threads.len()].iter().all(|it| *it) {
                    break;
                }
                let owed = settled.map(|it| lab.owed(it));
                for (index, (_, is_selected)) in
                    threads.iter().enumerate().filter(|it| !has_arrived[it.0])
                {
                    if owed[index] >= TICK {
                        settled[index] = lab.after_pause(settled[index], TICK);
                    } else {
                        done[index] += 1;
                        settled[index] =
                            lab.after_selected(settled[index], TICK * u64::from(*is_selected));
                    }
                }
                time += TICK;
            }
            settled = settled.map(|it| lab.after_waking(it));
        }
        (time - lab.delay.load(Relaxed)) / TICK
    }

    #[test]
    fn virtual_time_is_what_faster_code_would_take() {
        let percents = [0, 25, 50, 75, 100];
        assert_eq!(
            percents.map(|it| rounds(it, &[(200, true), (100, false)])),
            [2000, 1500, 1000, 1000, 1000]
        );
        assert_eq!(
            percents.map(|it| rounds(it, &[(200, false), (100, true)])),
            [2000; 5]
        );
        assert_eq!(
            percents.map(|it| rounds(it, &[(200, true), (200, true), (40, false)])),
            [2000, 1500, 1000, 500, 400]
        );
    }

    #[test]
    fn nothing_is_owed_from_an_earlier_experiment() {
        let lab = lab(50);
        assert_eq!((lab.after_selected(0, 1000), lab.owed(0)), (500, 500));
        lab.waived.store(500, Relaxed);
        assert_eq!(
            (lab.owed(0), lab.after_selected(0, 100), lab.owed(0)),
            (0, 550, 50)
        );
    }

    #[test]
    fn ranges_are_by_process_and_points_by_kind_and_name() {
        let lab = lab(0);
        lab.select([[1, 10, 20], [1, 30, 40], [2, 5, 15]].into_iter());
        let places = [(1, 9), (1, 10), (1, 20), (1, 39), (2, 4), (2, 14), (3, 14)];
        assert_eq!(
            places.map(|(pid, address)| lab.is_selected(pid, address)),
            [false, true, false, true, false, true, false]
        );
        for name in (0..=255).cycle().take(512) {
            let point = lab.point(
                [Visit::Arrival, Visit::Departure][name as usize % 2],
                &[b'a', name / 2 + 1],
            );
            point.unwrap().visits.fetch_add(1, Relaxed);
        }
        assert!(lab.points.iter().all(|it| it.visits.load(Relaxed) == 2));
        assert!(
            lab.point(Visit::Throughput, b"more").is_none()
                && lab.has_lost_points.load(Relaxed) == 1
        );
    }
}
