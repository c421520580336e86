//! Adds up the bytes that cross a GPU's PCIe link.
//!
//! The hardware's counters wrap at 32 bits, many times a second on a busy link. So they are looked
//! at more often than they are reported.

use std::time::Instant;

use super::card::TICK;

/// A number of bytes in each direction, as the GPU sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PcieBytes {
    pub received: u64,
    pub sent: u64,
}

/// The traffic on one link since it was last reported.
pub struct PcieTraffic {
    /// The hardware's counters at the last look.
    counters: PcieBytes,
    seen_at: Instant,
    /// The rate in the busier direction, between the last two looks.
    bytes_per_second: f64,
    unreported: PcieBytes,
    reported_at: Instant,
}

impl PcieTraffic {
    /// Starts counting from the hardware's `counters` as they are `now`.
    pub fn new(counters: PcieBytes, now: Instant) -> Self {
        Self {
            counters,
            seen_at: now,
            bytes_per_second: 0.0,
            unreported: PcieBytes::default(),
            reported_at: now,
        }
    }

    /// Takes a new look at the counters. Returns whether they may have gone all the way round since
    /// the last one, which they would have at the rate before that.
    pub fn observe(&mut self, counters: PcieBytes, now: Instant) -> bool {
        let received = increase(self.counters.received, counters.received);
        let sent = increase(self.counters.sent, counters.sent);
        let seconds = (now - self.seen_at).max(TICK).as_secs_f64();
        let is_late = self.bytes_per_second * seconds > u32::MAX.into();

        self.unreported.received = self.unreported.received.saturating_add(received);
        self.unreported.sent = self.unreported.sent.saturating_add(sent);
        self.counters = counters;
        self.seen_at = now;
        self.bytes_per_second = received.max(sent) as f64 / seconds;
        is_late
    }

    /// Returns the bytes since the last report, and the seconds in which they were counted.
    pub fn report(&mut self) -> (PcieBytes, f64) {
        let seconds = (self.seen_at - self.reported_at).as_secs_f64();
        self.reported_at = self.seen_at;
        (std::mem::take(&mut self.unreported), seconds)
    }
}

/// How much a counter has grown. One that has fallen has wrapped at 32 bits.
fn increase(before: u64, after: u64) -> u64 {
    let wrapped = after.wrapping_sub(before) as u32;
    after.checked_sub(before).unwrap_or(wrapped.into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn bytes(received: u64, sent: u64) -> PcieBytes {
        PcieBytes { received, sent }
    }

    #[test]
    fn traffic_is_summed_across_a_wrap_and_reported_once() {
        let start = Instant::now();
        let after = |millis| start + Duration::from_millis(millis);
        let mut traffic = PcieTraffic::new(bytes((1 << 32) - 100, 5), start);
        traffic.observe(bytes(20, 15), after(250));
        traffic.observe(bytes(50, 15), after(500));
        assert_eq!(traffic.report(), (bytes(150, 10), 0.5));
        assert_eq!(traffic.report(), (bytes(0, 0), 0.0));
    }

    #[test]
    fn a_look_is_late_if_the_last_rate_would_have_wrapped_the_counter() {
        let start = Instant::now();
        // 1 GB in 25 ms is 40 GB/s, at which 2^32 bytes take 107 ms.
        let is_late_after = |millis: u64| {
            let mut traffic = PcieTraffic::new(bytes(0, 0), start);
            assert!(!traffic.observe(bytes(0, 1_000_000_000), start + TICK));
            traffic.observe(bytes(0, 7), start + TICK + Duration::from_millis(millis))
        };
        assert!(!is_late_after(100));
        assert!(is_late_after(110));
    }
}
