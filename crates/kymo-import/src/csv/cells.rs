//! The values in a row, and the signs that a spreadsheet has rounded them.

use std::borrow::Cow;

use crate::decimal;
use crate::error::{ImportError, Result};

/// What spreadsheets keep of a number.
const SPREADSHEET_DIGITS: u32 = 15;
/// Beyond this, a double skips whole numbers.
const EXACT_DOUBLES: u64 = 1 << 53;

pub struct Cells<'a> {
    pub columns: &'a [String],
    pub cells: Vec<String>,
    /// Where commas part the cells, they are no decimal signs.
    pub has_decimal_commas: bool,
}

/// Without the signs between groups of three digits, which whole numbers may have.
fn ungrouped(text: &str) -> Cow<'_, str> {
    let mut groups = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let is_digits = |it: &str| it.bytes().all(|it| it.is_ascii_digit());
    let is_grouped = groups.next().is_some_and(|it| it.len() <= 3)
        && groups.all(|it| it.len() == 3 && is_digits(it));
    if is_grouped {
        text.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "")
            .into()
    } else {
        text.replace(',', ".").into()
    }
}

impl Cells<'_> {
    /// The first of these columns that the table has, with its cell. They are written `a|b`.
    fn find<'a>(&self, names: &'a str) -> Option<(&'a str, &str)> {
        names.split('|').find_map(|name| {
            Some((
                name,
                &*self.cells[self.columns.iter().position(|it| it == name)?],
            ))
        })
    }

    /// Empty if the column is missing.
    pub fn text(&self, names: &str) -> &str {
        let text = self.find(names).map_or("", |it| it.1);
        // Exports guard what a spreadsheet would run.
        text.strip_prefix('\'')
            .filter(|it| it.trim_start().starts_with(['=', '+', '-', '@']))
            .unwrap_or(text)
    }

    fn refusal(&self, names: &str, what: &str) -> ImportError {
        let (name, cell) = self.find(names).unwrap_or((names, ""));
        ImportError::new(format!(
            "{name} has {:?}, which {what}. Import the file that rocprofv3 wrote",
            format!("{cell:.40}")
        ))
    }

    /// Without what keeps a spreadsheet from taking it as a number.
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
            && text.starts_with(|it: char| it.is_ascii_digit())
            && !text.starts_with("0x")
    }

    /// `None` if the column is missing, or the cell empty.
    pub fn optional(&self, names: &str) -> Result<Option<u64>> {
        let value = (!self.bare(names).is_empty())
            .then(|| self.whole(names))
            .transpose()?;
        // With an exponent, final zeros may stand for any digits.
        if self.is_scientific(names) && value.is_some_and(|it| it > 0 && it % 10 == 0) {
            return Err(self.refusal(names, "a spreadsheet has rounded"));
        }
        Ok(value)
    }

    pub fn long(&self, names: &str) -> Result<u64> {
        Ok(self.optional(names)?.unwrap_or(0))
    }

    pub fn word(&self, names: &str) -> Result<u32> {
        self.long(names).map(|it| it as u32)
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
            .filter(|it: &f64| it.is_finite())
            .ok_or_else(|| self.refusal(names, "is not a number"))
    }

    pub fn time(&self, names: &str, seen: &mut Precision) -> Result<u64> {
        let time = self.whole(names)?;
        seen.add(time, self.is_scientific(names));
        Ok(time)
    }
}

/// What a table's timestamps have in common. One may be round by chance, but not all.
#[derive(Default)]
pub struct Precision {
    /// How many digits the longest has, and the most that any has before its final zeros.
    digits: u32,
    significant: u32,
    is_scientific: bool,
    /// How many different ones a double could have spoiled, and whether it cannot hold one of them.
    beyond_doubles: Vec<u64>,
    is_finer_than_doubles: bool,
}

impl Precision {
    fn add(&mut self, time: u64, is_scientific: bool) {
        let Some(digits) = time.checked_ilog10().map(|it| it + 1) else {
            return;
        };
        let zeros = (1..digits)
            .take_while(|it| time.is_multiple_of(10u64.pow(*it)))
            .count() as u32;
        (self.digits, self.significant) = (
            self.digits.max(digits),
            self.significant.max(digits - zeros),
        );
        self.is_scientific |= is_scientific;
        self.is_finer_than_doubles |= time as f64 as u64 != time;
        if time > EXACT_DOUBLES
            && self.beyond_doubles.len() < 16
            && !self.beyond_doubles.contains(&time)
        {
            self.beyond_doubles.push(time);
        }
    }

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
                "a spreadsheet has rounded the timestamps: of their {digits} digits, {significant} are left"
            )
        } else if self.beyond_doubles.len() == 16 && !self.is_finer_than_doubles {
            "a spreadsheet or a script has rounded the timestamps to floating point".into()
        } else {
            return Ok(());
        };
        Err(ImportError::new(format!(
            "{sign}. Import the file that rocprofv3 wrote, or use `kymo import --trust-times` if they are right"
        )))
    }
}
