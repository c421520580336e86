//! The sampling rate that fits `--budget`, the share of a program's time that recording may cost.

use kymo_linux::perf::DEFAULT_FREQUENCY;

/// What one sample costs the program, in nanoseconds: an interrupt in a virtual machine, with its
/// copy of the stack.
pub const SAMPLE_NS: f64 = 25_000.0;
/// The part of a budget that sampling gets, unless its rate is given. The rest is for tracing.
const SAMPLING_SHARE: f64 = 0.2;

/// The samples in a second, where the user gives no rate. `budget` is a share of the time, from 0
/// to 1.
pub fn default_frequency(budget: Option<f64>) -> u32 {
    let Some(budget) = budget else {
        return DEFAULT_FREQUENCY;
    };
    let nanoseconds_a_second = budget * SAMPLING_SHARE * 1e9;
    let affordable = (nanoseconds_a_second / SAMPLE_NS).round() as u32;
    affordable.clamp(1, DEFAULT_FREQUENCY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_gets_a_fifth_of_the_budget() {
        // A fifth of 5% is 10 ms a second, which pays for 400 samples of 25 µs.
        assert_eq!(default_frequency(Some(0.05)), 400);
    }

    #[test]
    fn the_rate_stays_between_one_and_the_default() {
        assert_eq!(default_frequency(Some(1e-9)), 1);
        assert_eq!(default_frequency(Some(1.0)), 1000);
        assert_eq!(default_frequency(None), 1000);
    }
}
