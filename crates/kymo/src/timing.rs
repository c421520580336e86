//! The flags that say when to record.

use kymo_record::{Pattern, Period, RegionTrigger, Schedule, ScheduleClock};

use kymo_config::values::parse_seconds;

const SHORTEST_NS: u64 = 1_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Windows (their end stops the recording, never the program)")]
pub struct Flags {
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
    /// Record only from cudaProfilerStart to cudaProfilerStop, roctxProfilerResume to Pause, or kymo.start to stop
    #[arg(long, conflicts_with_all = ["start_at", "during"])]
    profiler_api: bool,
    /// Record nothing before `kymo control start`
    #[arg(long, conflicts_with_all = ["delay", "start_at"])]
    start_paused: bool,
    /// Keep only the last S seconds: at the end, at a crash, or for `kymo control dump`
    #[arg(long, value_name = "S", value_parser = parse_duration)]
    pub last: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Clock {
    /// Elapsed time
    Wall,
    /// The CPU time of all threads and processes
    Cpu,
}

fn parse_duration(text: &str) -> Result<u64, String> {
    let nanoseconds = parse_seconds(text).ok().filter(|it| *it >= SHORTEST_NS);
    nanoseconds.ok_or("write seconds above zero, such as 2.5, and at least 0.001".into())
}

fn parse_period(text: &str) -> Result<Period, String> {
    let fields: Vec<_> = text.split(':').collect();
    let (delay, duration, count) = match fields[..] {
        [delay, duration] => (delay, duration, Ok(0)),
        [delay, duration, count] => (delay, duration, count.parse::<u32>()),
        _ => return Err("write DELAY:DURATION or DELAY:DURATION:COUNT, such as 10:0.5:3".into()),
    };
    let repeats = count
        .map_err(|_| "write the count as a whole number, or 0 for ever")?
        .checked_sub(1);
    Ok(Period {
        delay: parse_seconds(delay)?,
        duration: Some(parse_duration(duration)?),
        repeats,
    })
}

impl Flags {
    pub fn into_schedule(self) -> Schedule {
        let only = Period {
            delay: self.delay.unwrap_or(0),
            duration: self.duration,
            repeats: Some(0),
        };
        Schedule {
            periods: if self.period.is_empty() {
                vec![only]
            } else {
                self.period
            },
            clock: match self.clock {
                Clock::Wall => ScheduleClock::Wall,
                Clock::Cpu => ScheduleClock::Cpu,
            },
            starts_paused: self.start_paused,
            trigger: self
                .start_at
                .map(RegionTrigger::StartAt)
                .or(self.during.map(RegionTrigger::During))
                .or(self.profiler_api.then_some(RegionTrigger::ProfilerCalls)),
        }
    }
}
