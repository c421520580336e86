//! When to record. Events are kept only while a *recording window* is open, and a [`Schedule`] says
//! when windows open and close. The program runs on between them.

use kymo_patch::Pattern;

/// When recording windows are open. The default is always.
#[derive(Clone, Default)]
pub struct Schedule {
    /// The periods, which follow one another. With none, there is one window without an end.
    pub periods: Vec<Period>,
    /// The clock that the periods are measured on.
    pub clock: ScheduleClock,
    /// Whether nothing happens before `kymo control start`.
    pub starts_paused: bool,
    /// What the program must do for windows to open, if anything.
    pub trigger: Option<RegionTrigger>,
}

impl Schedule {
    /// Whether there is one window, from the start to the end.
    pub fn is_always_open(&self) -> bool {
        let is_endless = |first: &Period| first.delay == 0 && first.duration.is_none();
        self.periods.first().is_none_or(is_endless) && !self.starts_paused && self.trigger.is_none()
    }
}

/// A pause and then a recording window, which may repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Period {
    /// The pause, in nanoseconds from the end of the window before.
    pub delay: u64,
    /// The window's length in nanoseconds. `None` is for ever.
    pub duration: Option<u64>,
    /// How many more times the period comes after the first. `None` is for ever.
    pub repeats: Option<u32>,
}

/// The clock that periods are measured on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ScheduleClock {
    /// Elapsed time.
    #[default]
    Wall,
    /// The CPU time of all recorded processes.
    Cpu,
}

/// How the program itself opens recording windows.
#[derive(Clone)]
pub enum RegionTrigger {
    /// The periods begin when a matching region is first entered.
    StartAt(Pattern),
    /// A window is open only while some thread is inside a matching region.
    During(Pattern),
    /// A window is open only from `cudaProfilerStart` to `cudaProfilerStop`, or their like.
    ProfilerCalls,
}

impl RegionTrigger {
    /// The pattern for the names of the regions that open windows, if regions do.
    pub fn region(&self) -> Option<&Pattern> {
        match self {
            Self::StartAt(pattern) | Self::During(pattern) => Some(pattern),
            Self::ProfilerCalls => None,
        }
    }
}
