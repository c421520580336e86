//! Tells which rank process has stopped. Ranks that merely wait for it keep their heartbeats going,
//! so the one at fault is the one whose heartbeat has been still for longest.

use std::time::Duration;

/// For how long a rank has shown no sign of life.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Silence {
    pub rank: u32,
    pub duration: Duration,
}

struct WatchedRank {
    last_heartbeat: u64,
    silence: Silence,
}

/// Follows the heartbeats of all ranks. It adds up the waits that it is told of and reads no clock,
/// so the time for which the whole job is stopped does not count.
pub struct Watchdog {
    ranks: Vec<WatchedRank>,
}

impl Watchdog {
    /// Starts from each rank's present heartbeat.
    pub fn new(heartbeats: impl Iterator<Item = u64>) -> Self {
        let watch = |(rank, last_heartbeat)| WatchedRank {
            last_heartbeat,
            silence: Silence {
                rank,
                duration: Duration::ZERO,
            },
        };
        Self {
            ranks: (0..).zip(heartbeats).map(watch).collect(),
        }
    }

    /// Takes in each rank's heartbeat, after the caller has `waited` since the last look.
    pub fn update(&mut self, heartbeats: impl Iterator<Item = u64>, waited: Duration) {
        for (rank, heartbeat) in self.ranks.iter_mut().zip(heartbeats) {
            if heartbeat == rank.last_heartbeat {
                rank.silence.duration += waited;
            } else {
                rank.silence.duration = Duration::ZERO;
            }
            rank.last_heartbeat = heartbeat;
        }
    }

    /// The longest silence among the ranks that should be at work.
    pub fn longest_silence(&self, is_busy: impl Fn(u32) -> bool) -> Silence {
        self.ranks
            .iter()
            .map(|rank| rank.silence)
            .filter(|silence| is_busy(silence.rank))
            .max_by_key(|silence| silence.duration)
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busy_rank_whose_heartbeat_stopped_first_is_blamed() {
        let second = Duration::from_secs(1);
        let mut watchdog = Watchdog::new([0, 0, 0].into_iter());
        for heartbeats in [[0, 1, 1], [0, 1, 2], [0, 1, 2]] {
            watchdog.update(heartbeats.into_iter(), second);
        }
        // Rank 0 has replied already, and so may be silent.
        assert_eq!(
            watchdog.longest_silence(|rank| rank != 0),
            Silence {
                rank: 1,
                duration: 2 * second
            }
        );
    }
}
