//! The host's waits for the GPUs, and whose fault it is when one is too long.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::CudaGroup;
use super::stream::Stream;
use crate::Error;

/// A stream has at most twice as many under way. The driver would block on a full one, without a timeout.
const BATCH_CALLS: u32 = 256;
/// Operations under way move about twice this, so that the timeout need not cover many long ones.
const BATCH_BYTES: u64 = 1 << 30;
/// A longer pause between two looks was the host's own, as when it is stopped.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// In this time, waiting kernels hear the alarm and say whom they wait for.
const LAST_WORDS: Duration = Duration::from_millis(50);

impl CudaGroup {
    fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams
            .iter()
            .filter(|it| self.stream(it.rank).rank == it.rank)
    }

    /// Waits for all work, and says when each rank's was seen to be done.
    pub(super) fn settle(&self) -> Result<Vec<Instant>, Error> {
        self.mark()?;
        self.await_marks()
    }

    /// Keeps the host from running far ahead, after `bytes` more. All work so far must be able to end.
    pub(super) fn pace(&self, rank: u32, bytes: u64) -> Result<(), Error> {
        self.unmarked_bytes.update(|it| it.saturating_add(bytes));
        if self.stream(rank).calls.get() >= BATCH_CALLS || self.unmarked_bytes.get() >= BATCH_BYTES
        {
            // The GPUs have the newer batch to go on with.
            self.await_marks()?;
            self.mark()?;
        }
        Ok(())
    }

    fn mark(&self) -> Result<(), Error> {
        self.unmarked_bytes.set(0);
        self.streams().try_for_each(Stream::mark)
    }

    fn await_marks(&self) -> Result<Vec<Instant>, Error> {
        let (mut busy, mut last) = (Vec::from_iter(self.streams()), Instant::now());
        let (mut ends, mut waited) = (vec![last; self.streams.len()], Duration::ZERO);
        while !busy.is_empty() {
            for index in (0..busy.len()).rev() {
                if busy[index].has_reached_mark()? {
                    ends[busy.remove(index).rank as usize] = Instant::now();
                }
            }
            let now = Instant::now();
            waited += LONGEST_PAUSE.min(now - std::mem::replace(&mut last, now));
            // Kernels that give up end too, so this comes after the last look as well.
            if self.alarm.is_raised.load(SeqCst) != 0 || waited >= self.timeout && !busy.is_empty()
            {
                return Err(self.give_up());
            }
        }
        Ok(self
            .streams
            .iter()
            .map(|it| ends[self.stream(it.rank).rank as usize])
            .collect())
    }

    fn give_up(&self) -> Error {
        self.alarm.is_raised.store(1, SeqCst);
        std::thread::sleep(LAST_WORDS);
        // Most ranks that are waited for only wait themselves.
        let missed =
            (0..self.room.ranks).filter(|it| self.alarm.is_missed[*it as usize].load(SeqCst) != 0);
        let culprit = missed.min_by_key(|it| self.alarm.is_stuck[*it as usize].load(SeqCst));
        // Where no rank waits for another, a kernel or a copy has outlasted the timeout by itself.
        let busy = || {
            self.streams()
                .find(|it| !matches!(it.has_reached_mark(), Ok(true)))
        };
        Error::Silent(
            culprit.or_else(|| Some(busy()?.rank)).unwrap_or(0),
            self.timeout,
        )
    }
}
