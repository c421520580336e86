//! Follows the *handovers* of CUPTI, NVIDIA's profiling library, which serves one tool at a time.
//!
//! When the program starts a profiler of its own, Kymo gives CUPTI up, and takes it back afterwards.
//! Each pause becomes a range in the run. CUPTI may then number its calls from 1 again, so those
//! *correlation ids* are shifted to stay unique.

use kymo_abi::gpu::cupti_messages::{CuptiState, RecordingState};
use kymo_abi::gpu::{Marker, MarkerKind, MarkerTexts};
use kymo_store::{Gap, Nanos, PartWriter, Ticks, UNRECORDED_GPU_WORK};

use crate::context::Context;
use crate::events::ProcessEvents;
use crate::payload::Malformed;

/// The key of the range that covers a pause. The program's ranges count up from 1.
const PAUSE_KEY: u64 = u64::MAX;

/// The handovers of one process.
#[derive(Default)]
pub struct Handovers {
    /// When the pause began, during one.
    paused_since: Option<Nanos>,
    /// The length of all pauses that have ended.
    paused_for: Nanos,
    /// Whether Kymo has given CUPTI up, and has not begun to take it back.
    is_away: bool,
    has_handed_over: bool,
    has_read_along: bool,
    /// What is added to CUPTI's correlation ids.
    correlation_base: u64,
    highest_correlation: u64,
    /// Whether CUPTI has changed hands since the last id.
    may_have_restarted: bool,
}

impl Handovers {
    /// Applies a change in what is recorded.
    pub fn change(
        &mut self,
        message: CuptiState,
        events: &mut ProcessEvents,
        context: &mut impl Context,
    ) -> Result<(), Malformed> {
        let state = RecordingState::from_wire(message.state as u32).ok_or(Malformed)?;
        let is_away = matches!(state, RecordingState::Paused | RecordingState::ReadingAlong);
        self.may_have_restarted |= self.is_away != is_away;
        self.is_away = is_away;
        self.has_handed_over = true;
        self.has_read_along |= state == RecordingState::ReadingAlong;
        events.collectives.note_missed_kernels();

        let is_paused = matches!(state, RecordingState::Paused | RecordingState::Resuming);
        if is_paused == self.paused_since.is_some() {
            return Ok(());
        }
        let time = context.time(Ticks(message.ticks));
        let kind = if let Some(since) = self.paused_since.take() {
            self.paused_for += time.saturating_sub(since);
            MarkerKind::End
        } else {
            self.paused_since = Some(time);
            MarkerKind::Start
        };
        let marker = Marker {
            kind,
            ticks: message.ticks,
            tid: message.tid as u32,
            key: PAUSE_KEY,
            bytes: None,
        };
        let texts = MarkerTexts {
            domain: b"",
            text: UNRECORDED_GPU_WORK.as_bytes(),
        };
        events
            .ranges
            .add_marker(marker, texts, &mut events.stream, context);
        Ok(())
    }

    /// The id under which one of CUPTI's correlation ids is stored. Zero means that there is none.
    pub fn unique_correlation(&mut self, cupti_id: u32) -> u64 {
        if cupti_id == 0 {
            return 0;
        }
        let is_taken = self.correlation_base + u64::from(cupti_id) <= self.highest_correlation;
        if std::mem::take(&mut self.may_have_restarted) && is_taken {
            self.correlation_base = self.highest_correlation;
        }
        let id = self.correlation_base + u64::from(cupti_id);
        self.highest_correlation = self.highest_correlation.max(id);
        id
    }

    /// Whether another profiler has had CUPTI at any time.
    pub fn has_handed_over(&self) -> bool {
        self.has_handed_over
    }

    /// Stores the gap of a process that has ended at `time`.
    pub fn finish(&self, time: Nanos, part: &mut PartWriter) {
        if !self.has_handed_over {
            return;
        }
        let last_pause = time.saturating_sub(self.paused_since.unwrap_or(time));
        let millis = (self.paused_for + last_pause).0.div_ceil(1_000_000);
        let mut text = format!(
            "The program ran a GPU profiler of its own, and Kymo handed CUPTI over to it. GPU work \
             is missing for {millis} ms, which show as {UNRECORDED_GPU_WORK}. Any GPU counters, PC \
             samples and unified memory end at the first handover"
        );
        if self.has_read_along {
            text +=
                ". While it ran, Kymo read its records, which lack allocations and launch stacks";
        }
        part.add_gap(Gap::new("cupti_handed_over", text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestProcess;

    #[test]
    fn ids_are_shifted_only_if_they_start_again_after_a_handover() {
        let mut handovers = Handovers::default();
        assert_eq!([7, 6].map(|id| handovers.unique_correlation(id)), [7, 6]);
        handovers.may_have_restarted = true;
        assert_eq!(handovers.unique_correlation(9), 9);
        handovers.may_have_restarted = true;
        assert_eq!(
            [0, 1, 2].map(|id| handovers.unique_correlation(id)),
            [0, 10, 11]
        );
    }

    #[test]
    fn a_pause_lasts_until_recording_has_resumed() {
        use RecordingState::{Paused, Recording, Resuming};
        let mut process = TestProcess::new();
        for (ticks, state) in [(10, Paused), (20, Resuming), (30, Recording)] {
            process.send(
                CuptiState {
                    ticks,
                    state: state as u64,
                    tid: 1,
                },
                b"",
            );
        }
        let recorded = process.finish();
        assert_eq!(
            recorded.timeline(),
            [format!("{UNRECORDED_GPU_WORK} 10..30")]
        );
        assert_eq!(recorded.gaps(), ["cupti_handed_over 1"]);
    }
}
