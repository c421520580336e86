//! Starts and stops the sampling timers with their threads.

use crate::source::Source;

/// The source of samples where the recorder may not use perf.
pub struct TimerSampling;

impl Source for TimerSampling {
    fn start(&self) {
        super::install();
    }

    fn after_fork(&self) {
        super::start();
    }

    fn thread_ending(&self) {
        super::stop();
    }
}
