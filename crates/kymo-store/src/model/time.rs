//! The two units of time: nanoseconds, in which a run stores all times, and the raw ticks of the
//! CPU's time-stamp counter, in which the profiled process takes them.
//!
//! Both are 64-bit counts. They have types of their own so that one cannot be taken for the other,
//! or for a count of calls or bytes.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! time_unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// The clock's origin, or no time at all.
            pub const ZERO: Self = Self(0);
            /// Later than every real instant, so it also stands for "no end".
            pub const MAX: Self = Self(u64::MAX);

            /// Whether this is [`Self::ZERO`].
            #[inline(always)]
            pub const fn is_zero(self) -> bool {
                self.0 == 0
            }

            /// The sum, or [`Self::MAX`] if that is too large.
            #[inline(always)]
            pub const fn saturating_add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }

            /// The difference, or zero if `other` is larger.
            #[inline(always)]
            pub const fn saturating_sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }

            /// The product, or [`Self::MAX`] if that is too large.
            #[inline(always)]
            pub const fn saturating_mul(self, factor: u64) -> Self {
                Self(self.0.saturating_mul(factor))
            }

            /// The sum, or `None` if that is too large.
            #[inline(always)]
            pub fn checked_add(self, other: Self) -> Option<Self> {
                self.0.checked_add(other.0).map(Self)
            }

            /// The difference, or `None` if `other` is larger.
            #[inline(always)]
            pub fn checked_sub(self, other: Self) -> Option<Self> {
                self.0.checked_sub(other.0).map(Self)
            }

            /// The distance between two times, whichever is later.
            #[inline(always)]
            pub const fn abs_diff(self, other: Self) -> Self {
                Self(self.0.abs_diff(other.0))
            }

            /// The count as a real number, for ratios and statistics.
            #[inline(always)]
            pub const fn as_f64(self) -> f64 {
                self.0 as f64
            }
        }

        impl Add for $name {
            type Output = Self;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl Sub for $name {
            type Output = Self;

            #[inline(always)]
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl AddAssign for $name {
            #[inline(always)]
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl SubAssign for $name {
            #[inline(always)]
            fn sub_assign(&mut self, other: Self) {
                self.0 -= other.0;
            }
        }

        impl Mul<u64> for $name {
            type Output = Self;

            #[inline(always)]
            fn mul(self, factor: u64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div<u64> for $name {
            type Output = Self;

            #[inline(always)]
            fn div(self, divisor: u64) -> Self {
                Self(self.0 / divisor)
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
                times.fold(Self::ZERO, Add::add)
            }
        }

        impl<'a> Sum<&'a Self> for $name {
            fn sum<I: Iterator<Item = &'a Self>>(times: I) -> Self {
                times.copied().sum()
            }
        }

        impl From<$name> for u64 {
            #[inline(always)]
            fn from(time: $name) -> Self {
                time.0
            }
        }

        /// Writes the bare number, with no unit.
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        /// Stays on one line under `{:#?}`, unlike a derived implementation.
        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{}({})", stringify!($name), self.0)
            }
        }
    };
}

time_unit! {
    /// Nanoseconds: a duration, or an instant on a host's `CLOCK_MONOTONIC`.
    Nanos
}

time_unit! {
    /// A raw reading of the CPU's time-stamp counter, or the difference between two. Its rate
    /// depends on the machine, and only the recorder's clock can turn it into [`Nanos`].
    Ticks
}

impl Nanos {
    /// A duration of whole microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros * 1_000)
    }

    /// A duration of whole milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    /// A duration of whole seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * 1_000_000_000)
    }

    /// The duration in seconds.
    pub const fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

/// A duration of over 584 years becomes [`Nanos::MAX`].
impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        duration.as_nanos().try_into().map_or(Self::MAX, Self)
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

/// The span of time to read. Events that cross its ends are clipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeRange {
    /// The first instant inside.
    pub from: Nanos,
    /// The first instant after.
    pub to: Nanos,
}

impl TimeRange {
    /// All of a run.
    pub const ALL: Self = Self {
        from: Nanos::ZERO,
        to: Nanos::MAX,
    };

    /// The time from its start to its end.
    pub fn length(self) -> Nanos {
        self.to.saturating_sub(self.from)
    }

    /// The part that lies in `other` too. It has no length if there is none.
    pub fn within(self, other: Self) -> Self {
        let from = self.from.max(other.from);
        Self {
            from,
            to: self.to.min(other.to).max(from),
        }
    }

    /// Whether `time` lies inside.
    #[inline]
    pub fn contains(self, time: Nanos) -> bool {
        self.from <= time && time < self.to
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_serialised_as_its_bare_number() {
        let json = serde_json::to_string(&(Nanos(15), Ticks(7))).unwrap();
        assert_eq!(json, "[15,7]");
    }

    #[test]
    fn larger_units_convert_to_nanoseconds() {
        let parts = [
            Nanos::from_secs(1),
            Nanos::from_millis(2),
            Nanos::from_micros(3),
        ];
        assert_eq!(parts.iter().sum::<Nanos>(), Nanos(1_002_003_000));
    }

    #[test]
    fn a_duration_that_is_too_long_saturates() {
        assert_eq!(Nanos::from(Duration::MAX), Nanos::MAX);
        assert_eq!(Nanos::from(Duration::from_millis(3)), Nanos(3_000_000));
    }
}
