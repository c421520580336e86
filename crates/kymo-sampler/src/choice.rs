//! The value of `--sample-threads`, which limits sampling to some of each process's threads.

use std::ops::RangeInclusive;
use std::str::FromStr;

use kymo_input::range_list::RangeSyntax;
use regex::Regex;

/// The threads of each process whose samples are stored.
#[derive(Clone, Debug)]
pub enum ThreadChoice {
    /// Those with these numbers, in order of creation. The main thread is 0.
    Numbers(Vec<RangeInclusive<u32>>),
    /// Those whose names match.
    Names(Regex),
}

impl ThreadChoice {
    /// Whether the thread with this number and name is chosen.
    pub fn includes(&self, number: u32, name: &str) -> bool {
        match self {
            Self::Numbers(ranges) => ranges.iter().any(|range| range.contains(&number)),
            Self::Names(pattern) => pattern.is_match(name),
        }
    }
}

impl FromStr for ThreadChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_numeric = text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b",-".contains(&byte));
        let choice = if is_numeric {
            RangeSyntax::IDS.parse_list(text).ok().map(Self::Numbers)
        } else {
            Regex::new(text).ok().map(Self::Names)
        };
        choice.ok_or("write numbers such as 0,2-4, or a regular expression for names".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_choose_by_order_of_creation() {
        let choice: ThreadChoice = "0,2-3".parse().unwrap();
        let chosen: Vec<u32> = (0..6)
            .filter(|number| choice.includes(*number, "1"))
            .collect();
        assert_eq!(chosen, [0, 2, 3]);
    }

    #[test]
    fn any_other_text_is_a_pattern_for_names() {
        let choice: ThreadChoice = "^worker-[0-9]".parse().unwrap();
        assert!(choice.includes(0, "worker-7") && !choice.includes(7, "main"));
    }

    #[test]
    fn backward_ranges_and_broken_patterns_are_refused() {
        for text in ["4-2", "1,,2", "worker("] {
            assert!(text.parse::<ThreadChoice>().is_err(), "{text}");
        }
    }
}
