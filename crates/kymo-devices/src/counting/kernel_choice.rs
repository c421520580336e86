//! Which kernel launches get hardware counters. Counting slows a launch, so users narrow it down.

use std::ops::RangeInclusive;

use kymo_input::range_list::RangeSyntax;
use kymo_patch::Pattern;

/// How many ranges of launches the agent has room for.
const MAX_RANGES: usize = 16;

/// A filter on kernel launches. The default lets all of them through.
#[derive(Clone, Default)]
pub struct KernelChoice {
    /// A kernel's name must match one of these, unless there are none.
    pub wanted: Vec<Pattern>,
    /// A kernel's name must match none of these.
    pub excluded: Vec<Pattern>,
    /// Which of each kernel's launches are counted, numbered from 1. An empty list means all.
    pub launches: Vec<RangeInclusive<u64>>,
}

impl KernelChoice {
    /// Parses a list such as `1-3,7,10-`. Each item may have brackets around it, as for rocprofv3.
    pub fn parse_launches(text: &str) -> Result<Vec<RangeInclusive<u64>>, String> {
        let syntax = RangeSyntax::between(1, u64::MAX).with_open_end();
        let items = text
            .split(',')
            .map(|item| item.trim_matches(['[', ']', ' ']));
        match items
            .map(|item| syntax.parse_range(item))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(ranges) if ranges.len() <= MAX_RANGES => Ok(ranges),
            _ => Err(format!(
                "write up to {MAX_RANGES} launches or ranges, counted from 1, such as 1-3,7,10-"
            )),
        }
    }

    /// Whether the kernel with this mangled `symbol` passes the filters on names.
    pub fn includes(&self, symbol: &str) -> bool {
        // AMD names a kernel by the symbol of its descriptor, which has this suffix.
        let name = kymo_symbols::demangle(symbol.strip_suffix(".kd").unwrap_or(symbol));
        // The demangled name of a template starts with the type of its result.
        let bare_name = name.strip_prefix("void ").unwrap_or(&name);
        let matches = |pattern: &Pattern| {
            pattern.matches_function(bare_name) || pattern.matches_function(&name)
        };
        let is_wanted = self.wanted.is_empty() || self.wanted.iter().any(matches);
        is_wanted && !self.excluded.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_may_be_single_closed_open_or_in_brackets() {
        let ranges = KernelChoice::parse_launches("1-3, [7],[10-]").unwrap();
        assert_eq!(ranges, [1..=3, 7..=7, 10..=u64::MAX]);
    }

    #[test]
    fn launches_start_at_one_ascend_and_are_few() {
        for text in [
            "0",
            "0-2",
            "3-2",
            "-4",
            "",
            "1,,2",
            "x",
            &["1"; 17].join(","),
        ] {
            assert!(KernelChoice::parse_launches(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_kernel_is_matched_by_its_demangled_name_and_exclusion_wins() {
        let choice = KernelChoice {
            wanted: vec!["scale*".parse().unwrap()],
            excluded: vec!["scale_slow".parse().unwrap()],
            launches: Vec::new(),
        };
        // The first is `void scale<int>(int)`.
        assert!(choice.includes("_Z5scaleIiEvT_.kd"));
        assert!(!choice.includes("_Z10scale_slowv"));
        assert!(!choice.includes("_Z3addv"));
    }
}
