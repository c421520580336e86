//! Reads the values in a row of CSV, and notices where a spreadsheet has rounded them.
//!
//! A column is asked for as `a|b` where it may have either name.

use std::borrow::Cow;

use crate::decimal;
use crate::error::{ImportError, Result};

/// How many digits of a number spreadsheets keep.
const SPREADSHEET_DIGITS: u32 = 15;
/// Beyond this, a double skips whole numbers.
const EXACT_DOUBLES: u64 = 1 << 53;
/// At most every second such number fits a double, so this many in a row do so by chance at most
/// once in 65,536 tables.
const DOUBLES_TO_JUDGE: usize = 16;

/// One row, with the names of its columns.
pub struct Cells<'a> {
    pub columns: &'a [String],
    pub cells: Vec<String>,
    /// Whether a comma may be a decimal sign. It is not where commas separate the cells.
    pub has_decimal_commas: bool,
}

/// A number without the signs between its groups of three digits. In any other number, a comma
/// becomes a decimal point.
fn ungrouped(text: &str) -> Cow<'_, str> {
    let mut groups = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = groups.next().is_some_and(|group| group.len() <= 3)
        && groups.all(|group| group.len() == 3 && is_digits(group));
    if is_grouped {
        text.replace(
            |character: char| !character.is_ascii_alphanumeric() && character != '-',
            "",
        )
        .into()
    } else {
        text.replace(',', ".").into()
    }
}

impl Cells<'_> {
    /// The first of these columns that the table has, with its cell.
    fn find<'a>(&self, names: &'a str) -> Option<(&'a str, &str)> {
        names.split('|').find_map(|name| {
            Some((
                name,
                &*self.cells[self.columns.iter().position(|column| column == name)?],
            ))
        })
    }

    /// The text of a cell, which is empty if the column is missing.
    pub fn text(&self, names: &str) -> &str {
        let text = self.find(names).map_or("", |(_, cell)| cell);
        // Kymo's exports put an apostrophe before text that a spreadsheet would run as a formula.
        text.strip_prefix('\'')
            .filter(|rest| rest.trim_start().starts_with(['=', '+', '-', '@']))
            .unwrap_or(text)
    }

    fn refusal(&self, names: &str, what: &str) -> ImportError {
        let (name, cell) = self.find(names).unwrap_or((names, ""));
        ImportError::new(format!(
            "{name} has {:?}, which {what}. Import the file that rocprofv3 wrote",
            format!("{cell:.40}")
        ))
    }

    /// The text of a cell, without the marks that keep a spreadsheet from taking it as a number.
    fn bare(&self, names: &str) -> &str {
        self.text(names)
            .trim()
            .trim_start_matches(['=', '\''])
            .trim_matches('"')
    }

    fn whole(&self, names: &str) -> Result<u64> {
        let text = self.bare(names);
        let value = text.parse().ok().or_else(|| match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => decimal::scaled(&ungrouped(text), 0),
        });
        value.ok_or_else(|| self.refusal(names, "is not a whole number"))
    }

    fn is_scientific(&self, names: &str) -> bool {
        let text = self.bare(names);
        text.contains(['e', 'E'])
            && text.starts_with(|character: char| character.is_ascii_digit())
            && !text.starts_with("0x")
    }

    /// The whole number in a cell, or `None` if the column is missing or the cell is empty.
    pub fn optional(&self, names: &str) -> Result<Option<u64>> {
        let value = (!self.bare(names).is_empty())
            .then(|| self.whole(names))
            .transpose()?;
        // With an exponent, final zeros may stand for any digits.
        if self.is_scientific(names) && value.is_some_and(|number| number > 0 && number % 10 == 0) {
            return Err(self.refusal(names, "a spreadsheet has rounded"));
        }
        Ok(value)
    }

    /// The whole number in a cell, or zero if there is none.
    pub fn number(&self, names: &str) -> Result<u64> {
        Ok(self.optional(names)?.unwrap_or(0))
    }

    pub fn number_u32(&self, names: &str) -> Result<u32> {
        self.number(names).map(|number| number as u32)
    }

    pub fn real(&self, names: &str) -> Result<f64> {
        let text = &self.bare(names).replace(char::is_whitespace, "");
        let (commas, points) = (text.matches(',').count(), text.matches('.').count());
        let is_fraction = commas == 1 && text.rfind(',') > text.rfind('.');
        // `1,234` may be either, and then goes with the delimiter.
        let text = if is_fraction
            && (self.has_decimal_commas || points > 0 || ungrouped(text).contains('.'))
        {
            text.replace('.', "").replace(',', ".")
        } else {
            text.replace(',', "")
        };
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| self.refusal(names, "is not a number"))
    }

    /// The timestamp in a cell. `seen` gathers how precise the table's timestamps are.
    pub fn time(&self, names: &str, seen: &mut Precision) -> Result<u64> {
        let time = self.whole(names)?;
        seen.add(time, self.is_scientific(names));
        Ok(time)
    }
}

/// What a table's timestamps have in common, to tell whether they were rounded. One may be round by
/// chance, but not all.
#[derive(Default)]
pub struct Precision {
    /// How many digits the longest has.
    digits: u32,
    /// The most digits that any has before its final zeros.
    significant: u32,
    is_scientific: bool,
    /// A few different timestamps that are so large that a double may have rounded them.
    beyond_doubles: Vec<u64>,
    /// Whether any timestamp is a number that no double can hold.
    is_finer_than_doubles: bool,
}

impl Precision {
    fn add(&mut self, time: u64, is_scientific: bool) {
        let Some(digits) = time.checked_ilog10().map(|power| power + 1) else {
            return;
        };
        let zeros = (1..digits)
            .take_while(|power| time.is_multiple_of(10u64.pow(*power)))
            .count() as u32;
        self.digits = self.digits.max(digits);
        self.significant = self.significant.max(digits - zeros);
        self.is_scientific |= is_scientific;
        self.is_finer_than_doubles |= time as f64 as u64 != time;
        if time > EXACT_DOUBLES
            && self.beyond_doubles.len() < DOUBLES_TO_JUDGE
            && !self.beyond_doubles.contains(&time)
        {
            self.beyond_doubles.push(time);
        }
    }

    /// Fails if the timestamps have been rounded.
    pub fn check(&self) -> Result<()> {
        let Self {
            digits,
            significant,
            ..
        } = *self;
        let is_rounded = significant < digits && self.is_scientific
            || digits > SPREADSHEET_DIGITS && significant <= SPREADSHEET_DIGITS
            || digits >= 12 && significant + 4 <= digits;
        let sign = if is_rounded {
            format!(
                "a spreadsheet has rounded the timestamps: of their {digits} digits, \
                 {significant} are left"
            )
        } else if self.beyond_doubles.len() == DOUBLES_TO_JUDGE && !self.is_finer_than_doubles {
            "a spreadsheet or a script has rounded the timestamps to floating point".into()
        } else {
            return Ok(());
        };
        Err(ImportError::new(format!(
            "{sign}. Import the file that rocprofv3 wrote, or use `kymo import --trust-times` if \
             they are right"
        )))
    }
}
