//! Time namespaces, which add an offset to `CLOCK_MONOTONIC`. The times in perf's records lack
//! that offset, and must get it before they are compared with the recorder's own.

use std::fs::read_link;
use std::sync::OnceLock;

use crate::proc;

/// The recorder's `CLOCK_MONOTONIC`, less the kernel's own, in nanoseconds.
pub fn offset() -> i64 {
    static OFFSET: OnceLock<i64> = OnceLock::new();
    *OFFSET.get_or_init(|| {
        // A process's file describes the namespace of its children. After `unshare --time` without
        // a fork, older kernels leave the process itself in the namespace of its parent's children.
        let [own, of_children] = ["time", "time_for_children"]
            .map(|name| read_link(format!("/proc/self/ns/{name}")).ok());
        let owner = match own == of_children {
            true => "self".to_owned(),
            false => std::os::unix::process::parent_id().to_string(),
        };
        proc::text(format!("/proc/{owner}/timens_offsets"))
            .and_then(|text| parse(&text))
            .unwrap_or(0)
    })
}

/// Converts a time in a perf record to this process's `CLOCK_MONOTONIC`.
pub fn from_kernel_time(time: u64) -> u64 {
    time.saturating_add_signed(offset())
}

/// Reads the line `monotonic SECONDS NANOSECONDS` of a `timens_offsets` file.
fn parse(offsets: &str) -> Option<i64> {
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?;
    let mut words = line.split_whitespace();
    let seconds: i64 = words.next()?.parse().ok()?;
    let nanoseconds: i64 = words.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

#[cfg(test)]
mod tests {
    #[test]
    fn nanoseconds_are_added_to_negative_seconds_too() {
        let offsets = "monotonic          -2 250000000\nboottime         7         0\n";
        assert_eq!(super::parse(offsets), Some(-1_750_000_000));
    }
}
