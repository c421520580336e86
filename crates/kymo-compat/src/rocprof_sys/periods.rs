//! Reads the periods and clocks with which rocprofiler-systems says when to record.

use anyhow::{Context, Result, ensure};

use crate::words::{MAX_SECONDS, one_of, seconds};

/// The names of the clocks, in the order of their numbers. AMD's tool has no use for number 3.
pub const CLOCKS: &str = "realtime,monotonic,cputime,thread_cputime_id,monotonic_raw,realtime_coarse,monotonic_coarse,boottime";

/// AMD's tool looks at the clock this often, in seconds, and scripts rely on the late edges.
pub const POLL: f64 = 0.1;

/// A shorter delay is none, and a shorter window is this long.
pub const SHORTEST: f64 = 0.001;

pub fn is_cpu_clock(name: &str) -> Result<bool> {
    let name = name.to_lowercase().replace("process_cputime_id", "cputime");
    let numbered = name
        .parse()
        .ok()
        .and_then(|number| CLOCKS.split(',').nth(number));
    let clock = one_of(
        numbered.unwrap_or(name.trim_start_matches("clock_")),
        CLOCKS,
    )?;
    ensure!(
        clock != "thread_cputime_id",
        "a window is for all threads. Write cputime"
    );
    Ok(clock == "cputime")
}

/// A time in seconds, rounded up to the moment at which AMD's tool would notice it.
pub fn polled(time: f64) -> f64 {
    // The slack keeps 0.3, which is not exact, from becoming 0.4.
    if time > POLL {
        (time / POLL - 1e-9).ceil() / (1.0 / POLL)
    } else {
        time
    }
}

/// A window of time that may repeat. Times are in seconds.
pub struct Period {
    pub delay: f64,
    /// The window's length. Zero means no end.
    pub duration: f64,
    /// How often the delay and the window come. Zero means for ever.
    pub count: u32,
    /// Whether it is measured in CPU time, if it names its own clock.
    pub is_on_cpu: Option<bool>,
}

impl Period {
    /// Reads `DELAY[:DURATION[:REPEAT[:CLOCK]]]`.
    pub fn read(text: &str, usual_duration: f64) -> Result<Self> {
        let fields = Vec::from_iter(text.split(':'));
        ensure!(
            fields.len() <= 4,
            "write DELAY[:DURATION[:REPEAT[:CLOCK]]], not {text:?}"
        );
        let field = |index: usize| fields.get(index).copied().filter(|field| !field.is_empty());
        let count = field(2).map_or(Some(1), |digits| digits.parse().ok());
        Ok(Self {
            delay: seconds(fields[0])?,
            duration: field(1).map_or(Ok(usual_duration), seconds)?,
            count: count.with_context(|| format!("the REPEAT of {text:?} is no whole number"))?,
            is_on_cpu: field(3).map(is_cpu_clock).transpose()?,
        })
    }

    /// The flag of `kymo run` for this period.
    pub fn flag(&self) -> String {
        let delay = if self.delay > SHORTEST {
            polled(self.delay)
        } else {
            0.0
        };
        match self.duration {
            0.0 => format!("--period={delay}:{MAX_SECONDS}:1"),
            duration => {
                format!(
                    "--period={delay}:{}:{}",
                    polled(duration).max(SHORTEST),
                    self.count
                )
            }
        }
    }
}
