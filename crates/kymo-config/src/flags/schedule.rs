//! The flags that say when to record, and how they become a [`Schedule`] of recording windows.
//! The comments on the fields are the help text.

use kymo_patch::Pattern;

use crate::options::schedule::{Period, RegionTrigger, Schedule, ScheduleClock};
use crate::values::parse_seconds;

/// The shortest recording window, in nanoseconds. The recorder looks at CPU time no more often.
const MIN_DURATION_NS: u64 = 1_000_000;

/// The flags about recording windows.
#[derive(clap::Args)]
#[command(next_help_heading = "Windows (their end stops the recording, never the program)")]
pub(crate) struct ScheduleFlags {
    /// Start recording after this many seconds
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    delay: Option<u64>,
    /// Record for this many seconds
    #[arg(long, value_name = "S", value_parser = parse_duration)]
    duration: Option<u64>,
    /// Wait and then record, COUNT times [default: for ever]; several periods follow one another
    #[arg(long, value_name = "DELAY:DURATION[:COUNT]", value_delimiter = ',', value_parser = parse_period)]
    #[arg(conflicts_with_all = ["delay", "duration"])]
    period: Vec<Period>,
    /// What those seconds are measured on
    #[arg(long, default_value = "wall")]
    clock: Clock,
    /// Start recording, or the delay, when a function or NVTX range that matches is first entered
    #[arg(long, value_name = "REGEX")]
    start_at: Option<Pattern>,
    /// Record only while some thread is inside a function or NVTX range that matches
    #[arg(long, value_name = "REGEX", conflicts_with = "start_at")]
    during: Option<Pattern>,
    /// Record only from cudaProfilerStart to cudaProfilerStop, roctxProfilerResume to Pause, or
    /// kymo.start to stop
    #[arg(long, conflicts_with_all = ["start_at", "during"])]
    profiler_api: bool,
    /// Record nothing before `kymo control start`
    #[arg(long, conflicts_with_all = ["delay", "start_at"])]
    start_paused: bool,
    /// Keep only the last S seconds: at the end, at a crash, or for `kymo control dump`
    #[arg(long, value_name = "S", value_parser = parse_duration)]
    pub last: Option<u64>,
}

/// A value of `--clock`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Clock {
    /// Elapsed time
    Wall,
    /// The CPU time of all threads and processes
    Cpu,
}

impl ScheduleFlags {
    pub fn into_schedule(self) -> Schedule {
        let mut periods = self.period;
        if periods.is_empty() {
            periods.push(Period {
                delay: self.delay.unwrap_or(0),
                duration: self.duration,
                repeats: Some(0),
            });
        }
        let trigger = match (self.start_at, self.during) {
            (Some(region), _) => Some(RegionTrigger::StartAt(region)),
            (None, Some(region)) => Some(RegionTrigger::During(region)),
            (None, None) => self.profiler_api.then_some(RegionTrigger::ProfilerCalls),
        };
        Schedule {
            periods,
            clock: match self.clock {
                Clock::Wall => ScheduleClock::Wall,
                Clock::Cpu => ScheduleClock::Cpu,
            },
            starts_paused: self.start_paused,
            trigger,
        }
    }
}

/// Reads the seconds that a window lasts, as nanoseconds.
fn parse_duration(text: &str) -> Result<u64, String> {
    match parse_seconds(text) {
        Ok(nanoseconds) if nanoseconds >= MIN_DURATION_NS => Ok(nanoseconds),
        _ => Err("write seconds above zero, such as 2.5, and at least 0.001".into()),
    }
}

/// Reads `DELAY:DURATION[:COUNT]`. A count of zero, or none, is for ever.
fn parse_period(text: &str) -> Result<Period, String> {
    let fields: Vec<&str> = text.split(':').collect();
    let (delay, duration, count) = match fields[..] {
        [delay, duration] => (delay, duration, "0"),
        [delay, duration, count] => (delay, duration, count),
        _ => return Err("write DELAY:DURATION or DELAY:DURATION:COUNT, such as 10:0.5:3".into()),
    };
    let Ok(count) = count.parse::<u32>() else {
        return Err("write the count as a whole number, or 0 for ever".into());
    };
    Ok(Period {
        delay: parse_seconds(delay)?,
        duration: Some(parse_duration(duration)?),
        repeats: count.checked_sub(1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::translated::parse_flags;

    #[test]
    fn a_delay_and_a_duration_make_one_window() {
        let flags: ScheduleFlags = parse_flags(["--delay=2", "--duration=0.5"]).unwrap();
        let only = Period {
            delay: 2_000_000_000,
            duration: Some(500_000_000),
            repeats: Some(0),
        };
        assert_eq!(flags.into_schedule().periods, [only]);
    }

    #[test]
    fn a_period_repeats_once_less_than_its_count_or_for_ever() {
        let repeats = |text| parse_period(text).unwrap().repeats;
        assert_eq!(repeats("1:2:3"), Some(2));
        assert_eq!(repeats("1:2:0"), None);
        assert_eq!(repeats("1:2"), None);
    }

    #[test]
    fn a_malformed_or_too_short_period_is_refused() {
        for text in ["1", "1:2:3:4", "1:2:-1", "1:0.0009", ":1"] {
            assert!(parse_period(text).is_err(), "{text}");
        }
    }
}
