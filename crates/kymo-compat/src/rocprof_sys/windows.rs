//! Translates the settings of rocprofiler-systems that say in which windows of time to record.

use anyhow::Result;

use super::periods::{Period, is_cpu_clock};
use super::settings::Settings;

/// The flags of `kymo run` for those windows.
pub fn flags(settings: &Settings) -> Result<Vec<String>> {
    let [delay, duration] = ["TRACE_DELAY", "TRACE_DURATION"].map(|name| settings.number(name));
    let first = (delay + duration > 0.0).then_some(Ok(Period {
        delay,
        duration,
        count: 1,
        is_on_cpu: None,
    }));
    let later = settings
        .list("TRACE_PERIODS")
        .map(|text| Period::read(text, duration));
    let periods = first.into_iter().chain(later).collect::<Result<Vec<_>>>()?;

    let usual = is_cpu_clock(settings.text("TRACE_PERIOD_CLOCK_ID"))?;
    let mut clocks = periods
        .iter()
        .map(|period| period.is_on_cpu.unwrap_or(usual));
    let is_on_cpu = clocks.next().unwrap_or(false);
    if clocks.any(|other| other != is_on_cpu) {
        settings.notice("TRACE_PERIODS", "all windows are on the clock of the first");
    }
    Ok(periods
        .iter()
        .map(Period::flag)
        .chain(is_on_cpu.then(|| "--clock=cpu".into()))
        .collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_above_a_tenth_are_rounded_up_to_tenths() {
        let times = [0.05, 0.1, 0.11, 0.3, 0.7, 0.75, 1.25, 60.0];
        assert_eq!(
            times.map(crate::rocprof_sys::periods::polled),
            [0.05, 0.1, 0.2, 0.3, 0.7, 0.8, 1.3, 60.0]
        );
    }
}
