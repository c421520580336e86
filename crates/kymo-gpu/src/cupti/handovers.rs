//! The times in which a process's own profiler had CUPTI, and what that does to Kymo's records.

use kymo_abi::cupti::State;
use kymo_abi::gpu::{Marker, MarkerKind};
use kymo_store::{PartWriter, UNRECORDED_GPU_WORK};

use crate::Context;
use crate::events::Events;

/// The key of the range that covers a pause. The program's ranges count up from 1.
const PAUSE_KEY: u64 = u64::MAX;

#[derive(Default)]
pub struct Handovers {
    /// When the pause began, during one.
    paused_since: Option<u64>,
    paused_ns: u64,
    /// Whether Kymo has given CUPTI up, and has not begun to take it back.
    is_away: bool,
    has_handed_over: bool,
    has_read_along: bool,
    /// What is added to CUPTI's correlation ids, so that they stay unique in the process.
    correlation_base: u64,
    highest_correlation: u64,
    /// Whether CUPTI has changed hands since the last id. It may then count from 1 again.
    may_have_restarted: bool,
}

impl Handovers {
    /// Hears that thread `tid` has changed the state of the recording at `ticks`.
    pub fn change(
        &mut self,
        state: State,
        ticks: u64,
        tid: u32,
        events: &mut Events,
        context: &mut impl Context,
    ) {
        let is_away = matches!(state, State::Paused | State::ReadingAlong);
        self.may_have_restarted |= std::mem::replace(&mut self.is_away, is_away) != is_away;
        self.has_handed_over = true;
        self.has_read_along |= state == State::ReadingAlong;
        events.collectives.miss_kernels();

        let is_paused = matches!(state, State::Paused | State::Resuming);
        if is_paused == self.paused_since.is_some() {
            return;
        }
        let time = context.time(ticks);
        let mut mark = |kind| {
            let marker = Marker {
                kind,
                ticks,
                tid,
                key: PAUSE_KEY,
                bytes: None,
            };
            let texts = [&b""[..], UNRECORDED_GPU_WORK.as_bytes()];
            events
                .markers
                .take(marker, texts, &mut events.stream, context);
        };
        if let Some(since) = self.paused_since.take() {
            self.paused_ns += time.saturating_sub(since);
            mark(MarkerKind::End);
        } else {
            self.paused_since = Some(time);
            mark(MarkerKind::Start);
        }
    }

    /// The id under which a correlation id of CUPTI's is stored.
    pub fn correlation(&mut self, raw: u32) -> u64 {
        if raw == 0 {
            return 0;
        }
        let is_taken = self.correlation_base + u64::from(raw) <= self.highest_correlation;
        if std::mem::take(&mut self.may_have_restarted) && is_taken {
            self.correlation_base = self.highest_correlation;
        }
        let id = self.correlation_base + u64::from(raw);
        self.highest_correlation = self.highest_correlation.max(id);
        id
    }

    pub fn has_handed_over(&self) -> bool {
        self.has_handed_over
    }

    /// Stores the gaps. The process ended at `time`.
    pub fn finish(&self, time: u64, part: &mut PartWriter) {
        if !self.has_handed_over {
            return;
        }
        let last_pause = self
            .paused_since
            .map_or(0, |since| time.saturating_sub(since));
        let millis = (self.paused_ns + last_pause).div_ceil(1_000_000);
        let mut gap = format!(
            "The program ran a GPU profiler of its own, and Kymo handed CUPTI over to it. GPU work \
             is missing for {millis} ms, which show as {UNRECORDED_GPU_WORK}. Any GPU counters, PC \
             samples and unified memory end at the first handover"
        );
        if self.has_read_along {
            gap +=
                ". While it ran, Kymo read its records, which lack allocations and launch stacks";
        }
        part.gap(gap);
    }
}
