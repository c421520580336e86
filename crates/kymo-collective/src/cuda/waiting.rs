//! The host's waits for the GPUs, and the search for the rank at fault when one is too long.
//!
//! The driver's own waits have no timeout. So the host puts a *mark* (a CUDA event) into each
//! stream, and polls until the GPUs have reached them all.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::cuda::ranks::GpuRanks;
use crate::cuda::stream::Stream;
use crate::error::Error;

/// The most calls between two marks, so a stream has at most twice as many under way. The driver
/// would block on a full stream, without a timeout.
const BATCH_CALLS: u32 = 256;
/// The most bytes between two marks, so that the timeout need not cover many long operations.
const BATCH_BYTES: u64 = 1 << 30;
/// A longer pause between two polls was the host's own, as when it is stopped, and counts as this.
const MAX_COUNTED_PAUSE: Duration = Duration::from_millis(100);
/// How often the host looks whether the waiting kernels have seen the alarm, and noted whom they
/// wait for.
const ALARM_POLL_PERIOD: Duration = Duration::from_millis(50);
/// How many times it looks. On a busy GPU the kernels answer late, and a stream that hangs never
/// does.
const MAX_ALARM_POLLS: u32 = 40;

/// Waits for all enqueued work, and returns when each rank's was seen to be done.
pub fn synchronize(group: &GpuRanks) -> Result<Vec<Instant>, Error> {
    mark_streams(group)?;
    await_marks(group)
}

/// Keeps the host from running far ahead of the GPUs, after it has enqueued work of `rank` that
/// moves `bytes`. All work so far must be able to end without any that follows.
pub fn throttle(group: &GpuRanks, rank: u32, bytes: u64) -> Result<(), Error> {
    group
        .bytes_since_mark
        .update(|sum| sum.saturating_add(bytes));
    let calls = group.active_stream(rank).calls_since_mark.get();
    if calls >= BATCH_CALLS || group.bytes_since_mark.get() >= BATCH_BYTES {
        // This waits for the batch before, so the GPUs have the newer one to go on with.
        await_marks(group)?;
        mark_streams(group)?;
    }
    Ok(())
}

fn mark_streams(group: &GpuRanks) -> Result<(), Error> {
    group.bytes_since_mark.set(0);
    group.active_streams().try_for_each(Stream::mark)
}

fn await_marks(group: &GpuRanks) -> Result<Vec<Instant>, Error> {
    let mut busy: Vec<&Stream> = group.active_streams().collect();
    let mut last_poll = Instant::now();
    let mut end_times = vec![last_poll; group.ranks.len()];
    let mut waited = Duration::ZERO;
    while !busy.is_empty() {
        for index in (0..busy.len()).rev() {
            if busy[index].has_reached_mark()? {
                end_times[busy.remove(index).rank as usize] = Instant::now();
            }
        }
        let now = Instant::now();
        waited += MAX_COUNTED_PAUSE.min(now - last_poll);
        last_poll = now;
        // Kernels that give up end too, so the alarm counts even if no stream is busy any more.
        let is_alarm_raised = group.alarm.is_raised.load(SeqCst) != 0;
        if is_alarm_raised || (waited >= group.timeout && !busy.is_empty()) {
            return Err(give_up(group));
        }
    }
    let end_of = |rank| end_times[group.active_stream(rank).rank as usize];
    Ok((0..group.size.ranks).map(end_of).collect())
}

/// Makes all waiting kernels end, and names the rank that they waited for.
fn give_up(group: &GpuRanks) -> Error {
    let alarm = group.alarm;
    alarm.is_raised.store(1, SeqCst);
    for _ in 0..MAX_ALARM_POLLS {
        std::thread::sleep(ALARM_POLL_PERIOD);
        if first_busy_rank(group).is_none() {
            break;
        }
    }
    // Most ranks that are waited for only wait themselves, so one that does not is preferred.
    let missed =
        (0..group.size.ranks).filter(|rank| alarm.is_missed[*rank as usize].load(SeqCst) != 0);
    let culprit = missed.min_by_key(|rank| alarm.is_stuck[*rank as usize].load(SeqCst));
    // Where no rank waits for another, a kernel or a copy has outlasted the timeout by itself.
    let rank = culprit.or_else(|| first_busy_rank(group)).unwrap_or(0);
    Error::Silent {
        rank,
        timeout: group.timeout,
    }
}

fn first_busy_rank(group: &GpuRanks) -> Option<u32> {
    let busy = group
        .active_streams()
        .find(|stream| !matches!(stream.has_reached_mark(), Ok(true)))?;
    Some(busy.rank)
}
