//! The parser for lists of number ranges, such as `0,4-7`, in which users and the kernel name
//! ranks, CPUs, devices, launches and percentages.
//!
//! Ranges are never expanded, so `0-4000000000` takes no more memory than `0-1`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// What one kind of list may hold.
///
/// ```
/// use kymo_input::range_list::RangeSyntax;
///
/// let launches = RangeSyntax::between(1, u64::MAX).with_open_end();
/// assert_eq!(launches.parse_list("1-3,7,10-"), Ok(vec![1..=3, 7..=7, 10..=u64::MAX]));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RangeSyntax<T> {
    min: T,
    max: T,
    allows_open_start: bool,
    allows_open_end: bool,
    unit: Option<char>,
}

/// Why a text is not a list of ranges.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RangeError {
    /// The list, or one of its items, has nothing in it.
    #[error("a number is missing")]
    Empty,
    /// One end of a range is not a whole number within the limits.
    #[error("{text:?} is not a number from {min} to {max}")]
    BadNumber {
        /// The end, as it was written.
        text: String,
        /// The lowest number allowed.
        min: String,
        /// The highest number allowed.
        max: String,
    },
    /// A range, which is given as it was written, has its higher number first.
    #[error("the range {0:?} ends before it starts")]
    Backwards(String),
}

impl RangeSyntax<u32> {
    /// The usual list of ids: any 32-bit numbers, and both ends of each range given.
    pub const IDS: Self = Self::between(0, u32::MAX);
}

impl<T: Copy + Ord + FromStr + Display> RangeSyntax<T> {
    /// A list of numbers from `min` to `max`, with both ends of each range given.
    pub const fn between(min: T, max: T) -> Self {
        Self {
            min,
            max,
            allows_open_start: false,
            allows_open_end: false,
            unit: None,
        }
    }

    /// Also accepts `-7`, which starts at the lowest number.
    pub const fn with_open_start(mut self) -> Self {
        self.allows_open_start = true;
        self
    }

    /// Also accepts `3-`, which ends at the highest number.
    pub const fn with_open_end(mut self) -> Self {
        self.allows_open_end = true;
        self
    }

    /// Also accepts `unit` after any number, as in `10%-50%`.
    pub const fn with_unit(mut self, unit: char) -> Self {
        self.unit = Some(unit);
        self
    }

    /// Parses ranges that are separated by commas, and keeps them in the order given.
    /// For a list with other separators, split it and call [`Self::parse_range`].
    pub fn parse_list(&self, list: &str) -> Result<Vec<RangeInclusive<T>>, RangeError> {
        list.split(',').map(|item| self.parse_range(item)).collect()
    }

    /// Parses one item: `3` or `3-7`. White space around the numbers is ignored.
    pub fn parse_range(&self, item: &str) -> Result<RangeInclusive<T>, RangeError> {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let start = match first.trim() {
            "" if self.allows_open_start && !last.trim().is_empty() => self.min,
            number => self.parse_number(number)?,
        };
        let end = match last.trim() {
            "" if self.allows_open_end => self.max,
            number => self.parse_number(number)?,
        };
        if end < start {
            return Err(RangeError::Backwards(item.trim().into()));
        }
        Ok(start..=end)
    }

    fn parse_number(&self, text: &str) -> Result<T, RangeError> {
        if text.is_empty() {
            return Err(RangeError::Empty);
        }
        let digits = self.unit.map_or(text, |unit| text.trim_end_matches(unit));
        match digits.parse() {
            Ok(number) if (self.min..=self.max).contains(&number) => Ok(number),
            _ => Err(RangeError::BadNumber {
                text: text.into(),
                min: self.min.to_string(),
                max: self.max.to_string(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaint(list: &str) -> String {
        let error = RangeSyntax::between(1, 100u8).parse_list(list).unwrap_err();
        error.to_string()
    }

    #[test]
    fn ranges_keep_their_order_and_spaces_are_ignored() {
        let ranges = RangeSyntax::IDS.parse_list(" 8, 0 - 3\n");
        assert_eq!(ranges, Ok(vec![8..=8, 0..=3]));
    }

    #[test]
    fn a_huge_range_is_not_expanded() {
        let ranges = RangeSyntax::IDS.parse_list("0-4000000000");
        assert_eq!(ranges, Ok(vec![0..=4_000_000_000]));
    }

    #[test]
    fn an_open_end_is_accepted_only_where_it_is_allowed() {
        let closed = RangeSyntax::between(1, 9u8);
        assert_eq!(closed.parse_range("3-"), Err(RangeError::Empty));
        assert_eq!(closed.with_open_end().parse_range("3-"), Ok(3..=9));
        assert_eq!(
            closed.with_open_end().parse_range("-3"),
            Err(RangeError::Empty)
        );
        assert_eq!(closed.with_open_start().parse_range("-3"), Ok(1..=3));
    }

    #[test]
    fn a_range_needs_at_least_one_end() {
        let open = RangeSyntax::IDS.with_open_start().with_open_end();
        for list in ["", "-", "1,,2", "1,"] {
            assert_eq!(open.parse_list(list), Err(RangeError::Empty), "{list:?}");
        }
    }

    #[test]
    fn a_unit_may_follow_each_number() {
        let percent = RangeSyntax::between(0, 100u8).with_unit('%');
        assert_eq!(percent.parse_list("5%,10%-50"), Ok(vec![5..=5, 10..=50]));
        assert!(percent.parse_list("1%0").is_err());
    }

    #[test]
    fn an_error_names_what_is_wrong() {
        assert_eq!(complaint("1,x"), r#""x" is not a number from 1 to 100"#);
        assert_eq!(complaint("0-5"), r#""0" is not a number from 1 to 100"#);
        assert_eq!(complaint("5-300"), r#""300" is not a number from 1 to 100"#);
        assert_eq!(
            complaint("1, 7-4"),
            r#"the range "7-4" ends before it starts"#
        );
    }
}
