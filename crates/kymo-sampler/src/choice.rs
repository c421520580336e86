//! Which threads are sampled.

use std::ops::RangeInclusive;
use std::str::FromStr;

use regex::Regex;

/// Some of each process's threads.
#[derive(Clone, Debug)]
pub enum ThreadChoice {
    /// By order of creation. The main thread is 0.
    Numbers(Vec<RangeInclusive<u32>>),
    /// By name.
    Names(Regex),
}

impl ThreadChoice {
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
        let choice = match is_numeric {
            true => kymo_linux::proc::ranges(text)
                .filter(|all| !all.iter().any(RangeInclusive::is_empty))
                .map(Self::Numbers),
            false => Regex::new(text).ok().map(Self::Names),
        };
        choice.ok_or("write numbers such as 0,2-4, or a regular expression for names".into())
    }
}
